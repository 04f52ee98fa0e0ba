//! A server for GDB's remote protocol.
//!
//! gdbstub parses and answers the packets. But it gives up on a connection at the first bad one,
//! and its errors are bare numbers. So `transport` frames the packets, and [`Server::serve`] looks
//! at each first: it refuses some with a reason, rewrites others, and feeds the rest to gdbstub's
//! state machine, which it starts afresh if that fails. gdbstub calls back into `Client`, whose
//! traits are implemented in `target`, `execution` and `files`.

mod execution;
mod files;
mod registers;
mod target;
mod transport;

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine as Stub;
use gdbstub::stub::{DisconnectReason, GdbStub};
use target::Client;
use tracing::debug;
use transport::{PACKET_SIZE, frame};

use crate::Session;
use crate::symbols::Symbols;

const MALFORMED: &str = "the packet is malformed";
const READ_ONLY: &str = "a recording cannot be changed, so its registers and memory are read-only";

/// Serves one client after another. Each finds the session where the last one left it.
pub struct Server<'a> {
    pub session: Session<'a>,
    /// Setting this interrupts a monitor command, during which GDB does not pass on Ctrl-C.
    pub interrupt: Arc<AtomicBool>,
    /// Prints a message on the server's own terminal.
    notify: fn(&str),
    /// Makes a line of the guest's text safe for a terminal.
    sanitize: fn(&str) -> String,
    symbols: Symbols,
    /// The session's `subject_number` when those were gathered.
    symbols_of: Option<u64>,
}

/// How a client ended its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnect {
    Detached,
    Killed,
    HungUp,
}

/// Collects what gdbstub writes, in place of a connection.
#[derive(Default)]
struct ReplyBuffer(Vec<u8>);

impl Connection for ReplyBuffer {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

type StateMachine<'s, 'a> = Stub<'static, Client<'s, 'a>, ReplyBuffer>;

/// Gives gdbstub one packet, and makes any move that the packet asks for. Returns the stub and its
/// reply, or `None` if it failed.
fn feed_packet<'s, 'a>(
    mut stub: StateMachine<'s, 'a>,
    client: &mut Client<'s, 'a>,
    body: &[u8],
) -> Option<(StateMachine<'s, 'a>, Vec<u8>)> {
    for byte in frame(body) {
        let Stub::Idle(idle) = stub else { return None };
        stub = idle.incoming_data(client, byte).ok()?;
    }
    if let Stub::Running(running) = stub {
        let stop = client.run();
        stub = running.report_stop(client, stop).ok()?;
    }
    let ReplyBuffer(reply) = match &mut stub {
        Stub::Idle(stub) => stub.borrow_conn(),
        Stub::Disconnected(stub) => stub.borrow_conn(),
        Stub::Running(_) | Stub::CtrlCInterrupt(_) => return None,
    };
    // The transport has acknowledged the request already.
    let reply = reply.drain(..).skip_while(|&byte| byte == b'+').collect();
    Some((stub, reply))
}

/// Starts gdbstub, gives it the client's `qSupported` packet, `greeting`, and selects the thread
/// that stopped.
fn start_stub<'s, 'a>(client: &mut Client<'s, 'a>, greeting: &[u8]) -> StateMachine<'s, 'a> {
    let stub = GdbStub::builder(ReplyBuffer::default())
        .packet_buffer_size(PACKET_SIZE + 4)
        .build();
    let stub = stub
        .ok()
        .and_then(|stub| stub.run_state_machine(client).ok());
    let thread = format!("Hg{:x}", client.server.session.thread);
    let packets = [greeting, thread.as_bytes()];
    let stub = packets.into_iter().fold(stub, |stub, packet| {
        Some(feed_packet(stub?, client, packet)?.0)
    });
    stub.expect("it has taken these before")
}

fn parse_hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

impl<'a> Server<'a> {
    /// `notify` prints a message for the user, and `sanitize` makes a line of the guest's text safe
    /// for a terminal.
    pub fn new(session: Session<'a>, notify: fn(&str), sanitize: fn(&str) -> String) -> Self {
        Self {
            session,
            interrupt: Arc::default(),
            notify,
            sanitize,
            symbols: Symbols::default(),
            symbols_of: None,
        }
    }

    /// Reads the subject's files now, so that no client waits for that.
    pub fn prepare(&mut self) {
        if self.symbols_of != Some(self.session.subject_number) {
            let symbols = Symbols::gather(&mut self.session).unwrap_or_else(|error| Symbols {
                warnings: vec![format!("there are no symbols: {error}")],
                ..Symbols::default()
            });
            symbols
                .warnings
                .iter()
                .for_each(|warning| (self.notify)(warning));
            debug!(files = symbols.images.len(), "gathered the symbols");
            self.symbols = symbols;
            self.symbols_of = Some(self.session.subject_number);
        }
    }

    /// Serves one client, until it disconnects.
    pub fn serve(&mut self, connection: OwnedFd) -> io::Result<Disconnect> {
        self.prepare();
        debug!(at = self.session.at, "serving a client");
        let client = &mut Client::new(self, connection);
        let mut greeting = Vec::new();
        let mut stub = start_stub(client, &greeting);
        while let Some(mut packet) = client.transport.receive()? {
            let stepped = client.hc_thread.unwrap_or(client.server.session.thread);
            match &packet[..] {
                [b'G' | b'P' | b'M' | b'X', ..] => {
                    // GDB shows the reason only for a register. Its first X packet is empty, and
                    // only asks whether X is supported.
                    if packet[0] == b'M' || packet[0] == b'X' && !packet.ends_with(b",0:") {
                        (client.server.notify)(READ_ONLY);
                    }
                    client.transport.refuse(READ_ONLY)?;
                    continue;
                }
                [b'm', span @ ..]
                    if span
                        .split(|&byte| byte == b',')
                        .nth(1)
                        .and_then(parse_hex)
                        .is_none_or(|length| length > PACKET_SIZE as u64 / 2) =>
                {
                    client
                        .transport
                        .refuse("give an address, and a length of up to 32 KiB")?;
                    continue;
                }
                _ if let Some(command) = packet.strip_prefix(b"qRcmd,") => {
                    match hex::decode(command).map(|command| client.monitor(&command)) {
                        Ok(reply) => client.transport.send(frame(reply.as_bytes()))?,
                        Err(_) => client.transport.refuse(MALFORMED)?,
                    }
                    continue;
                }
                // gdbstub resets this choice of thread at each stop, but a client does not repeat
                // it. So we keep it ourselves.
                [b'H', b'c', thread @ ..] => {
                    let thread = thread
                        .rsplit(|&byte| byte == b'.')
                        .next()
                        .and_then(parse_hex);
                    client.hc_thread = thread
                        .and_then(|thread| thread.try_into().ok())
                        .filter(|&thread| thread > 0);
                    packet = b"Hc0".into();
                }
                b"c" | [b'C', _, _] => packet = b"vCont;c".into(),
                b"s" | [b'S', _, _] | b"vCont;s" => {
                    packet = format!("vCont;s:{stepped:x};c").into()
                }
                _ => {}
            }
            stub = match feed_packet(stub, client, &packet) {
                Some((Stub::Disconnected(stub), reply)) => {
                    // The client may close the connection before the reply.
                    let _ = client.transport.send(reply);
                    return Ok(if stub.get_reason() == DisconnectReason::Kill {
                        Disconnect::Killed
                    } else {
                        Disconnect::Detached
                    });
                }
                Some((stub, reply)) => {
                    client.transport.send(reply)?;
                    client.transport.acknowledges &= packet != b"QStartNoAckMode";
                    if packet.starts_with(b"qSupported") {
                        greeting = packet;
                    }
                    stub
                }
                None => {
                    client.transport.refuse(MALFORMED)?;
                    start_stub(client, &greeting)
                }
            };
        }
        Ok(Disconnect::HungUp)
    }
}

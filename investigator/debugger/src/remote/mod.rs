//! GDB's remote protocol.
//!
//! gdbstub parses and answers the packets. It gives up on a connection at the first bad one, and
//! its errors are bare numbers, so we frame the packets ourselves, turn some away with a reason,
//! and start it afresh if it fails.

mod execution;
mod files;
mod registers;
mod target;
mod wire;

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
use wire::{PACKET_SIZE, frame};

use crate::Session;
use crate::symbols::Symbols;

const MALFORMED: &str = "the packet is malformed";
const READ_ONLY: &str = "a recording cannot be changed, so its registers and memory are read-only";

/// Serves one client after another. Each finds the session where the last left it.
pub struct Server<'a> {
    pub session: Session<'a>,
    /// Setting this ends a monitor command, during which GDB passes on no Ctrl-C.
    pub interrupt: Arc<AtomicBool>,
    /// Tells the user something, beside the client.
    note: fn(&str),
    /// Makes a line of the guest's text fit for a terminal.
    harmless: fn(&str) -> String,
    /// And the number of the subject that they are of.
    symbols: (Option<u64>, Symbols),
}

/// How a client left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnect {
    Detached,
    Killed,
    HungUp,
}

/// What the stub has to say.
#[derive(Default)]
struct Outbox(Vec<u8>);

impl Connection for Outbox {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

type Machine<'s, 'a> = Stub<'static, Client<'s, 'a>, Outbox>;

/// Returns the stub and its reply, unless it has failed.
fn ask<'s, 'a>(
    mut stub: Machine<'s, 'a>,
    client: &mut Client<'s, 'a>,
    body: &[u8],
) -> Option<(Machine<'s, 'a>, Vec<u8>)> {
    for byte in frame(body) {
        let Stub::Idle(idle) = stub else { return None };
        stub = idle.incoming_data(client, byte).ok()?;
    }
    if let Stub::Running(running) = stub {
        let stop = client.run();
        stub = running.report_stop(client, stop).ok()?;
    }
    let Outbox(reply) = match &mut stub {
        Stub::Idle(stub) => stub.borrow_conn(),
        Stub::Disconnected(stub) => stub.borrow_conn(),
        Stub::Running(_) | Stub::CtrlCInterrupt(_) => return None,
    };
    // The wire has acknowledged the request.
    let reply = reply.drain(..).skip_while(|&byte| byte == b'+').collect();
    Some((stub, reply))
}

/// A stub that has had the client's `greeting`, and looks at the thread that stopped.
fn start<'s, 'a>(client: &mut Client<'s, 'a>, greeting: &[u8]) -> Machine<'s, 'a> {
    let stub = GdbStub::builder(Outbox::default())
        .packet_buffer_size(PACKET_SIZE + 4)
        .build();
    let stub = stub
        .ok()
        .and_then(|stub| stub.run_state_machine(client).ok());
    let thread = format!("Hg{:x}", client.server.session.thread);
    let packets = [greeting, thread.as_bytes()];
    let stub = packets
        .into_iter()
        .fold(stub, |stub, packet| Some(ask(stub?, client, packet)?.0));
    stub.expect("it has taken these before")
}

fn number(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

impl<'a> Server<'a> {
    pub fn new(session: Session<'a>, note: fn(&str), harmless: fn(&str) -> String) -> Self {
        Self {
            session,
            interrupt: Arc::default(),
            note,
            harmless,
            symbols: Default::default(),
        }
    }

    /// Reads the subject's files now, so that no client waits for that.
    pub fn prepare(&mut self) {
        if self.symbols.0 != Some(self.session.view) {
            let symbols = Symbols::gather(&mut self.session).unwrap_or_else(|error| Symbols {
                warnings: vec![format!("there are no symbols: {error}")],
                ..Symbols::default()
            });
            symbols
                .warnings
                .iter()
                .for_each(|warning| (self.note)(warning));
            debug!(files = symbols.images.len(), "gathered the symbols");
            self.symbols = (Some(self.session.view), symbols);
        }
    }

    pub fn serve(&mut self, connection: OwnedFd) -> io::Result<Disconnect> {
        self.prepare();
        debug!(at = self.session.at, "serving a client");
        let client = &mut Client::new(self, connection);
        let mut greeting = Vec::new();
        let mut stub = start(client, &greeting);
        while let Some(mut packet) = client.wire.receive()? {
            let stepped = client.chosen.unwrap_or(client.server.session.thread);
            match &packet[..] {
                [b'G' | b'P' | b'M' | b'X', ..] => {
                    // GDB shows the reason only for a register. Its first X is empty, and only a
                    // question.
                    if packet[0] == b'M' || packet[0] == b'X' && !packet.ends_with(b",0:") {
                        (client.server.note)(READ_ONLY);
                    }
                    client.wire.refuse(READ_ONLY)?;
                    continue;
                }
                [b'm', span @ ..]
                    if span
                        .split(|&byte| byte == b',')
                        .nth(1)
                        .and_then(number)
                        .is_none_or(|length| length > PACKET_SIZE as u64 / 2) =>
                {
                    client
                        .wire
                        .refuse("give an address, and a length of up to 32 KiB")?;
                    continue;
                }
                _ if let Some(command) = packet.strip_prefix(b"qRcmd,") => {
                    match hex::decode(command).map(|command| client.monitor(&command)) {
                        Ok(reply) => client.wire.send(frame(reply.as_bytes()))?,
                        Err(_) => client.wire.refuse(MALFORMED)?,
                    }
                    continue;
                }
                // The stub takes each stop for a choice of thread, but a client does not choose
                // again.
                [b'H', b'c', thread @ ..] => {
                    let thread = thread.rsplit(|&byte| byte == b'.').next().and_then(number);
                    client.chosen = thread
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
            stub = match ask(stub, client, &packet) {
                Some((Stub::Disconnected(stub), reply)) => {
                    // It need not wait for the answer.
                    let _ = client.wire.send(reply);
                    return Ok(if stub.get_reason() == DisconnectReason::Kill {
                        Disconnect::Killed
                    } else {
                        Disconnect::Detached
                    });
                }
                Some((stub, reply)) => {
                    client.wire.send(reply)?;
                    client.wire.acknowledges &= packet != b"QStartNoAckMode";
                    if packet.starts_with(b"qSupported") {
                        greeting = packet;
                    }
                    stub
                }
                None => {
                    client.wire.refuse(MALFORMED)?;
                    start(client, &greeting)
                }
            };
        }
        Ok(Disconnect::HungUp)
    }
}

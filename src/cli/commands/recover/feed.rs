//! Sending a plan's requests to the service again, as their clients did.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reprise_net::Publish;
use reprise_recovery::{Dialogue, Plan, Reply, Step, Turn};

use crate::cli::print;

/// How long the service may take over a request, beyond what it took the first time.
const PATIENCE: Duration = Duration::from_secs(30);
/// A reply that is shorter than the first time is taken to be whole after so long a silence, beyond
/// what it took then.
const SILENCE: Duration = Duration::from_secs(1);
/// The guest may run this many times as slowly as it did, since it is now emulated.
const SLOWDOWN: u32 = 4;
/// No more than this counts of the time that a request took.
const LONGEST_WAIT: Duration = Duration::from_secs(150);

/// `ports` lead to every port that the plan's requests came to.
pub fn feed(plan: &Plan, ports: &[Publish]) -> Result<()> {
    let mut clients = HashMap::new();
    for (index, step) in plan.steps() {
        let dialogue = &plan.dialogues[index];
        let mut take = || {
            if let Step::Connect = step {
                clients.insert(index, Client::connect(dialogue, ports)?);
            }
            let client = clients.get_mut(&index).context("it has no connection")?;
            client.take(step)
        };
        take().with_context(|| format!("cannot resend session {}", dialogue.session.number))?;
        if let Step::Close = step {
            clients.remove(&index);
        }
    }
    Ok(())
}

/// One dialogue that is being fed.
struct Client<'a> {
    dialogue: &'a Dialogue<'a>,
    stream: TcpStream,
}

/// How one read went.
#[derive(PartialEq, Eq)]
enum Heard {
    Bytes,
    Silence,
    End,
}

impl<'a> Client<'a> {
    fn connect(dialogue: &'a Dialogue, ports: &[Publish]) -> Result<Self> {
        let port = ports
            .iter()
            .find(|it| it.guest_port == dialogue.session.port);
        let stream = TcpStream::connect(port.context("the service's port is not open")?.host)?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { dialogue, stream })
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Connect => {}
            Step::Send(turn) => self.send(turn)?,
            Step::AwaitReply(turn) => self.await_reply(turn)?,
            // It fails only if the service has reset the connection, which the next read shows.
            Step::HalfClose => _ = self.stream.shutdown(Shutdown::Write),
            Step::Close => self.close()?,
        }
        Ok(())
    }

    fn send(&mut self, turn: &Turn) -> Result<()> {
        let bytes = self.dialogue.session.bytes_of(turn);
        if bytes.is_empty() {
            return Ok(());
        }
        // The last reply may have grown, and its rest must not pass for this one.
        self.stream.set_nonblocking(true)?;
        let _ = io::copy(&mut (&self.stream).take(1 << 30), &mut io::sink());
        self.stream.set_nonblocking(false)?;
        match self.stream.write_all(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the service does not read the request at {}", turn.at)
            }
            // A service may answer before it has read all, and hang up. The reply will tell.
            Err(_) if turn.is_answered() => {}
            Err(_) => print::note(&format!(
                "the service closed the connection before it had read all of {}",
                self.name(turn)
            )),
            Ok(()) => {}
        }
        Ok(())
    }

    /// No protocol is known, so a reply is whole once it is as long as it was, or has stopped.
    fn await_reply(&mut self, turn: &Turn) -> Result<()> {
        let waited = turn.waited.min(LONGEST_WAIT);
        let mut reply = Reply::default();
        if !turn.is_answered() {
            // A service may drop the work of a client that leaves, so this one stays as long.
            if !turn.is_connecting() {
                self.read(&mut reply, Instant::now() + waited)?;
            }
            return Ok(());
        }
        let deadline = Instant::now() + PATIENCE + waited * SLOWDOWN;
        let mut heard = self.read(&mut reply, deadline)?;
        match heard {
            Heard::Bytes => {}
            Heard::Silence => bail!("the service does not answer the request at {}", turn.at),
            Heard::End => bail!(
                "the service closed the connection without answering the request at {}",
                turn.at
            ),
        }
        while heard == Heard::Bytes && reply.length < turn.reply.length {
            let silence = Instant::now() + SILENCE + waited * SLOWDOWN;
            heard = self.read(&mut reply, silence.min(deadline))?;
        }
        if reply.status() != turn.reply.status() {
            print::note(&format!(
                "the reply to {} began \"{}\", and now begins \"{}\"",
                self.name(turn),
                turn.reply.status().escape_ascii(),
                reply.status().escape_ascii(),
            ));
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let _ = self.stream.shutdown(Shutdown::Write);
        let must_hang_up = self.dialogue.awaits_hang_up();
        let deadline = Instant::now() + if must_hang_up { PATIENCE } else { SILENCE };
        let mut heard = Heard::Bytes;
        while heard == Heard::Bytes {
            heard = self.read(&mut Reply::default(), deadline)?;
        }
        ensure!(
            heard == Heard::End || !must_hang_up,
            "the service does not close the connection"
        );
        Ok(())
    }

    fn read(&mut self, reply: &mut Reply, deadline: Instant) -> io::Result<Heard> {
        let mut buffer = [0; 16 << 10];
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(Heard::Silence);
            }
            self.stream.set_read_timeout(Some(left))?;
            match self.stream.read(&mut buffer) {
                Ok(length @ 1..) => {
                    reply.extend(&buffer[..length]);
                    return Ok(Heard::Bytes);
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Ok(0) | Err(_) => return Ok(Heard::End),
            }
        }
    }

    fn name(&self, turn: &Turn) -> String {
        format!(
            "the request at {} in session {}",
            turn.at, self.dialogue.session.number
        )
    }
}

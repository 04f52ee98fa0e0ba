//! Carries the streams of the command and of its sessions to and from the host, until the command
//! ends.

#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::mem;

use rustix::fd::AsFd;
use rustix::io;
use rustix::process::Pid;

use crate::abi::Request;
use crate::channel::{Channel, HANGUP, OPEN, SESSION};
use crate::error::Cause;
use crate::job::Description;
use crate::launch::Child;
use crate::ready::{PollSet, Ready};
use crate::reaper::{Exit, ExitSource};
use crate::session::{Progress, Session};
use crate::streams::{AgentEnds, Output};

/// How much standard input to take at once: what a pipe holds. All of it is logged, read or not.
const ROOM: u64 = 64 << 10;

/// The agent's event loop while a command runs.
pub struct Pump<E> {
    exits: E,
    /// The command's. Among its outputs are those of earlier commands, for as long as processes
    /// that they left behind hold them open.
    streams: AgentEnds,
    sessions: Vec<Session>,
    /// Whether the host may hold a message for which it will not wake us.
    must_ask: bool,
}

impl<E: ExitSource> Pump<E> {
    pub fn new(exits: E) -> Self {
        Self {
            exits,
            streams: AgentEnds::default(),
            sessions: Vec::new(),
            must_ask: true,
        }
    }

    pub fn exits(&mut self) -> &mut E {
        &mut self.exits
    }

    /// Returns how the command ended. Without a command, it goes on for as long as the guest does.
    pub fn run(
        &mut self,
        host: &mut impl Channel,
        job: &Description,
        command: Option<(Child, AgentEnds)>,
    ) -> Result<Exit, Cause> {
        let (mut command, streams) = command.unzip();
        let earlier = mem::replace(&mut self.streams, streams.unwrap_or_default()).outputs;
        self.streams.outputs.splice(..0, earlier);
        self.must_ask = true;
        loop {
            // One message a lap, so that endless input cannot starve the rest.
            if self.must_ask {
                self.receive(host, job, command.as_mut())?;
            }
            let ready = self.wait(host)?;
            self.transfer(host, &ready);
            let ended = if ready.has(Some(self.exits.as_fd())) {
                self.exits.collect()?
            } else {
                Vec::new()
            };
            self.serve_sessions(host, &ready, &ended);
            if let Some(exit) = command
                .as_ref()
                .and_then(|command| command.find_among(&ended))
            {
                self.drain(host);
                return Ok(exit);
            }
        }
    }

    fn wait(&self, host: &impl Channel) -> io::Result<Ready> {
        let mut watched = PollSet::default();
        watched.readable(host.wake_line().as_fd());
        watched.readable(self.exits.as_fd());
        watched.input(&self.streams.input);
        watched.outputs(&self.streams);
        self.sessions
            .iter()
            .for_each(|session| session.watch(&mut watched));
        watched.wait(!self.must_ask)
    }

    fn receive(
        &mut self,
        host: &mut impl Channel,
        job: &Description,
        command: Option<&mut Child>,
    ) -> Result<(), Cause> {
        let room = if self.streams.input.wants_more() {
            ROOM
        } else {
            0
        };
        match *host.fetch(Request::Receive, [room, 0])? {
            [] => self.must_ask = false,
            [SESSION, a, b, c, d, ref message @ ..] => {
                // A reply would overwrite the message.
                let message = message.to_vec();
                self.pass_to_session(host, job, u32::from_le_bytes([a, b, c, d]), &message);
            }
            ref message => {
                if let Some(init) = command.filter(|command| command.is_init)
                    && let Some((signal, group)) = self.streams.typed_signal(message)
                {
                    init.enforce(signal, group);
                }
                self.streams.handle(message)?;
            }
        }
        Ok(())
    }

    fn pass_to_session(
        &mut self,
        host: &mut impl Channel,
        job: &Description,
        id: u32,
        message: &[u8],
    ) {
        match (
            self.sessions.iter().position(|session| session.id == id),
            message,
        ) {
            (None, [OPEN]) => self.sessions.push(Session::new(id)),
            // The message crossed the session's last report.
            (None, _) => {}
            (Some(at), [HANGUP]) => self.sessions.remove(at).kill(),
            (Some(at), _) => {
                if let Err(error) = self.sessions[at].handle(host, job, message) {
                    self.sessions.remove(at).fail(host, &error);
                }
            }
        }
    }

    fn serve_sessions(&mut self, host: &mut impl Channel, ready: &Ready, ended: &[(Pid, Exit)]) {
        self.sessions
            .retain_mut(|session| match session.transfer(host, ready, ended) {
                Progress::Ongoing => true,
                Progress::Over(outputs) => {
                    self.streams.outputs.extend(outputs);
                    false
                }
            });
    }

    fn transfer(&mut self, host: &mut impl Channel, ready: &Ready) {
        self.must_ask |= ready.is_woken(host);
        if ready.has(self.streams.input.blocked_fd()) {
            self.streams.input.feed();
            self.must_ask |= self.streams.input.wants_more();
        }
        for output in self
            .streams
            .outputs
            .iter_mut()
            .filter(|output| ready.has(output.source()))
        {
            forward(host, output);
        }
        self.streams
            .outputs
            .retain(|output| output.source().is_some());
    }

    fn drain(&mut self, host: &mut impl Channel) {
        self.streams.note_exit();
        for output in &mut self.streams.outputs {
            while output.has_unsent() {
                forward(host, output);
            }
        }
    }
}

fn forward(host: &mut impl Channel, output: &mut Output) {
    if let length @ 1.. = output.read(host.data()) {
        host.call(Request::Write, [output.stream as u64, length as u64]);
    }
}

//! Carries the command's streams to and from the host until the command ends.

mod ready;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::mem;

use rustix::fd::AsFd;
use rustix::io;
use rustix::process::Pid;

use crate::abi::{Message, Request};
use crate::channel::Channel;
use crate::error::Cause;
use crate::streams::{Input, Outer, Output};
use ready::{Ready, Watched};

/// How much standard input to take at once: what a pipe holds. All of it is logged, read or not.
const ROOM: u64 = 64 << 10;

const STDIN: u8 = Message::Stdin as u8;
const STDIN_END: u8 = Message::StdinEnd as u8;
const RESIZE: u8 = Message::Resize as u8;
const CLOSED: u8 = Message::Closed as u8;

/// Turns readable when a process may have ended.
pub trait Endings: AsFd {
    /// Those that have, each with its status. Call this only when readable.
    fn collect(&mut self) -> io::Result<Vec<(Pid, u8)>>;
}

pub struct Pump<E> {
    endings: E,
    /// The command's. Among its outputs are those of earlier commands, for as long as processes that
    /// they left behind hold them open.
    streams: Outer,
    /// Whether the host may hold a message for which it will not wake us.
    must_ask: bool,
}

impl<E: Endings> Pump<E> {
    pub fn new(endings: E) -> Self {
        Self { endings, streams: Outer::default(), must_ask: true }
    }

    /// Returns the command's status. Without a command, it goes on for as long as the guest does.
    pub fn run(&mut self, host: &mut impl Channel, command: Option<(Pid, Outer)>) -> Result<u8, Cause> {
        let (command, streams) = command.unzip();
        let earlier = mem::replace(&mut self.streams, streams.unwrap_or_default()).outputs;
        self.streams.outputs.splice(..0, earlier);
        self.must_ask = true;
        loop {
            // One message a lap, so that endless input cannot starve the rest.
            if self.must_ask {
                self.receive(host)?;
            }
            let ready = self.wait(host)?;
            self.carry(host, &ready);
            let ended =
                if ready.has(Some(self.endings.as_fd())) { self.endings.collect()? } else { Vec::new() };
            if let Some(&(_, status)) = ended.iter().find(|&&(pid, _)| Some(pid) == command) {
                self.drain(host);
                return Ok(status);
            }
        }
    }

    fn wait(&self, host: &impl Channel) -> io::Result<Ready> {
        let mut watched = Watched::default();
        watched.readable(host.wake_line().as_fd());
        watched.readable(self.endings.as_fd());
        watched.input(&self.streams);
        watched.outputs(&self.streams);
        watched.wait(!self.must_ask)
    }

    fn receive(&mut self, host: &mut impl Channel) -> Result<(), Cause> {
        let room = if self.streams.input.wants_more() { ROOM } else { 0 };
        match *host.fetch(Request::Receive, [room, 0])? {
            [] => self.must_ask = false,
            [STDIN, ref bytes @ ..] => self.streams.input.push(bytes),
            [STDIN_END] => self.streams.end_input()?,
            [RESIZE, r0, r1, c0, c1] => {
                self.streams.resize(u16::from_le_bytes([r0, r1]), u16::from_le_bytes([c0, c1]))?;
            }
            [CLOSED, stream] => self.streams.close(stream),
            _ => return Err(Cause::UnknownMessage),
        }
        Ok(())
    }

    fn carry(&mut self, host: &mut impl Channel, ready: &Ready) {
        if ready.has(Some(host.wake_line().as_fd())) {
            // Emptied before asking, so that no later wake-up is lost.
            let _ = io::read(host.wake_line(), &mut [0; 64]);
            self.must_ask = true;
        }
        if ready.has(self.streams.input.obstacle()) {
            self.streams.input.feed();
            self.must_ask |= self.streams.input.wants_more();
        }
        for output in self.streams.outputs.iter_mut().filter(|output| ready.has(output.source())) {
            forward(host, output);
        }
        self.streams.outputs.retain(|output| output.source().is_some());
    }

    fn drain(&mut self, host: &mut impl Channel) {
        self.streams.input = Input::default();
        for output in &mut self.streams.outputs {
            output.settle();
            while output.owes() {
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

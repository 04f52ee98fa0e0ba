//! Carries the command's streams to and from the host until the command ends.

#[cfg(test)]
mod tests;

use alloc::vec::Vec;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::{self, Errno, ioctl_fionread, retry_on_intr};
use rustix::termios::{SpecialCodeIndex, tcgetattr};

use crate::abi::{DATA_SIZE, Message, Request, Stream};
use crate::channel::Channel;
use crate::error::Cause;
use crate::streams::{Outer, Pty};

/// How much standard input to take at once: what a pipe holds. All of it is logged, read or not.
const ROOM: u64 = 64 << 10;
/// More than a pty holds. It admits only to what has reached its line discipline.
const PTY_CAPACITY: usize = 128 << 10;

const STDIN: u8 = Message::Stdin as u8;
const STDIN_END: u8 = Message::StdinEnd as u8;
const RESIZE: u8 = Message::Resize as u8;
const CLOSED: u8 = Message::Closed as u8;

/// Turns readable when the command may have ended.
pub trait Ending: AsFd {
    /// The command's status, if it has. Call this only when readable.
    fn status(&mut self) -> io::Result<Option<u8>>;
}

struct Pump<'a, C> {
    host: &'a mut C,
    stdin: Option<OwnedFd>,
    /// Input that the command has had no room for. No more is taken until it is gone.
    backlog: Vec<u8>,
    /// Whether the host's input has ended.
    ended: bool,
    outputs: [(Stream, Option<OwnedFd>); 2],
    pty: Option<Pty>,
    /// Whether the host may hold a message for which it will not wake us.
    must_ask: bool,
}

pub fn run(host: &mut impl Channel, streams: Outer, mut command: impl Ending) -> Result<u8, Cause> {
    let Outer { stdin, stdout, stderr, pty } = streams;
    let outputs = [(Stream::Stdout, Some(stdout)), (Stream::Stderr, stderr)];
    let mut pump =
        Pump { host, stdin: Some(stdin), backlog: Vec::new(), ended: false, outputs, pty, must_ask: true };
    loop {
        // One message a lap, so that endless input cannot starve the rest.
        if pump.must_ask {
            pump.receive()?;
        }
        let [woken, has_room, stdout, stderr, changed] = pump.wait(&command)?;
        if woken {
            // Emptied before asking, so that no later wake-up is lost.
            let _ = io::read(pump.host.wake_line(), &mut [0; 64]);
            pump.must_ask = true;
        }
        if has_room {
            pump.feed();
        }
        for (output, has_bytes) in [stdout, stderr].into_iter().enumerate() {
            if has_bytes {
                pump.forward(output, DATA_SIZE);
            }
        }
        if changed && let Some(status) = command.status()? {
            pump.drain()?;
            return Ok(status);
        }
    }
}

impl<C: Channel> Pump<'_, C> {
    /// Sleeps until there is work, and says which of the descriptors has some.
    fn wait(&self, command: &impl Ending) -> io::Result<[bool; 5]> {
        let wanted = [
            (Some(self.host.wake_line().as_fd()), PollFlags::IN),
            (self.stdin.as_ref().filter(|_| !self.backlog.is_empty()).map(OwnedFd::as_fd), PollFlags::OUT),
            (self.outputs[0].1.as_ref().map(OwnedFd::as_fd), PollFlags::IN),
            (self.outputs[1].1.as_ref().map(OwnedFd::as_fd), PollFlags::IN),
            (Some(command.as_fd()), PollFlags::IN),
        ];
        let mut polled: Vec<_> =
            wanted.iter().filter_map(|&(fd, events)| Some(PollFd::from_borrowed_fd(fd?, events))).collect();
        retry_on_intr(|| poll(&mut polled, self.must_ask.then_some(&Timespec::default())))?;
        let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
        Ok(wanted.map(|(fd, _)| fd.is_some() && ready.next() == Some(true)))
    }

    fn receive(&mut self) -> Result<(), Cause> {
        let room = if self.stdin.is_some() && self.backlog.is_empty() { ROOM } else { 0 };
        match *self.host.fetch(Request::Receive, [room, 0])? {
            [] => self.must_ask = false,
            [STDIN, ref bytes @ ..] => {
                self.backlog.extend_from_slice(bytes);
                self.feed();
            }
            [STDIN_END] => {
                // A terminal cannot be half closed: its user types the end-of-file character.
                if let Some(pty) = &self.pty {
                    self.backlog.push(tcgetattr(&pty.master)?.special_codes[SpecialCodeIndex::VEOF]);
                }
                self.ended = true;
                self.feed();
            }
            [RESIZE, r0, r1, c0, c1] => {
                if let Some(pty) = &self.pty {
                    pty.resize(u16::from_le_bytes([r0, r1]), u16::from_le_bytes([c0, c1]))?;
                }
            }
            [CLOSED, stream] => self.close(stream),
            _ => return Err(Cause::UnknownMessage),
        }
        Ok(())
    }

    /// The command's next write to a pipe then raises SIGPIPE; a terminal hangs up.
    fn close(&mut self, closed: u8) {
        for (_, source) in self.outputs.iter_mut().filter(|(stream, _)| *stream as u8 == closed) {
            *source = None;
        }
        if closed == Stream::Stdout as u8 && self.pty.take().is_some() {
            self.stdin = None;
        }
    }

    /// Gives the command as much of the backlog as it has room for.
    fn feed(&mut self) {
        let Some(stdin) = &self.stdin else { return };
        match io::write(stdin, &self.backlog) {
            Ok(length) => drop(self.backlog.drain(..length)),
            Err(Errno::AGAIN) => {}
            Err(_) => self.stdin = None,
        }
        if self.backlog.is_empty() {
            self.must_ask = true;
            self.stdin.take_if(|_| self.ended);
        }
    }

    /// Sends up to `limit` bytes of an output to the host, and says how many there were.
    fn forward(&mut self, output: usize, limit: usize) -> usize {
        let (stream, Some(source)) = &self.outputs[output] else { return 0 };
        match io::read(source, &mut self.host.data()[..limit.min(DATA_SIZE)]) {
            Ok(length @ 1..) => {
                self.host.call(Request::Write, [*stream as u64, length as u64]);
                return length;
            }
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => self.outputs[output].1 = None,
        }
        0
    }

    /// Sends what the outputs hold now. Processes left behind may write, or stay silent, for ever.
    fn drain(&mut self) -> io::Result<()> {
        for output in 0..self.outputs.len() {
            let mut left = match &self.outputs[output] {
                (_, None) => 0,
                (Stream::Stdout, _) if self.pty.is_some() => PTY_CAPACITY,
                (_, Some(pipe)) => ioctl_fionread(pipe)? as usize,
            };
            while left > 0 {
                match self.forward(output, left) {
                    0 => break,
                    length => left -= length,
                }
            }
        }
        Ok(())
    }
}

//! Talking to the host, whatever carries the words.

use alloc::vec::Vec;

use rustix::fd::OwnedFd;

use crate::abi::{DATA_SIZE, JOB, Message, REFUSED, Request, Stream};
use crate::error::Cause;
use crate::job::Description;

// The kinds of message, as patterns for bytes.
pub const STDIN: u8 = Message::Stdin as u8;
pub const STDIN_END: u8 = Message::StdinEnd as u8;
pub const RESIZE: u8 = Message::Resize as u8;
pub const CLOSED: u8 = Message::Closed as u8;
pub const SESSION: u8 = Message::Session as u8;
pub const OPEN: u8 = Message::Open as u8;
pub const MORE: u8 = Message::More as u8;
pub const HANGUP: u8 = Message::Hangup as u8;

/// The agent's way to make requests of the host. Tests have one without a machine.
pub trait Channel {
    /// The [`DATA_SIZE`] bytes that a request carries or returns.
    fn data(&mut self) -> &mut [u8];

    fn call(&mut self, request: Request, arguments: [u64; 2]) -> u64;

    /// Turns readable when the host has a message. It never blocks, and its bytes mean nothing.
    fn wake_line(&self) -> &OwnedFd;

    /// Makes a request that returns bytes.
    fn fetch(&mut self, request: Request, arguments: [u64; 2]) -> Result<&[u8], Cause> {
        match self.call(request, arguments) {
            REFUSED => Err(Cause::Refused),
            length => Ok(&self.data()[..length as usize]),
        }
    }

    fn job(&mut self) -> Result<Description, Cause> {
        let mut bytes = Vec::new();
        loop {
            let part = self.fetch(Request::Read, [JOB, bytes.len() as u64])?;
            bytes.extend_from_slice(part);
            if part.len() < DATA_SIZE {
                return postcard::from_bytes(&bytes).map_err(|_| Cause::Malformed);
            }
        }
    }

    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let length = self.fill(bytes);
        self.call(Request::Write, [stream as u64, length]);
    }

    fn fail(&mut self, reason: &str) {
        let length = self.fill(reason.as_bytes());
        self.call(Request::Fail, [length, 0]);
    }

    /// Puts as much of `bytes` as fits where the host will look.
    fn fill(&mut self, bytes: &[u8]) -> u64 {
        let length = bytes.len().min(DATA_SIZE);
        self.data()[..length].copy_from_slice(&bytes[..length]);
        length as u64
    }
}

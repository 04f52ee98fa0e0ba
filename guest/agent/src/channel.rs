//! Talking to the host, whatever carries the words.

use alloc::vec::Vec;

use rustix::fd::OwnedFd;

use crate::abi::{DATA_SIZE, JOB, REFUSED, Request, Stream};
use crate::error::Cause;
use crate::job::Description;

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

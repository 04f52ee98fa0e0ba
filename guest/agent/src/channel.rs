//! Talking to the host, whatever carries the words.

use std::fs::File;
use std::io;

use crate::abi::{DATA_SIZE, JOB, REFUSED, Request, Stream};
use crate::job::Description;

pub trait Channel {
    /// The [`DATA_SIZE`] bytes that a request carries or returns.
    fn data(&mut self) -> &mut [u8];

    fn call(&mut self, request: Request, arguments: [u64; 2]) -> u64;

    /// Turns readable when the host has a message. It never blocks, and its bytes mean nothing.
    fn wake_line(&self) -> &File;

    /// Makes a request that returns bytes.
    fn fetch(&mut self, request: Request, arguments: [u64; 2]) -> io::Result<&[u8]> {
        match self.call(request, arguments) {
            REFUSED => Err(io::Error::other("the host refused the request")),
            length => Ok(&self.data()[..length as usize]),
        }
    }

    fn job(&mut self) -> io::Result<Description> {
        let mut bytes = Vec::new();
        loop {
            let part = self.fetch(Request::Read, [JOB, bytes.len() as u64])?;
            bytes.extend_from_slice(part);
            if part.len() < DATA_SIZE {
                return postcard::from_bytes(&bytes).map_err(|_| io::ErrorKind::InvalidData.into());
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

//! The agent's end of a command's standard output or error.

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{self, Errno, ioctl_fionread};
use rustix::termios::isatty;

use crate::abi::Stream;

/// More than a pty holds. It admits only to what has reached its line discipline.
const PTY_CAPACITY: usize = 128 << 10;

/// Reads a command's standard output or error without blocking.
pub struct Output {
    pub stream: Stream,
    /// Gone once nobody can write to it any more.
    source: Option<OwnedFd>,
    /// How much of what it holds was written before the command ended.
    unsent: usize,
}

impl Output {
    pub fn new(stream: Stream, source: OwnedFd) -> Self {
        Self {
            stream,
            source: Some(source),
            unsent: 0,
        }
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.source.as_ref().map(OwnedFd::as_fd)
    }

    /// Notes what it holds as the command ends. Processes left behind may write, or stay silent,
    /// for ever.
    pub fn note_exit(&mut self) {
        self.unsent = match &self.source {
            Some(terminal) if isatty(terminal) => PTY_CAPACITY,
            Some(pipe) => ioctl_fionread(pipe).unwrap_or(0) as usize,
            None => 0,
        };
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent > 0
    }

    /// Takes what there is and what fits, and says how much that was.
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        match self.source.as_ref().map(|source| io::read(source, buffer)) {
            Some(Ok(length @ 1..)) => {
                self.unsent = self.unsent.saturating_sub(length);
                return length;
            }
            Some(Err(Errno::AGAIN)) => {}
            _ => self.source = None,
        }
        self.unsent = 0;
        0
    }
}

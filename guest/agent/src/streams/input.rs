//! The agent's end of a command's standard input.

use alloc::collections::VecDeque;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{self, Errno};

/// Feeds a command's standard input without blocking. The default is one that is closed.
#[derive(Default)]
pub struct Input {
    sink: Option<OwnedFd>,
    /// What the command has had no room for.
    backlog: VecDeque<u8>,
    ended: bool,
}

impl Input {
    pub fn new(sink: OwnedFd) -> Self {
        Self {
            sink: Some(sink),
            ..Self::default()
        }
    }

    pub fn wants_more(&self) -> bool {
        self.sink.is_some() && self.backlog.is_empty()
    }

    /// What must turn writable before the backlog can be [fed](Self::feed).
    pub fn blocked_fd(&self) -> Option<BorrowedFd<'_>> {
        self.sink
            .as_ref()
            .filter(|_| !self.backlog.is_empty())
            .map(OwnedFd::as_fd)
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.backlog.extend(bytes);
        self.feed();
    }

    /// Closes the input once the command has all of it.
    pub fn end(&mut self) {
        self.ended = true;
        self.feed();
    }

    /// Gives the command as much of the backlog as it has room for.
    pub fn feed(&mut self) {
        let Some(sink) = &self.sink else { return };
        match io::write(sink, self.backlog.as_slices().0) {
            Ok(length) => drop(self.backlog.drain(..length)),
            Err(Errno::AGAIN) => {}
            Err(_) => self.sink = None,
        }
        self.sink.take_if(|_| self.ended && self.backlog.is_empty());
    }
}

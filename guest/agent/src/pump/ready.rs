//! Sleeping until a descriptor has work.

use alloc::vec::Vec;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use rustix::io::{self, retry_on_intr};

use crate::streams::Outer;

#[derive(Default)]
pub struct Watched<'a>(Vec<PollFd<'a>>);

/// Good until a descriptor is next opened.
pub struct Ready(Vec<RawFd>);

impl<'a> Watched<'a> {
    pub fn readable(&mut self, fd: BorrowedFd<'a>) {
        self.0.push(PollFd::from_borrowed_fd(fd, PollFlags::IN));
    }

    pub fn input(&mut self, streams: &'a Outer) {
        self.0.extend(streams.input.obstacle().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT)));
    }

    pub fn outputs(&mut self, streams: &'a Outer) {
        streams.outputs.iter().filter_map(|output| output.source()).for_each(|fd| self.readable(fd));
    }

    pub fn wait(mut self, may_sleep: bool) -> io::Result<Ready> {
        retry_on_intr(|| poll(&mut self.0, (!may_sleep).then_some(&Timespec::default())))?;
        Ok(Ready(
            self.0.iter().filter(|fd| !fd.revents().is_empty()).map(|fd| fd.as_fd().as_raw_fd()).collect(),
        ))
    }
}

impl Ready {
    pub fn has(&self, fd: Option<BorrowedFd>) -> bool {
        fd.is_some_and(|fd| self.0.contains(&fd.as_raw_fd()))
    }
}

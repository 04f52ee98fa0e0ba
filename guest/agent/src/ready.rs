//! Sleeping until a descriptor has work.

use alloc::vec::Vec;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use rustix::io::{self, retry_on_intr};

use crate::channel::Channel;
use crate::streams::{AgentEnds, Input};

/// The descriptors to wait for.
#[derive(Default)]
pub struct PollSet<'a>(Vec<PollFd<'a>>);

/// The descriptors that `poll` found ready. It is valid until a descriptor is next opened.
pub struct Ready(Vec<RawFd>);

impl<'a> PollSet<'a> {
    pub fn readable(&mut self, fd: BorrowedFd<'a>) {
        self.0.push(PollFd::from_borrowed_fd(fd, PollFlags::IN));
    }

    pub fn input(&mut self, input: &'a Input) {
        self.0.extend(
            input
                .blocked_fd()
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT)),
        );
    }

    pub fn outputs(&mut self, streams: &'a AgentEnds) {
        streams
            .outputs
            .iter()
            .filter_map(|output| output.source())
            .for_each(|fd| self.readable(fd));
    }

    pub fn wait(mut self, may_sleep: bool) -> io::Result<Ready> {
        retry_on_intr(|| poll(&mut self.0, (!may_sleep).then_some(&Timespec::default())))?;
        Ok(Ready(
            self.0
                .iter()
                .filter(|fd| !fd.revents().is_empty())
                .map(|fd| fd.as_fd().as_raw_fd())
                .collect(),
        ))
    }
}

impl Ready {
    /// Whether the host has a message. The line is emptied before we ask, so that no later wake-up
    /// is lost.
    pub fn is_woken(&self, host: &impl Channel) -> bool {
        let is_woken = self.has(Some(host.wake_line().as_fd()));
        if is_woken {
            let _ = io::read(host.wake_line(), &mut [0; 64]);
        }
        is_woken
    }

    pub fn has(&self, fd: Option<BorrowedFd>) -> bool {
        fd.is_some_and(|fd| self.0.contains(&fd.as_raw_fd()))
    }
}

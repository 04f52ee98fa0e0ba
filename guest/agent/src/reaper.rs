//! Waiting for the command, and for the orphans that every first process inherits.

use alloc::vec::Vec;
use core::iter;

use linux_raw_sys::general::{O_CLOEXEC, SIGCHLD};
use rustix::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use rustix::io;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};
use syscalls::{Sysno, syscall};

use crate::error::check;
use crate::signals;

static ONLY_SIGCHLD: u64 = signals::set_of(SIGCHLD);
/// The size of a `struct signalfd_siginfo`.
const SIGNAL_SIZE: usize = 128;

/// A descriptor that turns readable when a process may have ended.
pub trait ExitSource: AsFd {
    /// The processes that have ended, each with its status. Call this only when readable.
    fn collect(&mut self) -> io::Result<Vec<(Pid, Exit)>>;
}

/// A signalfd for SIGCHLD.
pub struct Reaper(OwnedFd);

impl Reaper {
    pub fn new() -> io::Result<Self> {
        signals::set_mask(ONLY_SIGCHLD)?;
        // SAFETY: the call reads one set.
        let signals = check(unsafe {
            syscall!(
                Sysno::signalfd4,
                -1_i32,
                &raw const ONLY_SIGCHLD,
                size_of::<u64>(),
                O_CLOEXEC
            )
        })?;
        // SAFETY: the descriptor is new, and so ours alone.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(signals as i32) }))
    }

    /// The children that have ended. Call this only when readable.
    pub fn reap(&mut self) -> io::Result<impl Iterator<Item = (Pid, WaitStatus)> + use<>> {
        // Signals merge, so take this one first and then every child that has ended.
        io::read(&self.0, &mut [0; SIGNAL_SIZE])?;
        // Having no child left at all is an error.
        Ok(iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?))
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// The exit status, as a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }

    /// The signal that killed it, or 0.
    pub fn signal(self) -> u8 {
        if let Self::Signal(signal) = self {
            signal
        } else {
            0
        }
    }
}

impl From<WaitStatus> for Exit {
    fn from(status: WaitStatus) -> Self {
        match status.terminating_signal() {
            Some(signal) => Self::Signal(signal as u8),
            None => Self::Code(status.exit_status().unwrap_or(0) as u8),
        }
    }
}

impl AsFd for Reaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl ExitSource for Reaper {
    fn collect(&mut self) -> io::Result<Vec<(Pid, Exit)>> {
        Ok(self
            .reap()?
            .map(|(pid, status)| (pid, status.into()))
            .collect())
    }
}

//! Waiting for the command, and for the orphans that every first process inherits.

use alloc::vec::Vec;
use core::iter;

use linux_raw_sys::general::{O_CLOEXEC, SIG_BLOCK, SIGCHLD};
use rustix::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use rustix::io;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};
use syscalls::{Sysno, syscall};

use crate::error::check;
use crate::pump::Endings;

/// The kernel's signal set that holds just SIGCHLD.
static JUST_SIGCHLD: u64 = 1 << (SIGCHLD - 1);
/// The size of a `struct signalfd_siginfo`.
const SIGNAL_SIZE: usize = 128;

/// A signalfd for SIGCHLD.
pub struct Reaper(OwnedFd);

impl Reaper {
    pub fn new() -> io::Result<Self> {
        mask_sigchld(SIG_BLOCK)?;
        // SAFETY: the call reads one set.
        let signals = check(unsafe {
            syscall!(Sysno::signalfd4, -1_i32, &raw const JUST_SIGCHLD, size_of::<u64>(), O_CLOEXEC)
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

/// Blocks or unblocks SIGCHLD.
pub fn mask_sigchld(how: u32) -> io::Result<()> {
    // SAFETY: the call reads one set, and is given nowhere to write the old one.
    check(unsafe { syscall!(Sysno::rt_sigprocmask, how, &raw const JUST_SIGCHLD, 0, size_of::<u64>()) })
        .map(drop)
}

/// The status as a shell reports it.
pub fn shell_status(status: WaitStatus) -> u8 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0)) as u8
}

impl AsFd for Reaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Endings for Reaper {
    fn collect(&mut self) -> io::Result<Vec<(Pid, u8)>> {
        Ok(self.reap()?.map(|(pid, status)| (pid, shell_status(status))).collect())
    }
}

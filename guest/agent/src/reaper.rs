//! Waiting for the command, and for the orphans that every first process inherits.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, WaitOptions, wait};

use crate::error::check;
use crate::pump::Ending;

/// A signalfd for SIGCHLD.
pub struct Reaper(File);

pub struct Watch {
    signals: File,
    command: Pid,
}

impl Reaper {
    pub fn new() -> io::Result<Self> {
        let sigchld = mask_sigchld(libc::SIG_BLOCK)?;
        // SAFETY: the set is initialised, and the descriptor is new and so ours alone.
        Ok(Self(unsafe { File::from_raw_fd(check(libc::signalfd(-1, &sigchld, libc::SFD_CLOEXEC))?) }))
    }

    pub fn watch(self, command: Child) -> Watch {
        Watch { signals: self.0, command: Pid::from_child(&command) }
    }
}

/// Blocks or unblocks SIGCHLD, and returns the set that holds just that signal.
pub fn mask_sigchld(how: libc::c_int) -> io::Result<libc::sigset_t> {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        check(libc::sigprocmask(how, set.as_ptr(), std::ptr::null_mut()))?;
        Ok(set.assume_init())
    }
}

/// The status as a shell reports it.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Ending for Watch {
    fn status(&mut self) -> io::Result<Option<u8>> {
        // Signals merge, so take this one first and then every child that has ended.
        self.signals.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == self.command {
                return Ok(Some(shell_status(ExitStatus::from_raw(status.as_raw()))));
            }
        }
        Ok(None)
    }
}

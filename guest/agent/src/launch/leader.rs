//! The leader of a command's session.
//!
//! A program that leads its own session cannot call `setsid`, and the first terminal that it opens
//! becomes its own. So another process leads, as a shell would. The command is still the agent's
//! child. The leader stays only if the session has a terminal, which would be taken away without
//! it.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::iter;

use linux_raw_sys::general::SIGHUP;
use rustix::event::pause;
use rustix::fd::OwnedFd;
use rustix::io::{self, Errno};
use rustix::process::{
    Pid, Signal, getpid, getsid, ioctl_tiocsctty, kill_process, kill_process_group, setsid,
};
use rustix::thread::set_name;

use super::exec::Program;
use super::vfork::{self, Parent};
use crate::reaper::Exit;
use crate::signals;

const NAME: &CStr = c"agent";
/// What a leader that stays runs: the agent again, which then only waits. A test's own program
/// would run the tests.
const WAITER: &[&str] = if cfg!(test) {
    &["/bin/sleep", "10"]
} else {
    &["/proc/self/exe"]
};

/// A command that has been started.
#[derive(Debug)]
pub struct Child {
    pub pid: Pid,
    /// Its number is also that of the command's process group.
    leader: Pid,
    has_terminal: bool,
}

impl Child {
    /// How it ended, if it is among these. Its terminal then hangs up on the rest of its group.
    pub fn find_among(&self, ended: &[(Pid, Exit)]) -> Option<Exit> {
        let &(_, exit) = ended.iter().find(|&&(pid, _)| pid == self.pid)?;
        if self.has_terminal {
            let _ = kill_process(self.leader, Signal::KILL);
        }
        Some(exit)
    }

    /// Kills the command, its process group, and any group that it has made for itself.
    pub fn kill(self) {
        for group in [self.leader, self.pid] {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Runs `execute` in a new session, which has this terminal.
///
/// # Safety
/// As for [`vfork::spawn`].
pub unsafe fn spawn(
    terminal: Option<&OwnedFd>,
    execute: &mut dyn FnMut() -> Errno,
) -> io::Result<Child> {
    let words = Vec::from_iter(WAITER.iter().map(|&word| Vec::from(word)));
    let mut waiter = terminal
        .map(|_| Program::new(&words[0], b"", &words, iter::empty()))
        .transpose()?;
    let mut command = Err(Errno::CHILD);
    let mut lead = || {
        // SAFETY: the caller vouches for `execute`.
        command =
            begin(terminal).and_then(|()| unsafe { vfork::spawn(Parent::OurParent, execute) });
        match &mut waiter {
            Some(waiter) if command.is_ok() => waiter.execute(),
            _ => crate::exit(0),
        }
    };
    // SAFETY: it only makes system calls.
    let leader = unsafe { vfork::spawn(Parent::Us, &mut lead) }?;
    Ok(Child {
        pid: command?,
        leader,
        has_terminal: terminal.is_some(),
    })
}

fn begin(terminal: Option<&OwnedFd>) -> io::Result<()> {
    setsid()?;
    let Some(terminal) = terminal else {
        return Ok(());
    };
    // Ctrl-C comes to the whole group. Only a hang-up is meant for the leader, whose end passes it
    // on.
    signals::set_mask(!signals::set_of(SIGHUP))?;
    ioctl_tiocsctty(terminal)
}

/// Never returns, in an agent that was started to lead a session.
pub fn wait_if_leader() {
    if getsid(None) == Ok(getpid()) {
        let _ = set_name(NAME);
        loop {
            pause();
        }
    }
}

//! The leader of a command's session.
//!
//! A program that leads its own session cannot call `setsid`, and the first terminal that it opens
//! becomes its own. So another process leads, as a shell would. The command is still the agent's
//! child. The leader stays only if the session has a terminal, which would be taken away without
//! it.
//!
//! In a container the command itself leads, as under Docker.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::iter;

use linux_raw_sys::general::SIGHUP;
use rustix::event::pause;
use rustix::fd::OwnedFd;
use rustix::io::{self, Errno};
use rustix::process::{getpid, getsid, ioctl_tiocsctty, setsid};
use rustix::thread::set_name;

use super::Child;
use super::exec::Program;
use super::vfork::{self, Parent};
use crate::signals;

const NAME: &CStr = c"agent";
/// What a leader that stays runs: the agent again, which then only waits. A test's own program
/// would run the tests.
const WAITER: &[&str] = if cfg!(test) {
    &["/bin/sleep", "10"]
} else {
    &["/proc/self/exe"]
};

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
    Ok(Child::new(command?, leader, terminal.map(|_| leader)))
}

/// Like [`spawn`], but the process that runs `execute` leads the session.
///
/// # Safety
/// As for [`vfork::spawn`].
pub unsafe fn spawn_leading(
    terminal: Option<&OwnedFd>,
    execute: &mut dyn FnMut() -> Errno,
) -> io::Result<Child> {
    let mut lead = || begin(terminal).err().unwrap_or_else(&mut *execute);
    // SAFETY: `begin` only makes system calls, and the caller vouches for `execute`.
    let pid = unsafe { vfork::spawn(Parent::Us, &mut lead) }?;
    Ok(Child::new(pid, pid, None))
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

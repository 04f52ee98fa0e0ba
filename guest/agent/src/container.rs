//! A container's PID namespace, in which the run's command is process 1.
//!
//! The agent stays outside, and every child that it makes begins inside. So sessions join without a
//! further step. Mounts are shared, so that copies land where the container's processes look.

use alloc::string::String;

use rustix::io;
use rustix::mount::{MountFlags, mount};
use rustix::process::Signal;
use rustix::thread::{UnshareFlags, unshare_unsafe};
use syscalls::Sysno;

use crate::{files, signals};

/// Makes the agent's next child the first process of a new namespace.
pub fn create() -> io::Result<()> {
    // SAFETY: this leaves the table of descriptors as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWPID) }
}

/// Covers /proc with one that shows the caller's namespace. It allocates nothing.
pub fn mount_own_proc() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount(c"proc", c"/proc", c"proc", flags, c"")
}

/// Whether process 1 has left a signal at its default. The kernel drops such a signal, where it
/// would kill any other process.
pub fn init_drops(signal: Signal) -> bool {
    let read = |path| files::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    // While a process waits for signals, its status does not show them as blocked.
    let is_waiting = read("/proc/1/syscall").is_ok_and(|call| is_signal_wait(&call));
    !is_waiting && read("/proc/1/status").is_ok_and(|status| is_at_default(signal, &status))
}

fn is_signal_wait(call: &str) -> bool {
    let number = call.split(' ').next().and_then(|word| word.parse().ok());
    number == Some(Sysno::rt_sigtimedwait.id())
}

fn is_at_default(signal: Signal, status: &str) -> bool {
    let set = |name| {
        let digits = status.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(digits.trim(), 16).ok()
    };
    let wanted = signals::set_of(signal.as_raw() as u32);
    ["SigBlk:", "SigIgn:", "SigCgt:"]
        .into_iter()
        .all(|name| set(name).is_some_and(|set| set & wanted == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_that_is_blocked_ignored_or_caught_is_not_at_its_default() {
        let status = "Name:\tsh\nSigBlk:\t0001\nSigIgn:\t0004\nSigCgt:\t4000\n";
        assert!(is_at_default(Signal::INT, status));
        for signal in [Signal::HUP, Signal::QUIT, Signal::TERM] {
            assert!(!is_at_default(signal, status));
        }
        assert!(!is_at_default(Signal::INT, "Name:\tsh\n"));
    }

    #[test]
    fn only_sigtimedwait_waits_for_signals() {
        assert!(is_signal_wait("128 0x7ffd0 0x0 0x0 0x8"));
        assert!(!is_signal_wait("230 0x0 0x0"));
        assert!(!is_signal_wait("running\n"));
    }
}

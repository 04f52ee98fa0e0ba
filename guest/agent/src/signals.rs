//! Signal masks and dispositions.

use core::sync::atomic::{AtomicU64, Ordering};

use linux_raw_sys::general::SIG_SETMASK;
use rustix::io;
use syscalls::{Sysno, syscall};

use crate::error::check;

/// The kernel's `struct sigaction`: a handler, flags, a restorer and a mask.
type Action = [u64; 4];
const DEFAULT: Action = [0; 4];
const SIG_IGN: u64 = 1;

/// The kernel's signal set that holds just this one.
pub const fn set_of(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// Blocks these signals, and no others.
pub fn set_mask(signals: u64) -> io::Result<()> {
    // SAFETY: the call reads one set, and is given nowhere to write the old one.
    check(unsafe {
        syscall!(
            Sysno::rt_sigprocmask,
            SIG_SETMASK,
            &raw const signals,
            0,
            size_of::<u64>()
        )
    })
    .map(drop)
}

/// The set of signals that this process was started with ignored. Only the first call makes system
/// calls.
pub fn ignored() -> u64 {
    // SIGKILL cannot be ignored, so this is no possible answer.
    const UNKNOWN: u64 = u64::MAX;
    static IGNORED: AtomicU64 = AtomicU64::new(UNKNOWN);
    if IGNORED.load(Ordering::Relaxed) == UNKNOWN {
        let ignored = (1..=64)
            .filter(|&signal| is_ignored(signal))
            .map(set_of)
            .sum();
        IGNORED.store(ignored, Ordering::Relaxed);
    }
    IGNORED.load(Ordering::Relaxed)
}

fn is_ignored(signal: u32) -> bool {
    let mut action = DEFAULT;
    // SAFETY: the call is given no new action, and writes one old one.
    let asked = unsafe {
        syscall!(
            Sysno::rt_sigaction,
            signal,
            0,
            &raw mut action,
            size_of::<u64>()
        )
    };
    asked.is_ok() && action[0] == SIG_IGN
}

/// Leaves no signal ignored or blocked, since `execve` would pass both on. It resets handlers
/// itself.
pub fn reset() -> io::Result<()> {
    let ignored = ignored();
    let action = DEFAULT;
    for signal in (1..=64).filter(|&signal| ignored & set_of(signal) != 0) {
        // SAFETY: the call reads one action, and is given nowhere to write the old one.
        check(unsafe {
            syscall!(
                Sysno::rt_sigaction,
                signal,
                &raw const action,
                0,
                size_of::<u64>()
            )
        })?;
    }
    set_mask(0)
}

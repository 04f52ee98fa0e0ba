//! The names of signals, and how a task ended.

use std::fmt;

/// From signal 1. The real-time signals follow.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

/// It shows as its name, or as a number if it is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            number @ 1..32 => write!(f, "SIG{}", NAMES[number as usize - 1]),
            32 => f.write_str("SIGRTMIN"),
            number @ 33..=64 => write!(f, "SIGRT_{}", number - 32),
            other => other.fmt(f),
        }
    }
}

/// A status as `wait` gives it. It shows as `exited with 1`, or `killed by SIGSEGV`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitStatus(pub u32);

impl WaitStatus {
    pub fn code(self) -> Option<u8> {
        (self.0 & 0x7f == 0).then_some((self.0 >> 8) as u8)
    }

    /// The one that killed the task.
    pub fn signal(self) -> Option<Signal> {
        Some(Signal(self.0 as i32 & 0x7f)).filter(|signal| !matches!(signal.0, 0 | 0x7f))
    }

    /// Whether it died of a signal other than those of its own faults: SIGILL to SIGFPE, SIGSEGV
    /// and SIGSYS.
    pub fn is_imposed(self) -> bool {
        self.signal()
            .is_some_and(|signal| !matches!(signal.0, 4..=8 | 11 | 31))
    }
}

impl fmt::Display for WaitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code(), self.signal()) {
            (Some(code), _) => write!(f, "exited with {code}"),
            (_, Some(signal)) if self.0 & 0x80 != 0 => {
                write!(f, "killed by {signal} (core dumped)")
            }
            (_, Some(signal)) => write!(f, "killed by {signal}"),
            _ if self.0 == 0xffff => f.write_str("continued"),
            _ => write!(f, "stopped by {}", Signal(self.0 as i32 >> 8 & 0x7f)),
        }
    }
}

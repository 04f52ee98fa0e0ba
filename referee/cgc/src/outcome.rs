//! How a session's programs ended.

use std::collections::BTreeSet;
use std::fmt;

use crate::Registers;

/// What became of a session's programs and of its connection.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// How each challenge binary ended.
    pub ends: Vec<End>,
    /// How the PoV ended, if it is a program.
    pub pov: Option<End>,
    /// The names of the IDS rules that raised alerts.
    pub alerts: BTreeSet<String>,
    /// The name of the IDS rule that closed the connection.
    pub blocked: Option<String>,
}

/// How one program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(u8),
    Killed(Crash),
    TimedOut,
    /// The referee stopped it, because another binary of the set was killed or the session was
    /// over.
    Stopped,
}

/// A program's death by a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crash {
    pub signal: u8,
    pub registers: Option<Registers>,
}

impl Outcome {
    /// The binaries that were killed, each with its index in the set.
    pub fn crashes(&self) -> impl Iterator<Item = (usize, &Crash)> {
        self.ends
            .iter()
            .enumerate()
            .filter_map(|(index, end)| match end {
                End::Killed(crash) => Some((index, crash)),
                _ => None,
            })
    }

    /// One of the crashes. If any counts as a proof, it is such a one.
    pub fn crash(&self) -> Option<(usize, &Crash)> {
        self.crashes().min_by_key(|(_, crash)| !crash.is_proof())
    }

    pub fn timed_out(&self) -> bool {
        self.ends.contains(&End::TimedOut)
    }
}

impl Crash {
    /// Whether the contest counted this signal as proof of a vulnerability.
    pub fn is_proof(&self) -> bool {
        matches!(self.signal_name(), "SIGSEGV" | "SIGILL" | "SIGBUS")
    }

    /// The signal's name. A DECREE program can neither send nor catch signals, so few can reach it.
    pub fn signal_name(&self) -> &'static str {
        match self.signal {
            4 => "SIGILL",
            5 => "SIGTRAP",
            7 => "SIGBUS",
            8 => "SIGFPE",
            9 => "SIGKILL",
            11 => "SIGSEGV",
            31 => "SIGSYS",
            _ => "an unexpected signal",
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with {status}"),
            Self::Killed(crash) => crash.fmt(f),
            Self::TimedOut => f.write_str("reached the time limit"),
            Self::Stopped => f.write_str("was stopped"),
        }
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.signal_name(), self.registers) {
            (name @ "SIGKILL", _) => {
                write!(f, "died of {name}, because the guest ran out of --memory")
            }
            (name @ "SIGSYS", _) => write!(
                f,
                "died of {name}, because it tried to make a Linux system call"
            ),
            (name, Some(Registers { eip, .. })) => write!(f, "died of {name} at {eip:#010x}"),
            (name, None) => write!(f, "died of {name}"),
        }
    }
}

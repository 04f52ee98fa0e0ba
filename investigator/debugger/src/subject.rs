//! What a session follows, and which of the machine's states are its.

use std::fmt;

use reprise_introspect::{Linux, Memory};
use reprise_replayer::View;

use crate::Process;

/// A DECREE program is beneath this. Its loader is above, and counts as part of the kernel.
pub(crate) const LOADER: u64 = 1 << 32;
/// The machine's one thread.
pub(crate) const CPU: u32 = 1;

/// What a program with words of this size calls a 64-bit register.
pub(crate) fn register_name(name: &str, word: u8) -> String {
    if word == 8 {
        name.into()
    } else {
        name.replacen('r', "e", 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Every state is its.
    Machine,
    /// Its states are those in which one of its threads is about to run one of its instructions.
    Process(Process),
}

impl Subject {
    pub fn process(&self) -> Option<&Process> {
        if let Self::Process(process) = self {
            Some(process)
        } else {
            None
        }
    }

    pub(crate) fn word(&self) -> u8 {
        self.process().map_or(8, |process| process.word)
    }

    /// Its thread that the CPU is running or working for, if there is one.
    pub(crate) fn thread(&self, linux: Option<&Linux>, view: &View) -> Option<u32> {
        let Self::Process(process) = self else {
            return Some(CPU);
        };
        let memory = Memory::new(linux?, view.ram, view.disk);
        let current = memory.current().ok()?;
        let task = current
            .describe()
            .ok()
            .filter(|task| task.pid == process.pid)?;
        (current.mm().ok()??.id().ok()? == process.space).then_some(task.tid)
    }

    /// Whether such an address is one of its own, in one of its threads.
    pub(crate) fn owns(&self, user: bool, address: u64) -> bool {
        self.process()
            .is_none_or(|process| user && (address < LOADER || !process.is_decree))
    }

    /// The thread that is about to run, if this state is one of its own.
    pub(crate) fn running(&self, linux: Option<&Linux>, view: &View) -> Option<u32> {
        self.owns(view.cpu.cpl() == 3, view.cpu.rip)
            .then(|| self.thread(linux, view))?
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine => f.write_str("the machine"),
            Self::Process(Process { pid, name, .. }) => write!(f, "process {pid} ({name})"),
        }
    }
}

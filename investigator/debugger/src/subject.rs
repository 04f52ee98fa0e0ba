//! What a session follows: one process, or the whole machine.

use std::fmt;

use reprise_introspect::{Linux, Memory};
use reprise_replayer::View;
use serde::{Deserialize, Serialize};

/// A DECREE program lies beneath this address. Its loader lies above, and the debugger treats the
/// loader as part of the kernel.
pub(crate) const DECREE_LOADER_START: u64 = 1 << 32;
/// The ID of the only thread that a client sees when the subject is the machine.
pub(crate) const MACHINE_THREAD: u32 = 1;

/// Turns the name of a 64-bit register, such as `rax`, into the program's own, such as `eax`.
pub(crate) fn register_name(name: &str, word_size: u8) -> String {
    if word_size == 8 {
        name.into()
    } else {
        name.replacen('r', "e", 1)
    }
}

/// One program's run in one process. An `exec`, or a gap in the replay, begins a new one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// Its command name. The guest chose this text.
    pub name: String,
    /// The position of its first instruction.
    pub first: u64,
    /// A position after its last instruction.
    pub until: u64,
    /// The bytes in a word: 4 or 8.
    pub word_size: u8,
    /// Whether it is a contest binary.
    pub is_decree: bool,
    /// The status that `wait` gave, if the process ended in this program.
    pub status: Option<u32>,
    /// The kernel's ID for its address space.
    pub(crate) space: u64,
    /// The physical address of its top page table.
    pub(crate) page_table: u64,
    /// Whether it is what the recording was asked to run.
    pub(crate) is_command: bool,
}

/// What a session follows. The session stops only in states that belong to its subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Every state belongs to the machine.
    Machine,
    /// A state belongs to a process if one of its threads is about to run one of its instructions.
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

    pub(crate) fn word_size(&self) -> u8 {
        self.process().map_or(8, |process| process.word_size)
    }

    /// The subject's thread that the CPU is running, in user mode or in the kernel, if any.
    pub(crate) fn thread(&self, linux: Option<&Linux>, view: &View) -> Option<u32> {
        let Self::Process(process) = self else {
            return Some(MACHINE_THREAD);
        };
        let memory = Memory::new(linux?, view.ram, view.disk);
        let current = memory.current().ok()?;
        let task = current
            .describe()
            .ok()
            .filter(|task| task.pid == process.pid)?;
        (current.mm().ok()??.id().ok()? == process.space).then_some(task.tid)
    }

    /// Whether an address, used in user mode or not, is the subject's own and not the kernel's.
    pub(crate) fn owns(&self, user: bool, address: u64) -> bool {
        self.process()
            .is_none_or(|process| user && (address < DECREE_LOADER_START || !process.is_decree))
    }

    /// The thread that is about to run, if this state belongs to the subject.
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

//! `struct pid`: the numbers that a task has in the PID namespaces that can see it.

use super::{FieldAddress, Structure, TaskStruct};
use crate::{Fault, Result};

/// The kernel's `MAX_PID_NS_LEVEL`.
const DEEPEST: u32 = 32;

structure! {
    pub(super) struct Pid = "pid" {
        level: u32 = "level",
        /// One for each level, from the outermost.
        numbers: FieldAddress = "numbers",
    }
}

structure! {
    struct Number = "upid" {
        value: u32 = "nr",
    }
}

impl TaskStruct<'_> {
    /// What `getpid` returns to it, if it is in a PID namespace, as in a container. Its calls and
    /// signals carry such numbers, and not those of a [`Task`](super::Task).
    ///
    /// It is also `None` if a pack lacks the page that says. The runner reports that.
    pub fn namespace_pid(self) -> Result<Option<u32>> {
        match self.innermost_pid() {
            Err(fault) if self.memory.is_left_out(fault) => Ok(None),
            found => found,
        }
    }

    fn innermost_pid(self) -> Result<Option<u32>> {
        let linux = self.memory.linux;
        // Most tasks are told by this alone. The first release's packs may lack their `pid`.
        if linux.variable("init_nsproxy") == Ok(self.namespaces()?) {
            return Ok(None);
        }
        let pid = self.leader()?.numbers()?;
        let level = match pid.level()? {
            0 => return Ok(None),
            level @ 1..=DEEPEST => u64::from(level),
            _ => return Err(Fault::Corrupt("a process's IDs")),
        };
        let size = linux.find_once("struct upid", |linux| linux.types().size_of("upid"))?;
        let innermost = pid.numbers()?.0 + size.wrapping_mul(level);
        Number::at(self.memory, innermost).value().map(Some)
    }
}

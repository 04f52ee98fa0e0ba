//! An instruction, as one task ran it once.

use std::fmt;

use reprise_pass::{Finding, Guest, Location, Severity, SystemCall, Task, VirtAddr};
use schemars::JsonSchema;
use serde::Serialize;

/// The fields of a finding about an instruction: its symbol, and those of `T`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Located{T}")]
pub struct Located<T> {
    /// The instruction's name, such as `libc.so.6!write+0xe`, unless it belongs to no file.
    symbol: Option<String>,
    #[serde(flatten)]
    details: T,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RepeatsAtInstruction")]
pub struct Repeats {
    /// The kind of finding.
    pub of: &'static str,
    /// How many of them are not listed.
    pub count: u64,
}

/// An address of code. It shows by its name, if it has one.
#[derive(Clone, Debug)]
pub struct Code {
    pub address: VirtAddr,
    pub location: Option<Location>,
}

impl Code {
    pub fn at(address: VirtAddr, guest: &Guest) -> Self {
        Self {
            address,
            location: guest.symbolize(address),
        }
    }

    pub fn symbol(&self) -> Option<String> {
        self.location.as_ref().map(Location::to_string)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => location.fmt(f),
            None => write!(f, "{:#x}", self.address.0),
        }
    }
}

/// An instruction, with the task that ran it and the position at which it did.
#[derive(Clone, Debug)]
pub struct Site {
    pub at: u64,
    pub task: Option<Task>,
    pub code: Code,
}

impl Site {
    /// In the running task.
    pub fn new(at: u64, pc: VirtAddr, guest: &Guest) -> Self {
        Self {
            at,
            task: guest.task(),
            code: Code::at(pc, guest),
        }
    }

    /// The instruction that made a system call.
    pub fn of(call: &SystemCall) -> Self {
        let code = Code {
            address: call.pc,
            location: call.location.clone(),
        };
        Self {
            at: call.at,
            task: call.task.clone(),
            code,
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.task.as_ref().map(|task| task.pid)
    }

    /// The name of its task.
    pub fn program(&self) -> &str {
        self.task.as_ref().map_or("", |task| &task.comm)
    }

    /// A finding about it, with the fields of [`Located`].
    pub fn finding(&self, kind: &'static str, severity: Severity, message: String) -> Finding {
        Finding::new(kind, severity, self.at, message)
            .by(self.task.as_ref(), self.code.address)
            .with_details(Located {
                symbol: self.code.symbol(),
                details: (),
            })
    }
}

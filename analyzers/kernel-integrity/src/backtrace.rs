//! The task and the call stack that a finding is about.

use std::fmt;

use reprise_pass::{Finding, Guest, Location, NoDetails, Severity, Task, VirtAddr};
use schemars::JsonSchema;
use serde::Serialize;

/// The message shows this many callers, and the finding's `stack` this many frames.
const CALLERS_SHOWN: usize = 3;
const FRAMES_SHOWN: usize = 64;

/// The fields of a finding with a call stack, and those of `T`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WithStack{T}")]
pub struct WithStack<T> {
    /// The instruction, and then the open calls, innermost first. It is empty for a device.
    stack: Vec<StackFrame>,
    /// How many further frames are left out.
    more_frames: usize,
    /// The instruction's name, if it has one. A device has no such field.
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<Option<String>>,
    #[serde(flatten)]
    details: T,
}

/// The same for a kind of finding that has a stack only at times.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes fields that are added apart")]
#[schemars(rename = "MaybeWithStack{T}")]
pub struct MaybeWithStack<T> {
    #[serde(flatten)]
    stack: Option<WithStack<NoDetails>>,
    #[serde(flatten)]
    details: T,
}

#[derive(Serialize, JsonSchema)]
struct StackFrame {
    /// The instruction's address, or a call's return address.
    pc: u64,
    /// Its name, if it has one.
    symbol: Option<String>,
}

#[derive(Clone)]
pub struct Frame {
    pub pc: VirtAddr,
    pub location: Option<Location>,
}

/// A task at one position, with the calls that it has open in the kernel.
#[derive(Clone)]
pub struct Backtrace {
    pub at: u64,
    pub task: Option<Task>,
    /// The instruction, and then the open calls. It is empty for a device.
    pub stack: Vec<Frame>,
    /// How many outer frames are left out of `stack`.
    more_frames: usize,
}

impl Frame {
    /// The call of a function that never returns, such as `panic`, may be its caller's last
    /// instruction.
    fn of_caller(pc: VirtAddr, guest: &Guest) -> Self {
        let location = match guest.symbolize(pc) {
            Some(Location {
                file, offset: 0, ..
            }) if file == "vmlinux" => {
                let call = guest.symbolize(VirtAddr(pc.0.wrapping_sub(1)));
                call.map(|call| Location {
                    offset: call.offset + 1,
                    ..call
                })
            }
            location => location,
        };
        Self { pc, location }
    }

    fn symbol(&self) -> Option<String> {
        self.location.as_ref().map(Location::to_string)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => location.fmt(f),
            None => self.pc.fmt(f),
        }
    }
}

impl Backtrace {
    /// The running task, with these frames.
    pub fn new(at: u64, guest: &Guest, mut frames: impl Iterator<Item = VirtAddr>) -> Self {
        let mut stack = Vec::from_iter(frames.next().map(|pc| Frame {
            pc,
            location: guest.symbolize(pc),
        }));
        stack.extend(
            frames
                .by_ref()
                .take(FRAMES_SHOWN - 1)
                .map(|pc| Frame::of_caller(pc, guest)),
        );
        Self {
            at,
            task: guest.task(),
            stack,
            more_frames: frames.count(),
        }
    }

    pub fn pc(&self) -> Option<VirtAddr> {
        self.stack.first().map(|frame| frame.pc)
    }

    /// The instruction's symbol, or else its address.
    pub fn instruction_name(&self) -> String {
        self.stack
            .first()
            .map_or_else(|| "a device".into(), Frame::to_string)
    }

    /// A finding with this stack. The first few callers are added to its message.
    pub fn finding(&self, kind: &'static str, severity: Severity, mut message: String) -> Finding {
        let callers = Vec::from_iter(
            self.stack
                .iter()
                .skip(1)
                .take(CALLERS_SHOWN)
                .map(Frame::to_string),
        );
        if !callers.is_empty() {
            message += &format!(" (called from {})", callers.join(", "));
        }
        let frames = self.stack.iter().map(|frame| StackFrame {
            pc: frame.pc.0,
            symbol: frame.symbol(),
        });
        let finding = Finding::new(kind, severity, self.at, message).with_details(WithStack {
            stack: frames.collect(),
            more_frames: self.more_frames,
            symbol: self.stack.first().map(Frame::symbol),
            details: (),
        });
        match self.stack.first() {
            Some(frame) => finding.by(self.task.as_ref(), frame.pc),
            None => finding.of(self.task.as_ref()),
        }
    }
}

//! One instant of the run, as the checks see it.

use std::iter;
use std::ops::Range;

use reprise_pass::{Event, Fault, Guest, Location, Memory, Task, VirtAddr};

use crate::policy::Policy;
use crate::stack::Calls;
use crate::violation::Violation;

/// The kernel's own paths are short, and a longer search could find one that was merely interrupted.
const MAX_PATH: usize = 10;
const MAX_FRAMES: usize = 64;

/// Who did something, and from where.
#[derive(Clone)]
pub struct Culprit {
    pub at: u64,
    pub task: Option<Task>,
    /// The instruction, and then the open calls. It is empty for a device.
    pub stack: Vec<(VirtAddr, Option<Location>)>,
}

pub struct Scene<'a> {
    pub guest: &'a Guest<'a>,
    pub memory: &'a Memory<'a>,
    pub calls: &'a mut Calls,
    pub policy: &'a Policy,
    at: u64,
    /// The instruction at work, unless it is a device.
    pub pc: Option<VirtAddr>,
    pub found: Vec<(Violation, Culprit)>,
    pub warnings: Vec<String>,
    /// What could not be vetted, and why.
    pub faults: Vec<(&'static str, Fault)>,
    /// Set by a check whose subscriptions have changed.
    pub resubscribe: bool,
}

impl<'a> Scene<'a> {
    pub fn new(guest: &'a Guest, memory: &'a Memory, calls: &'a mut Calls, policy: &'a Policy) -> Self {
        let (at, pc) = (guest.at, Some(VirtAddr(guest.cpu.rip)));
        Self {
            guest,
            memory,
            calls,
            policy,
            at,
            pc,
            found: Vec::new(),
            warnings: Vec::new(),
            faults: Vec::new(),
            resubscribe: false,
        }
    }

    /// Some events come after the instruction that they tell of.
    pub fn of(self, event: &Event) -> Self {
        match *event {
            Event::StrayReturn(step, _) | Event::SystemRegisters(step, _) | Event::Access(Some(step), _) => {
                Self { at: self.at - step.count, pc: Some(step.pc()), ..self }
            }
            Event::Access(None, _) => Self { pc: None, ..self },
            _ => self,
        }
    }

    /// Between two of the kernel's symbols.
    pub fn section(&self, start: &'static str, end: &'static str) -> Result<Range<VirtAddr>, Fault> {
        Ok(self.memory.linux().variable(start)?..self.memory.linux().variable(end)?)
    }

    /// The text of the kernel's image, which holds the shim too.
    pub fn text(&self) -> Result<Range<VirtAddr>, Fault> {
        self.section("_stext", "_etext")
    }

    pub fn frames(&self) -> impl Iterator<Item = VirtAddr> {
        self.pc.into_iter().flat_map(|pc| iter::once(pc).chain(self.calls.stack(self.memory, self.guest)))
    }

    /// Whether one of these functions is at work, through nothing but the kernel's own text.
    pub fn is_within(&self, functions: &[&str]) -> Result<bool, Fault> {
        let text = self.text()?;
        let own = self.frames().take(MAX_PATH).take_while(|frame| text.contains(frame));
        Ok(own
            .filter_map(|frame| self.memory.linux().owner(frame))
            .any(|(name, _)| functions.contains(&name)))
    }

    /// An address with its symbol, if it has one.
    pub fn name(&self, address: VirtAddr) -> String {
        self.guest.symbolize(address).map_or_else(|| address.to_string(), |location| location.to_string())
    }

    pub fn culprit(&self) -> Culprit {
        let stack =
            self.frames().take(MAX_FRAMES).map(|frame| (frame, self.guest.symbolize(frame))).collect();
        Culprit { at: self.at, task: self.guest.task(), stack }
    }

    pub fn accuse(&mut self, violation: Violation) {
        self.found.push((violation, self.culprit()));
    }
}

//! What the checks are given for one event: the machine to read, and lists for what they find.

use std::iter;
use std::ops::Range;

use reprise_pass::bits::gpr::RSP;
use reprise_pass::stack::KernelStacks;
use reprise_pass::{Event, Fault, Guest, Memory, VirtAddr};

use crate::backtrace::Backtrace;
use crate::policy::Policy;
use crate::violation::Violation;
use crate::watched::Watched;

/// How many frames are searched for a function that excuses an access. The kernel's own paths are
/// short, and a longer search could find a function that was merely interrupted.
const LONGEST_PATH: usize = 10;

pub struct Context<'a> {
    pub guest: &'a Guest<'a>,
    pub memory: &'a Memory<'a>,
    pub stacks: &'a mut KernelStacks,
    pub policy: &'a Policy,
    pub watched: &'a mut Watched,
    at: u64,
    /// The instruction that caused the event. A store by a device has none.
    pub pc: Option<VirtAddr>,
    pub violations: Vec<(Violation, Backtrace)>,
    /// Forbidden functions that the kernel lacks.
    pub missing_functions: Vec<&'a str>,
    /// What could not be vetted, and why.
    pub faults: Vec<(&'static str, Fault)>,
    /// Set by a check whose subscriptions have changed.
    pub resubscribe: bool,
}

impl<'a> Context<'a> {
    pub fn new(
        guest: &'a Guest,
        memory: &'a Memory,
        stacks: &'a mut KernelStacks,
        policy: &'a Policy,
        watched: &'a mut Watched,
    ) -> Self {
        let at = guest.at;
        let pc = Some(VirtAddr(guest.cpu.rip));
        Self {
            guest,
            memory,
            stacks,
            policy,
            watched,
            at,
            pc,
            violations: Vec::new(),
            missing_functions: Vec::new(),
            faults: Vec::new(),
            resubscribe: false,
        }
    }

    /// Sets the position and the instruction to those of the event. Some events are shown only
    /// after their instruction has run.
    pub fn of(self, event: &Event) -> Self {
        match *event {
            Event::StrayReturn(step, _)
            | Event::SystemRegisters(step, _)
            | Event::Access(Some(step), _) => Self {
                at: self.at - step.count,
                pc: Some(step.pc()),
                ..self
            },
            Event::Access(None, _) => Self { pc: None, ..self },
            _ => self,
        }
    }

    /// The addresses between two of the kernel's symbols.
    pub fn section(
        &self,
        start: &'static str,
        end: &'static str,
    ) -> Result<Range<VirtAddr>, Fault> {
        Ok(self.memory.linux().variable(start)?..self.memory.linux().variable(end)?)
    }

    /// The text of the kernel's image, which holds the shim too.
    pub fn text(&self) -> Result<Range<VirtAddr>, Fault> {
        self.section("_stext", "_etext")
    }

    /// The instruction, and then the return address of each open call.
    pub fn frames(&self) -> impl Iterator<Item = VirtAddr> {
        self.pc
            .into_iter()
            .flat_map(|pc| self.frames_from(pc, VirtAddr(self.guest.cpu.gpr[RSP])))
    }

    fn frames_from(&self, pc: VirtAddr, stack_pointer: VirtAddr) -> impl Iterator<Item = VirtAddr> {
        iter::once(pc).chain(
            self.stacks
                .return_addresses(self.memory, self.guest, stack_pointer),
        )
    }

    /// Whether one of these functions is on the stack, with nothing but the kernel's own text
    /// between it and the instruction.
    pub fn is_called_through(&self, functions: &[&str]) -> Result<bool, Fault> {
        let text = self.text()?;
        let own = self
            .frames()
            .take(LONGEST_PATH)
            .take_while(|frame| text.contains(frame));
        Ok(own
            .filter_map(|frame| self.memory.linux().owner(frame))
            .any(|(name, _)| functions.contains(&name)))
    }

    /// An address with its symbol, if it has one.
    pub fn name(&self, address: VirtAddr) -> String {
        self.guest
            .symbolize(address)
            .map_or_else(|| address.to_string(), |location| location.to_string())
    }

    pub fn backtrace(&self) -> Backtrace {
        Backtrace::new(self.at, self.guest, self.frames())
    }

    /// The code that an exception stopped, given the `pt_regs` that the kernel saved for it.
    pub fn backtrace_of_exception(&self, registers: VirtAddr) -> Result<Backtrace, Fault> {
        let saved = self.memory.saved_registers(registers)?;
        Ok(Backtrace::new(
            self.at,
            self.guest,
            self.frames_from(VirtAddr(saved.rip), VirtAddr(saved.gpr[RSP])),
        ))
    }

    /// Notes a violation by the running instruction. The policy may yet allow it.
    pub fn report(&mut self, violation: Violation) {
        self.violations.push((violation, self.backtrace()));
    }
}

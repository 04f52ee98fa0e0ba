//! The reference interpreter: one function for each instruction, and no tricks.
//!
//! Faults are precise because every handler does whatever can fault before it changes a register
//! or a flag. A store checks all of its pages before it writes a byte.

mod debug;
pub(crate) mod decode;
pub(crate) mod integer;
mod memory;
pub(crate) mod operands;
mod simd;
mod string;
mod system;
mod x87;

use std::sync::LazyLock;

use iced_x86::{Code, Instruction};
use reprise_pc::cpu::{Bus, Hook, Stop};
use reprise_pc::profile::Profile;
use reprise_pc::{PhysAddr, Ram};

pub(crate) use self::debug::needs_care;
use crate::core::Core;
use crate::trap::{Outcome, Trap};

/// One instruction in progress, with all that it may touch.
pub(crate) struct Step<'a> {
    pub core: &'a mut Core,
    pub ram: &'a mut Ram,
    pub bus: &'a mut dyn Bus,
    pub profile: &'a Profile,
    pub insn: Instruction,
    /// The instruction's bytes, followed by whatever comes after it.
    pub bytes: [u8; 16],
    /// Where execution goes on. RIP names the instruction itself until it completes.
    pub next_rip: u64,
    /// How many iterations a REP instruction may retire in one go: at least one.
    pub allowance: u64,
    /// Why the CPU must stop once the instruction completes.
    pub stop: Option<Stop>,
    /// What an observer might want to know of the instruction.
    pub hook: Option<Hook>,
    /// Hardware recorded this run, so what the model forbids may have happened all the same.
    pub on_hardware: bool,
    /// In a dry run, each store's address and the bytes that it replaced.
    pub journal: Option<&'a mut Vec<(PhysAddr, Vec<u8>)>>,
}

type Handler = fn(&mut Step) -> Outcome;

static HANDLERS: LazyLock<Vec<Option<Handler>>> = LazyLock::new(|| {
    let families = [integer::handler, string::handler, system::handler, simd::handler, x87::handler];
    Code::values().map(|code| families.iter().find_map(|family| family(code))).collect()
});

/// Whether the CPU model has this instruction.
pub(crate) fn implements(code: Code) -> bool {
    HANDLERS[code as usize].is_some()
}

impl<'a> Step<'a> {
    #[inline]
    pub fn new(core: &'a mut Core, ram: &'a mut Ram, bus: &'a mut dyn Bus, profile: &'a Profile) -> Self {
        let (insn, bytes) = Default::default();
        let (stop, hook, journal) = (None, None, None);
        Self {
            core,
            ram,
            bus,
            profile,
            insn,
            bytes,
            next_rip: 0,
            allowance: 1,
            stop,
            hook,
            on_hardware: false,
            journal,
        }
    }

    /// Fetches and runs the instruction at RIP.
    #[inline]
    pub fn execute(&mut self) -> Outcome {
        if needs_care(self.core) { self.execute_with_care() } else { self.execute_plainly() }
    }

    fn execute_plainly(&mut self) -> Outcome {
        self.core.shadow = false;
        self.fetch()?;
        HANDLERS[self.insn.code() as usize].ok_or(Trap::OutsideModel)?(self)?;
        self.core.state.rip = self.next_rip;
        self.core.retired += 1;
        Ok(())
    }
}

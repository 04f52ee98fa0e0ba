//! The reference interpreter: one function for each instruction, and no tricks.
//!
//! Faults are precise because every handler does whatever can fault before it changes a register
//! or a flag. A store checks all of its pages before it writes a byte.

mod debug;
pub(crate) mod decode;
mod decoded;
pub(crate) mod integer;
mod memory;
pub(crate) mod operands;
mod report;
mod simd;
mod string;
mod system;
pub(crate) mod x87;

use std::sync::LazyLock;

use iced_x86::{Code, Instruction};
use reprise_pc::cpu::{Bus, Stop};
use reprise_pc::model::Cpuid;
use reprise_pc::profile::Profile;
use reprise_pc::{PhysAddr, Ram};

pub(crate) use self::debug::needs_debug_checks;
use self::decoded::Decoded;
pub(crate) use self::simd::demands_alignment;
pub(crate) use self::x87::is_transcendental;

use crate::core::Core;
use crate::hooks::trail::Span;
use crate::hooks::{Access, Hook, Selection, StrayReturn};
use crate::trap::{Outcome, Trap};
use crate::vex;

/// What outlives one instruction, besides the state.
pub(crate) struct Interpreter {
    pub profile: Profile,
    pub cpuid: Cpuid,
    /// Those of the step in progress, while [`Core::logging`] is set.
    pub accesses: Vec<Access>,
    /// Likewise, while [`Core::notes_spans`] is set.
    pub spans: Vec<Span>,
    decoded: Decoded,
}

impl Interpreter {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            cpuid: Cpuid::default(),
            accesses: Vec::new(),
            spans: Vec::new(),
            decoded: Decoded::default(),
        }
    }

    #[inline]
    pub fn begin<'a>(
        &'a mut self,
        core: &'a mut Core,
        ram: &'a mut Ram,
        bus: &'a mut dyn Bus,
    ) -> Step<'a> {
        Step {
            core,
            ram,
            bus,
            profile: &self.profile,
            cpuid: &self.cpuid,
            decoded: &mut self.decoded,
            accesses: &mut self.accesses,
            spans: &mut self.spans,
            insn: Instruction::default(),
            bytes: [0; 16],
            next_rip: 0,
            allowance: 1,
            stop: None,
            hook: None,
            stray_return: None,
            selection: Selection::ALL,
            on_hardware: false,
            journal: None,
        }
    }
}

/// One instruction in progress, with all that it may touch.
pub(crate) struct Step<'a> {
    pub core: &'a mut Core,
    pub ram: &'a mut Ram,
    pub bus: &'a mut dyn Bus,
    pub profile: &'a Profile,
    cpuid: &'a Cpuid,
    decoded: &'a mut Decoded,
    accesses: &'a mut Vec<Access>,
    spans: &'a mut Vec<Span>,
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
    pub stray_return: Option<StrayReturn>,
    pub selection: Selection,
    /// Hardware recorded this run, so what the model forbids may have happened all the same.
    pub on_hardware: bool,
    /// In a dry run, each store's address and the bytes that it replaced.
    pub journal: Option<&'a mut Vec<(PhysAddr, Vec<u8>)>>,
}

/// Carries out one kind of instruction.
type Handler = fn(&mut Step) -> Outcome;

static HANDLERS: LazyLock<Vec<Option<Handler>>> = LazyLock::new(|| {
    let families = [
        integer::handler,
        string::handler,
        system::handler,
        simd::handler,
        x87::handler,
    ];
    Code::values()
        .map(|code| families.iter().find_map(|family| family(code)))
        .collect()
});

/// Stands for an instruction that no model has, though silicon may.
fn outside_model(step: &mut Step) -> Outcome {
    match vex::is_vex(&step.insn) && !step.core.state.has_avx() {
        true => Err(Trap::InvalidOpcode),
        false => Err(Trap::OutsideModel),
    }
}

/// Whether the CPU model has this instruction.
pub(crate) fn implements(code: Code) -> bool {
    HANDLERS[code as usize].is_some()
}

impl Step<'_> {
    /// Fetches and runs the instruction at RIP.
    #[inline]
    pub fn execute(&mut self) -> Outcome {
        if needs_debug_checks(self.core) {
            self.execute_with_debug_checks()
        } else {
            self.execute_unchecked()
        }
    }

    fn execute_unchecked(&mut self) -> Outcome {
        self.core.shadow = false;
        self.fetch()?;
        let handler = HANDLERS[self.insn.code() as usize].unwrap_or(outside_model);
        handler(self).map_err(|trap| self.as_profiled(trap))?;
        self.core.state.rip = self.next_rip;
        self.core.retired += 1;
        Ok(())
    }
}

/// All ones in the low `size` bytes.
const fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

//! The processor, as the rest of the machine sees it.

pub mod bits;

pub mod paging;
mod state;
pub mod xsave;

use std::sync::Arc;

pub use reprise_schema::Word;
pub use state::{CpuState, Fpu, Segment, Table};

use crate::model::Cpuid;
use crate::{PhysAddr, Ram, VirtAddr};

/// The narrowest of the hosts that we run on.
pub const PHYSICAL_ADDRESS_BITS: u32 = 39;

/// The two vendors differ in ways that no CPUID bit hides, such as 32-bit SYSCALL and SYSENTER.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    strum::Display,
    strum::EnumString,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[default]
    Intel,
    Amd,
}

/// A failure of the engine itself, never of the guest.
pub type CpuError = Box<dyn std::error::Error + Send + Sync>;

/// Something that runs guest code: KVM or the emulator.
///
/// Between calls the CPU is at an instruction boundary, or between two iterations of a REP.
pub trait Cpu {
    fn run(&mut self, ram: &mut Ram, bus: &mut dyn Bus, until: &Until) -> Result<Stop, CpuError>;

    /// Says what CPUID is to answer. It comes before the first run.
    fn set_cpuid(&mut self, cpuid: &Cpuid) -> Result<(), CpuError>;

    fn registers(&mut self) -> Result<Registers, CpuError>;

    fn set_registers(&mut self, registers: &Registers) -> Result<(), CpuError>;

    fn state(&mut self) -> Result<CpuState, CpuError>;

    fn set_state(&mut self, state: &CpuState) -> Result<(), CpuError>;

    /// Whether IF is set, with no interrupt shadow and no exception on its way.
    fn interruptible(&self) -> bool;

    /// Whether the registers and memory are the whole state, with no event half delivered.
    fn settled(&mut self) -> Result<bool, CpuError>;

    /// Delivers an external interrupt before the next instruction.
    fn interrupt(&mut self, vector: u8) -> Result<(), CpuError>;

    /// Reports to `ram` every page that the guest has written behind its back.
    fn report_writes(&mut self, ram: &mut Ram) -> Result<(), CpuError>;

    /// Instructions retired, if this CPU can count them. Each REP iteration and each delivered
    /// interrupt or exception counts one, and a faulting instruction none.
    fn retired(&self) -> Option<u64>;

    /// How many of those were iterations of a REP that were done in bulk, at far less cost each.
    fn repeated(&self) -> u64 {
        0
    }

    /// Whether this run has used an instruction whose result is the host's own, whatever the
    /// profile.
    fn ran_transcendental(&self) -> bool {
        false
    }

    /// For a CPU that cannot count: a way for another thread to end `run` with [`Stop::Paused`].
    /// It belongs to the calling thread. A kick that comes just before `run` may be lost.
    fn kicker(&self) -> Option<Arc<dyn Fn() + Send + Sync>> {
        None
    }
}

/// The part of the state that is cheap to read on every engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub gpr: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
}

/// The devices, as the CPU sees them. No access faults, and none is wider than eight bytes.
pub trait Bus {
    fn read(&mut self, ram: &mut Ram, from: Target, data: &mut [u8]);
    fn write(&mut self, ram: &mut Ram, to: Target, data: &[u8]);
}

/// What a device access is addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Port(u16),
    Memory(PhysAddr),
    Msr(u32),
}

/// A bus with nothing on it, for running code that must have no effect.
pub struct NoDevices;

impl Bus for NoDevices {
    fn read(&mut self, _: &mut Ram, _: Target, data: &mut [u8]) {
        data.fill(0xff);
    }

    fn write(&mut self, _: &mut Ram, _: Target, _: &[u8]) {}
}

/// Reasons to stop beyond those that always hold. Only the emulator honours all of them.
#[derive(Clone, Debug, Default)]
pub struct Until {
    /// Pause when this many instructions have retired.
    pub retired: Option<u64>,
    /// Stop as soon as an interrupt can be taken.
    pub interruptible: bool,
    pub probe: Option<Arc<Probe>>,
}

/// A quick test for the point that a landmark describes. The CPU stops wherever it passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub rip: VirtAddr,
    pub gpr: [u64; 16],
    /// At most [`Probe::MAX_WORDS`] words that must hold these values.
    pub words: Vec<(Word, u64)>,
}

impl Probe {
    pub const MAX_WORDS: usize = 16;

    #[inline]
    pub fn passes(&self, state: &CpuState, ram: &Ram) -> bool {
        state.rip == self.rip.0
            && state.gpr == self.gpr
            && self
                .words
                .iter()
                .all(|&(word, value)| state.word(word, ram) == Some(value))
    }
}

/// Why [`Cpu::run`] returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// An instruction that used the [`Bus`] has completed: a synchronous point on every engine.
    /// REP instructions are the exception, since KVM cannot tell when they end; they only pause.
    Device,
    /// HLT has completed, which is a synchronous point too.
    Halt,
    /// A count was reached or a kick came.
    Paused,
    Interruptible,
    Probe,

    TripleFault,
    /// The next instruction, named here, did something on the recording CPU that no log holds.
    Unrecordable(String),
}

//! The machine's two neighbours: the world that feeds it, and whoever watches.

use std::sync::Arc;

use reprise_schema::Source;

use crate::abi::Stream;
use crate::cpu::{CpuError, CpuState, Hook, Hooks, Stop, Until};
use crate::{Machine, Ram};

/// All that a run depends on besides its snapshot. The recorder takes it from the host and logs it;
/// the replayer takes it from the log.
pub trait Inputs {
    type Error: From<CpuError>;

    /// Called whenever the CPU has stopped: acts on the machine, and says how far to run next.
    fn plan(&mut self, machine: &mut Machine, stop: &Stop) -> Result<Plan, Self::Error>;

    fn answer(&mut self, question: Question) -> Result<Vec<u8>, Self::Error>;

    /// Takes the guest's output, which has no bearing on the run.
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), Self::Error>;
}

pub enum Plan {
    Run(Until),
    Finish,
}

/// What a device asks of the world.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Entropy,
    WallClock,
    /// A message for the agent with at most `room` bytes of standard input, or nothing.
    Message {
        room: usize,
    },
}

impl Question {
    pub fn source(self) -> Source {
        match self {
            Self::Entropy => Source::Entropy,
            Self::WallClock => Source::WallClock,
            Self::Message { .. } => Source::Message,
        }
    }
}

/// Watches a run, and cannot change it. Only the emulator reports hooks.
pub trait Observer {
    /// Asked before each stretch of the run, so the answer may change. Return the same `Arc` while
    /// it does not: that is how the emulator knows.
    fn hooks(&self) -> Option<Arc<Hooks>>;

    fn observe(&mut self, hook: Hook, retired: u64, cpu: &CpuState, ram: &Ram);

    /// The run is over, however it ended.
    fn finish(&mut self, _retired: u64, _cpu: &CpuState, _ram: &Ram) {}
}

/// Nobody watches.
impl Observer for () {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        None
    }

    fn observe(&mut self, _: Hook, _: u64, _: &CpuState, _: &Ram) {}
}

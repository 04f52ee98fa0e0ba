//! The machine's two neighbours: the world that feeds it, and whoever watches.

use std::sync::Arc;

use reprise_schema::Source;

use crate::abi::Stream;
use crate::cpu::{Access, CpuError, CpuState, Executed, Hook, Hooks, Stop, Trail, Until};
use crate::{Absent, Machine, Ram, Volume};

/// All that a run depends on besides its snapshot. The recorder takes it from the host and logs it;
/// the replayer takes it from the log.
pub trait Inputs {
    type Error: From<CpuError>;

    /// Called whenever the CPU has stopped: acts on the machine, and says how far to run next.
    fn plan(&mut self, machine: &mut Machine, stop: &Stop) -> Result<Plan, Self::Error>;

    fn answer(&mut self, question: Question) -> Result<Vec<u8>, Self::Error>;

    /// Takes the guest's output, which has no bearing on the run.
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), Self::Error>;

    /// Takes an Ethernet frame that the guest has sent.
    fn transmit(&mut self, _packet: &[u8]) {}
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

/// The machine as an observer sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// Instructions retired.
    pub at: u64,
    pub cpu: &'a CpuState,
    pub ram: &'a Ram,
    pub disk: &'a Volume,
    /// What the guest's clock read as the run began.
    pub epoch: u64,
}

/// An Ethernet frame that passed through the guest's card.
#[derive(Debug)]
pub struct Packet {
    pub incoming: bool,
    /// By the guest's clock, in nanoseconds since the run began.
    pub time: u64,
    pub bytes: Vec<u8>,
}

/// Watches a run, and cannot change it. Only the emulator reports hooks.
pub trait Observer {
    /// Asked before each stretch of the run, so the answer may change. Return the same `Arc` while
    /// it does not: that is how the emulator knows.
    fn hooks(&self) -> Option<Arc<Hooks>> {
        None
    }

    /// An unbroken stretch of the run begins: at the start of a trace, or after a gap in its
    /// replay.
    fn start(&mut self, _view: &View) {}

    fn observe(&mut self, _hook: Hook, _view: &View) {}

    fn executed(&mut self, _executed: &Executed, _view: &View) {}

    fn walked(&mut self, _trail: &Trail, _view: &View) {}

    /// A device has stored into watched bytes.
    fn transferred(&mut self, _store: &Access, _view: &View) {}

    /// A view costs a look at the CPU, so packets are shown only to one who says yes.
    fn wants_packets(&self) -> bool {
        false
    }

    fn packet(&mut self, _packet: &Packet, _view: &View) {}

    /// The observer has just asked for a page that the pack lacks, and was refused.
    fn absent(&mut self, _page: Absent, _at: u64) {}

    /// The stretch is over, however it ended.
    fn finish(&mut self, _view: &View) {}
}

/// Nobody watches.
impl Observer for () {}

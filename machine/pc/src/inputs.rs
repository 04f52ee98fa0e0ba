//! The world outside the machine, as its devices see it.

use std::net::SocketAddr;
use std::ops::Range;

use crate::PhysAddr;
use reprise_schema::Source;

use crate::abi::Stream;
use crate::cpu::CpuError;

/// All that a run depends on besides its snapshot. The recorder takes it from the host and logs it;
/// the replayer takes it from the log.
pub trait Inputs {
    type Error: From<CpuError>;

    /// Gives a device the bytes that it asks for.
    fn answer(&mut self, question: Question) -> Result<Vec<u8>, Self::Error>;

    /// Takes the guest's output, which has no bearing on the run.
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), Self::Error>;

    /// Takes an Ethernet frame that the guest has sent through one of its cards.
    fn transmit(&mut self, _card: u8, _packet: &[u8]) {}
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

/// Ethernet frames for one of the guest's cards, which count from 0.
#[derive(Clone, Copy, Default)]
pub struct Arrivals<'a> {
    pub card: u8,
    pub packets: &'a [Vec<u8>],
    /// These only label the packets for observers.
    pub peers: &'a [Option<SocketAddr>],
}

/// An Ethernet frame that passed through one of the guest's cards.
#[derive(Debug)]
pub struct Packet {
    pub incoming: bool,
    /// By the guest's clock, in nanoseconds since the run began.
    pub time: u64,
    pub bytes: Vec<u8>,
    /// The client that an incoming frame came from, if the frame shows another.
    pub peer: Option<SocketAddr>,
    /// Where those bytes are in RAM, in order.
    pub buffers: Vec<Range<PhysAddr>>,
}

/// A read or a write that the guest's disk has carried out.
#[derive(Debug)]
pub struct DiskTransfer {
    pub is_write: bool,
    /// In bytes from the first disk's start. Each further disk follows the one before it.
    pub offset: u64,
    /// Where the data is in RAM, in order.
    pub buffers: Vec<Range<PhysAddr>>,
}

//! Saying where a replay went wrong, what differs, and why that may be.

use std::fmt;

use reprise_pc::cpu::bits::gpr;
use reprise_pc::{PhysAddr, Ram, VirtAddr, differing_frame};
use reprise_schema::{Ending, Fingerprint, Mark, Source};

/// A point at which the replay differs from the log.
#[derive(Debug)]
pub struct Divergence {
    /// Instructions retired when the registers last agreed with the log.
    pub last_verified: u64,
    /// And when a digest of the whole state last did.
    pub last_proven: u64,
    /// And when the difference showed.
    pub at: u64,
    pub rip: VirtAddr,
    pub user_mode: bool,
    /// The time of the last event that replayed, in nanoseconds since the run began.
    pub time: u64,
    /// The number of the event that failed, from 0.
    pub event: u64,
    pub differences: Vec<Difference>,
    pub cause: Cause,
}

/// The keyframe at which a replay went on after a divergence.
#[derive(Clone, Copy, Debug)]
pub struct Resumption {
    /// KVM does not count instructions, so in its traces the gap counts none.
    pub at: u64,
    pub time: u64,
}

/// One way in which the replay differs from the log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Difference {
    #[error("{name} is {replayed:#x}, and was {recorded:#x} when recorded")]
    Register {
        name: &'static str,
        recorded: u64,
        replayed: u64,
    },
    #[error("the general registers or the count of clock reads differ")]
    Registers,
    #[error(
        "the guest has read the clock {replayed} times, and had {recorded} times when recorded"
    )]
    Ticks { recorded: u64, replayed: u64 },
    #[error("the x87 or SSE registers differ")]
    Float,
    #[error("the segment or control registers differ")]
    System,
    #[error("the guest's output differs")]
    Output,
    #[error("memory differs in one page, at physical address {0}")]
    Page(PhysAddr),
    #[error("memory differs in several pages")]
    Memory,
    #[error("the interrupt is {replayed:?}, and was {recorded:?} when recorded")]
    Interrupt {
        recorded: Option<u8>,
        replayed: Option<u8>,
    },
    #[error("the guest cannot take the interrupt that it took here when recorded")]
    Uninterruptible,
    #[error("the guest asks for {0}, and did not when recorded")]
    Question(Source),
    #[error("the guest triggered the shim's alarm, and did not when recorded")]
    Alarm,
    #[error("the guest waits for an interrupt, but kept running when recorded")]
    Halted,
    #[error("{0}, which did not happen here when recorded")]
    Ended(Ending),
    #[error("the guest ran past the next logged event without matching it")]
    Passed,
    #[error(
        "the guest has not reached the next logged event after far more instructions than it \
         could have run"
    )]
    NotFound,
    #[error("the log's next landmark names a word that this machine does not have")]
    NoWitness,
    #[error("the closest match to the landmark was at instruction {0}, where:")]
    Closest(u64),
    #[error("the guest runs `{0}`, whose result KVM cannot record")]
    Unrecordable(String),
}

/// The likely reason for a divergence. It displays as advice to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error(
        "an instruction that cannot be recorded on KVM; what followed is unvetted. Record with \
         --engine emu, which has no such gap"
    )]
    Unrecordable,
    #[error(
        "the guest used x87 transcendentals (FSIN, FYL2X and such), which this CPU computes \
         differently from the recording one; replay on the same model of CPU"
    )]
    Transcendentals,
    #[error(
        "the trace was altered, or the recording CPU did something that its profile does not \
         describe; `reprise doctor` tests a host, and --engine emu depends on no hardware"
    )]
    Hardware,
    #[error(
        "the trace was altered after it was recorded, since the emu engine is deterministic; get \
         it again from its source"
    )]
    Altered,
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            at,
            rip,
            event,
            last_verified,
            last_proven,
            ..
        } = self;
        let mode = if self.user_mode { "user" } else { "kernel" };
        writeln!(
            f,
            "the replay diverged at instruction {at} (event {event}, {mode} address {rip})"
        )?;
        for difference in &self.differences {
            writeln!(f, "  - {difference}")?;
        }
        writeln!(
            f,
            "  last verified: registers at instruction {last_verified}, all memory at {last_proven}"
        )?;
        write!(f, "  likely cause: {}", self.cause)
    }
}

fn register(name: &'static str, recorded: u64, replayed: u64) -> Option<Difference> {
    (recorded != replayed).then_some(Difference::Register {
        name,
        recorded,
        replayed,
    })
}

/// Flags outside `flags` are not compared.
pub(crate) fn between_marks(recorded: Mark, replayed: Mark, flags: u32) -> Vec<Difference> {
    let differences = [
        register("rip", recorded.rip, replayed.rip),
        register(
            "rflags",
            (recorded.flags & flags).into(),
            (replayed.flags & flags).into(),
        ),
        (recorded.registers != replayed.registers).then_some(Difference::Registers),
    ];
    differences.into_iter().flatten().collect()
}

pub(crate) fn between_cpus(recorded: &Fingerprint, replayed: &Fingerprint) -> Vec<Difference> {
    let registers =
        (0..16).map(|n| register(gpr::NAMES[n], recorded.registers[n], replayed.registers[n]));
    let rest = [
        (recorded.float != replayed.float).then_some(Difference::Float),
        (recorded.system != replayed.system).then_some(Difference::System),
    ];
    registers.chain(rest).flatten().collect()
}

pub(crate) fn between_memories(
    recorded: &Fingerprint,
    replayed: &Fingerprint,
    ram: &Ram,
) -> Vec<Difference> {
    let page =
        || differing_frame(ram, recorded.memory, replayed.memory).map(|frame| frame.address());
    let differences = [
        (recorded.ticks != replayed.ticks).then_some(Difference::Ticks {
            recorded: recorded.ticks,
            replayed: replayed.ticks,
        }),
        (recorded.memory != replayed.memory)
            .then(|| page().map_or(Difference::Memory, Difference::Page)),
        (recorded.output != replayed.output).then_some(Difference::Output),
    ];
    differences.into_iter().flatten().collect()
}

//! Tracing bytes backwards, to where they began.
//!
//! All the bytes that are wanted go back through time together. Where one may have been written, a
//! short window is run step by step and read in reverse, and the byte gives way to those that
//! it was made from. The long runs between such places are skimmed at full speed.

mod effects;
mod graph;
mod place;
mod registers;
mod skim;
mod tracer;
mod window;

pub use effects::{Effect, Transition, disassemble};
pub use graph::Flow;
pub(crate) use place::float_number;
pub use place::{Byte, How, Place, Touch};
use reprise_base::limit;
use reprise_pc::VirtAddr;
use reprise_replayer::{SeekError, Stretch};

limit!(
    static TRACED_BYTES = "traced-bytes",
    4096,
    "bytes that are traced backwards at once",
    "their origin is not traced",
);

/// Limits on the work of one backward trace. Trails that would need more end as
/// [`How::Unfollowed`].
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// How many operations other than copies are followed, one behind the other.
    pub depth: u32,
    pub hops: usize,
    /// How many instructions are run step by step.
    pub steps: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            depth: 64,
            hops: 200_000,
            steps: 20_000_000,
        }
    }
}

/// A point in the run, and what the CPU did there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// Instructions retired before it. Each iteration of a REP has its own count.
    pub at: u64,
    pub pc: VirtAddr,
    pub user: bool,
    pub cr3: u64,
    /// Empty where the CPU had no part: for a device's store, and for where tracing stopped.
    pub instruction: String,
}

/// A byte as a step wrote it. A trail may also end with a byte as it was read, or as it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub step: Step,
    pub byte: Byte,
    pub how: How,
}

/// Gives a [`Stretch`] its `trace`.
pub trait TraceBack {
    /// Finds where the bytes came from that `places` hold when `at` instructions have retired, and
    /// leaves the stretch anywhere. `boundary` sees each load and store on a trail, and may end the
    /// trail there.
    fn trace(
        &mut self,
        at: u64,
        places: &[Place],
        budget: Budget,
        boundary: impl FnMut(&Step, Touch, &Byte) -> bool,
    ) -> Result<Flow, SeekError>;
}

impl TraceBack for Stretch<'_> {
    fn trace(
        &mut self,
        at: u64,
        places: &[Place],
        budget: Budget,
        mut boundary: impl FnMut(&Step, Touch, &Byte) -> bool,
    ) -> Result<Flow, SeekError> {
        TRACED_BYTES.check(places.len())?;
        self.seek(at)?;
        let bytes = self.show(&mut (), |_, view| {
            let byte = |&place| {
                let value = match place {
                    Place::Memory(address) => view.ram.get(address).ok(),
                    _ => place.held(&view.cpu.registers(), &view.cpu.fpu),
                };
                let missing = || SeekError::Request(format!("the machine has no {place} to trace"));
                Ok(Byte {
                    place,
                    address: None,
                    value: value.ok_or_else(missing)?,
                })
            };
            places
                .iter()
                .map(byte)
                .collect::<Result<Vec<_>, SeekError>>()
        })??;
        tracer::trace(self, at, &bytes, budget, &mut boundary)
    }
}

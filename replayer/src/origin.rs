//! The places from which a trace can be replayed: its start, and then each keyframe.

use reprise_pc::Checkpoint;
use reprise_schema::{Entries, Entry, Tally, Trace};
use reprise_store::Store;

use crate::ReplayError;

/// Real memory seldom packs better than this, and a trace that is made to fill a disk packs far
/// better.
const EXPANSION: u64 = 16;

/// The bytes of pages that a trace may have us keep in one temporary file.
pub(crate) fn temp_budget(trace: &Trace, store: &Store) -> u64 {
    store
        .temp_budget
        .max(trace.size().saturating_mul(EXPANSION))
}

/// A state that a stretch can start from, and the rest of the trace after it.
pub(crate) struct Origin<'a> {
    pub trace: &'a Trace,
    pub checkpoint: Checkpoint,
    /// What follows the checkpoint, and the events before that.
    pub entries: Entries<'a>,
    pub tally: Tally,
    /// Where to count from, if the recorder could not say.
    pub retired: u64,
}

impl<'a> Origin<'a> {
    /// `None` if the trace is cut off before there is anything to start from.
    pub fn first(trace: &'a Trace, store: &Store) -> Result<Option<Self>, ReplayError> {
        let checkpoint = Checkpoint::new(temp_budget(trace, store));
        let mut origin = Self {
            trace,
            checkpoint,
            entries: trace.entries(),
            tally: Tally::default(),
            retired: 0,
        };
        let opens_with_keyframe = trace.header.pack.is_some() || trace.header.previous.is_some();
        Ok((!opens_with_keyframe || origin.pass_keyframe()?).then_some(origin))
    }

    /// What [`Origin::again`] takes.
    pub fn name(&self) -> (u64, u64) {
        (self.tally.events, self.retired)
    }

    /// Finds an origin again by its [name](Self::name).
    pub fn again(
        trace: &'a Trace,
        store: &Store,
        (events, retired): (u64, u64),
    ) -> Result<Option<Self>, ReplayError> {
        match Self::first(trace, store)? {
            Some(first) if first.tally.events < events => first.after(events - 1, retired),
            first => Ok(first),
        }
    }

    /// Moves to the first keyframe after this many events, if there is one.
    pub fn after(mut self, events: u64, retired: u64) -> Result<Option<Self>, ReplayError> {
        self.retired = retired;
        while self.pass_keyframe()? {
            if self.tally.events > events {
                return Ok(Some(self));
            }
        }
        Ok(None)
    }

    /// Reads past the next keyframe. Returns false if there is no other whole one.
    fn pass_keyframe(&mut self) -> Result<bool, ReplayError> {
        let mut missing = None;
        while missing != Some(0) {
            match self.entries.next().transpose()? {
                Some(Entry::Event(event)) => self.tally.add(&event),
                Some(Entry::Keyframe(keyframe)) => {
                    self.checkpoint
                        .add_keyframe(&self.trace.header, &keyframe)?;
                    self.tally.nanoseconds = keyframe.time;
                    missing = Some(keyframe.pages);
                }
                Some(Entry::Pages(pages)) => {
                    self.checkpoint.add_pages(&pages)?;
                    missing = missing.map(|missing| missing - pages.numbers.len() as u64);
                }
                Some(Entry::Kernel(_) | Entry::Seal(_)) => {}
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

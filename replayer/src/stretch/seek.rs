//! Going to any instruction of a stretch: back to a checkpoint, and forward from there.

use std::ops::Range;

use reprise_base::Exceeded;
use reprise_pc::Frame;
use reprise_pc::cpu::{Cpu, CpuError};

use crate::{At, Checkpoint, Goal, Observer, ReplayError, Stretch};

/// A seek leaves checkpoints ever more often as it nears its goal, down to this distance, since the
/// next one is likely to go a little way back.
const NEAR: u64 = 1 << 14;

/// Why a position could not be reached.
#[derive(Debug, thiserror::Error)]
pub enum SeekError {
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error(
        "instruction {at} is before the replay's start or in a gap; the replay can continue from \
         {start}"
    )]
    Before { at: u64, start: u64 },
    #[error("instruction {at} is beyond the replay, which stops at {end}")]
    Beyond { at: u64, end: u64 },
    #[error("the trace has no state to start from")]
    NoStart,
    #[error("{0}")]
    Request(String),
}

impl From<Exceeded> for SeekError {
    fn from(exceeded: Exceeded) -> Self {
        Self::Request(exceeded.to_string())
    }
}

impl From<CpuError> for SeekError {
    fn from(error: CpuError) -> Self {
        Self::Replay(error.into())
    }
}

impl<'a> Stretch<'a> {
    /// Leaves a checkpoint here, where the CPU must be settled. No seek goes back beyond the first.
    pub fn remember(&mut self) -> Result<(), ReplayError> {
        Ok(self.checkpoints.add(&mut self.machine, &self.log)?)
    }

    /// The earliest position that it can seek to.
    pub fn start(&self) -> u64 {
        self.checkpoints.first().unwrap_or(self.position())
    }

    /// Whether the checkpoints around `window` show that none of these frames is written in it.
    pub fn is_untouched(&self, window: &Range<u64>, frames: impl Iterator<Item = Frame>) -> bool {
        self.checkpoints.untouched(window, frames)
    }

    /// Saves the state here, even between two events that have the same count.
    pub fn checkpoint(&mut self) -> Result<Checkpoint, ReplayError> {
        Ok(self.checkpoints.pin(&mut self.machine, &self.log)?)
    }

    /// Goes to a state that [`checkpoint`](Self::checkpoint) saved.
    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<(), ReplayError> {
        self.checkpoints
            .restore(&mut self.machine, &mut self.log, checkpoint.clone())
    }

    /// Goes to the state in which a replay first has this count: before any interrupt or packet
    /// that comes there.
    pub fn seek(&mut self, at: u64) -> Result<(), SeekError> {
        self.reach(at, false)
    }

    /// Seeks to the start of `window`, and runs to its end under `observer`. All code counts as not
    /// yet run, for the hook on first runs.
    pub fn replay(
        &mut self,
        window: Range<u64>,
        observer: &mut dyn Observer,
    ) -> Result<(), SeekError> {
        self.reach(window.start, true)?;
        self.show(observer, |observer, view| observer.start(view))?;
        self.advance(window.end, observer)?;
        Ok(self.show(observer, |observer, view| observer.finish(view))?)
    }

    /// Seeks to `at`. If the index proves wrong, it is discarded and the seek starts again.
    fn reach(&mut self, at: u64, must_restore: bool) -> Result<(), SeekError> {
        tracing::trace!(from = self.position(), to = at, "seeking");
        self.checkpoints.pace.seeks = true;
        match self.try_to_reach(at, must_restore) {
            Err(SeekError::Replay(ReplayError::Index)) => self.discard_index(),
            outcome => return outcome,
        }
        self.try_to_reach(at, true)
    }

    fn try_to_reach(&mut self, at: u64, must_restore: bool) -> Result<(), SeekError> {
        if let Some(end) = self.end.filter(|&end| at > end) {
            return Err(SeekError::Beyond { at, end });
        }
        let (nearest, checkpoint) = self.checkpoints.nearest(at).ok_or(SeekError::Before {
            at,
            start: self.start(),
        })?;
        if must_restore || !(nearest..=at).contains(&self.position()) || self.log.over {
            self.restore(&checkpoint)?;
        }
        self.approach(at)
    }

    fn approach(&mut self, at: u64) -> Result<(), SeekError> {
        while at - self.position() > NEAR {
            let left = at - self.position();
            let due = self.position() + (left - left / 4);
            // Only a hostile guest stays unsettled for more than an instruction, and it just gets
            // none.
            for stop in due..due + 4 {
                self.advance(stop, &mut ()).map_err(|error| match error {
                    SeekError::Beyond { end, .. } => SeekError::Beyond { at, end },
                    other => other,
                })?;
                if self.machine.cpu.settled()? && !self.log.over {
                    self.remember()?;
                    break;
                }
            }
        }
        self.advance(at, &mut ())
    }

    fn advance(&mut self, at: u64, observer: &mut dyn Observer) -> Result<(), SeekError> {
        if self.position() < at && !self.log.over {
            self.run(Goal::At(At::Count(at)), &mut |_, _| Ok(()), observer)?;
        }
        let end = self.position();
        if end < at {
            Err(SeekError::Beyond { at, end })
        } else {
            Ok(())
        }
    }
}

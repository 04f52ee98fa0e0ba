//! Going to any instruction of a stretch: back to a checkpoint, and forward from there.

use std::ops::Range;

use reprise_pc::Observer;
use reprise_pc::cpu::CpuError;

use crate::{At, Checkpoint, Goal, ReplayError, Stretch};

/// A seek leaves a checkpoint this often, and ever more often as it nears its goal, since the next
/// one is likely to go a little way back.
pub(crate) const INTERVAL: u64 = 1 << 25;
const NEAR: u64 = 1 << 14;

#[derive(Debug, thiserror::Error)]
pub enum SeekError {
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error("instruction {at} is before the replay's start or in a gap; it can go on from {start}")]
    Before { at: u64, start: u64 },
    #[error("instruction {at} is beyond the replay, which stops at {end}")]
    Beyond { at: u64, end: u64 },
    #[error("the trace has no state to start from")]
    NoStart,
    #[error("{0}")]
    Request(String),
}

impl From<CpuError> for SeekError {
    fn from(error: CpuError) -> Self {
        Self::Replay(error.into())
    }
}

impl<'a> Stretch<'a> {
    /// Leaves a checkpoint here, where the CPU must be settled. No seek goes back beyond the first.
    pub fn remember(&mut self) -> Result<(), ReplayError> {
        let checkpoint = self.checkpoint()?;
        self.checkpoints.insert(self.position(), checkpoint);
        Ok(())
    }

    /// The earliest position that it can seek to.
    pub fn start(&self) -> u64 {
        self.checkpoints.first().unwrap_or(self.position())
    }

    /// The state here, even between two events that have the same count.
    pub fn checkpoint(&mut self) -> Result<Checkpoint<'a>, ReplayError> {
        Ok(self.checkpoints.save(&mut self.machine, &self.log)?)
    }

    pub fn restore(&mut self, checkpoint: &Checkpoint<'a>) -> Result<(), ReplayError> {
        self.log = self.checkpoints.restore(&mut self.machine, checkpoint)?;
        Ok(())
    }

    /// Goes to the state in which a replay first has this count: before any interrupt or packet that comes there.
    pub fn seek(&mut self, at: u64) -> Result<(), SeekError> {
        let nearest = self.checkpoint_before(at)?;
        if !(nearest..=at).contains(&self.position()) || self.log.over {
            self.log = self.checkpoints.go_to(&mut self.machine, nearest)?;
        }
        self.approach(at)
    }

    /// Shows a window of the run to an observer, to whom all of its code is new.
    pub fn replay(&mut self, window: Range<u64>, observer: &mut dyn Observer) -> Result<(), SeekError> {
        let nearest = self.checkpoint_before(window.start)?;
        self.log = self.checkpoints.go_to(&mut self.machine, nearest)?;
        self.approach(window.start)?;
        self.machine.show(observer, |observer, view| observer.start(view))?;
        self.advance(window.end, observer)?;
        Ok(self.machine.show(observer, |observer, view| observer.finish(view))?)
    }

    fn checkpoint_before(&self, at: u64) -> Result<u64, SeekError> {
        match self.end {
            Some(end) if at > end => Err(SeekError::Beyond { at, end }),
            _ => self.checkpoints.nearest(at).ok_or(SeekError::Before { at, start: self.start() }),
        }
    }

    fn approach(&mut self, at: u64) -> Result<(), SeekError> {
        while at - self.position() > NEAR {
            let left = at - self.position();
            let due = self.position() + INTERVAL.min(left - left / 4);
            // Only a hostile guest stays unsettled for more than an instruction, and it just gets none.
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
        if end < at { Err(SeekError::Beyond { at, end }) } else { Ok(()) }
    }
}

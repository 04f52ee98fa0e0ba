//! Taking a replay to any instruction, forwards or backwards, and reading the guest there.

use reprise_pass::{Guest, Linux};
use reprise_replayer::{At, ReplayError, SeekError};

use crate::error::Result;
use crate::handle::Reprise;
use crate::trace::Trace;

/// A replay that stays where it is put. It uses and extends the trace's index.
pub struct Timeline<'a> {
    replay: reprise_replayer::Timeline<'a>,
    /// There is none if the guest's kernel is not understood.
    linux: Option<Linux>,
}

impl Reprise<'_> {
    /// Shows `read` the guest at one point of a trace.
    pub fn seek<T>(&self, trace: &Trace, at: At, read: impl FnOnce(&Guest) -> T) -> Result<T> {
        self.with_timeline(trace, |mut timeline| {
            timeline.seek(at)?;
            timeline.read(read)
        })?
    }

    /// Gives `work` a timeline at the trace's start, for any number of seeks.
    pub fn with_timeline<T>(&self, trace: &Trace, work: impl FnOnce(Timeline) -> T) -> Result<T> {
        let linux = self.kernels.linux(trace, &self.store).ok();
        let mut replayer = self.replayer();
        let replay = replayer.timeline(trace)?;
        Ok(work(Timeline { replay, linux }))
    }
}

impl Timeline<'_> {
    /// The count of instructions that have retired.
    pub fn position(&mut self) -> Result<u64> {
        Ok(self.replay.stretch()?.position())
    }

    /// If the replay never comes to `at`, this fails and the timeline stays where it was.
    pub fn seek(&mut self, at: At) -> Result<()> {
        let from = self.position()?;
        tracing::debug!(from, to = ?at, "seeking");
        let replay = &mut self.replay;
        let result = replay
            .count_of(at)
            .and_then(|count| replay.seek(count).map(drop));
        if !matches!(result, Ok(()) | Err(SeekError::Replay(_))) {
            replay.seek(from)?;
        }
        Ok(result?)
    }

    /// Goes as far as the trace replays.
    pub fn seek_to_end(&mut self) -> Result<()> {
        self.replay.seek_to_end()?;
        Ok(())
    }

    /// Shows `read` the guest's registers, memory and tasks as they are here.
    pub fn read<T>(&mut self, read: impl FnOnce(&Guest) -> T) -> Result<T> {
        let linux = self.linux.as_ref();
        let machine = &mut self.replay.stretch()?;
        let result = machine.show(&mut (), |_, view| read(&Guest::new(view, linux)));
        Ok(result.map_err(ReplayError::from)?)
    }
}

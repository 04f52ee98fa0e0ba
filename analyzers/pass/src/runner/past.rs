//! A stretch that is over, for a pass to look back on.

use std::ops::{Range, RangeInclusive};

use reprise_flow::backward::{Budget, Byte, Flow, Place, Step, Touch, TraceBack};
use reprise_pc::Absent;
use reprise_replayer::{Observer, SeekError, Stretch};
use reprise_schema::{Ending, Trace};

use super::Runner;
use crate::{Findings, Guest, Linux, Pass};

/// The first look back replays the stretch up to that point again. Later ones start from
/// checkpoints.
pub struct Past<'p, 'a> {
    pub(super) stretch: &'p mut Stretch<'a>,
    pub(super) linux: Option<&'p Linux>,
    pub(super) end: u64,
    pub(super) ending: Option<Ending>,
    pub(super) last: bool,
    pub(super) missed: Missed,
}

/// The first page that was asked for and that the pack lacks.
#[derive(Default)]
pub(super) struct Missed(pub Option<(Absent, u64)>);

impl Observer for Missed {
    fn absent(&mut self, page: Absent, at: u64) {
        self.0.get_or_insert((page, at));
    }
}

impl<'a> Past<'_, 'a> {
    /// The trace that was replayed.
    pub fn trace_file(&self) -> &'a Trace {
        self.stretch.trace_file
    }

    /// The positions that can be visited. None is across a gap.
    pub fn span(&self) -> RangeInclusive<u64> {
        self.stretch.start()..=self.end
    }

    /// How the run ended, if the stretch came to its end.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// Whether no stretch follows.
    pub fn is_last(&self) -> bool {
        self.last
    }

    /// Shows the machine as it was when this many instructions had retired.
    pub fn at<T>(&mut self, at: u64, look: impl FnOnce(&Guest) -> T) -> Result<T, SeekError> {
        self.stretch.seek(self.within(at)?)?;
        let linux = self.linux;
        Ok(self
            .stretch
            .show(&mut self.missed, |_, view| look(&Guest::new(view, linux)))?)
    }

    /// Shows a window of the run to another pass. It should not ask for stray returns, since the
    /// ledger is not rewound.
    pub fn replay(
        &mut self,
        window: Range<u64>,
        pass: &mut dyn Pass,
        findings: &mut Findings,
    ) -> Result<(), SeekError> {
        self.within(window.end)?;
        self.stretch
            .replay(window, &mut Runner::borrowing(pass, self.linux, findings))
    }

    /// As [`TraceBack::trace`].
    pub fn trace(
        &mut self,
        at: u64,
        places: &[Place],
        budget: Budget,
        boundary: impl FnMut(&Step, Touch, &Byte) -> bool,
    ) -> Result<Flow, SeekError> {
        self.stretch
            .trace(self.within(at)?, places, budget, boundary)
    }

    fn within(&self, at: u64) -> Result<u64, SeekError> {
        if at > self.end {
            Err(SeekError::Beyond { at, end: self.end })
        } else {
            Ok(at)
        }
    }
}

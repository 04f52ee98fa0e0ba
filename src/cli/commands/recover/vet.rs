//! Checking a recovery against the model, while it is being recorded and before clients are let in.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reprise_recorder::{ExecClient, Progress};
use reprise_recovery::Evidence;
use reprise_schema::Kind;

use super::show::list;
use crate::analyze::AnalyzeOptions;
use crate::handle::Reprise;
use crate::replay::describe_replay;
use crate::trace::Trace;

/// How many of the recorder's reports, a second apart, a busy guest has to come to rest.
const SETTLING_REPORTS: usize = 10;
/// A guest is at rest while it runs for less than one part in so many of the time.
const REST: u64 = 4;
const POLL: Duration = Duration::from_millis(100);
const ENDED: &str = "the run ended before it was vetted";

/// How far the recording has come, as its recorder reports about once a second.
pub struct Report {
    time: u64,
    awake: u64,
    events: u64,
}

impl Report {
    pub fn of(progress: &Progress) -> Self {
        Self {
            time: progress.extent.time,
            awake: progress.extent.awake,
            events: progress.tally.events,
        }
    }
}

/// A recording that another thread is making.
pub struct Growing<'a> {
    pub path: &'a Path,
    pub reports: Receiver<Report>,
    pub has_ended: &'a AtomicBool,
}

impl Growing<'_> {
    /// Fails unless all that the guest has done so far follows the model that `options` have.
    pub fn vet(&self, reprise: &Reprise, options: &AnalyzeOptions) -> Result<()> {
        let events = self.await_rest()?;
        let trace = self.await_moment_after(events)?;
        let mut evidence = Evidence::default();
        let analysis = reprise.analyze(&trace, options, |_, finding| evidence.add(finding));
        if evidence.deviation.is_some() {
            let deviations = evidence.grouped_deviations();
            bail!(list(
                "the service deviated from its model again",
                &deviations
            ));
        }
        self.check_running()?;
        let report = analysis?.report;
        let mut gaps = Vec::from_iter(evidence.gaps.into_iter().map(|(_, why)| why));
        // That the trace stops short of the run's end is no gap: the run goes on.
        if report.divergences().next().is_some() {
            gaps.push(describe_replay(&report));
        }
        ensure!(
            gaps.is_empty(),
            list("the new recording could not be vetted in full", &gaps)
        );
        Ok(())
    }

    fn check_running(&self) -> Result<()> {
        ensure!(!self.has_ended.load(Ordering::Relaxed), ENDED);
        Ok(())
    }

    /// Work for a request may go on after its reply. Returns how many events are logged by then.
    fn await_rest(&self) -> Result<u64> {
        self.reports.try_iter().for_each(drop);
        let mut last = self.reports.recv().ok().context(ENDED)?;
        for _ in 0..SETTLING_REPORTS {
            let next = self.reports.recv().ok().context(ENDED)?;
            let is_at_rest = next.awake.saturating_sub(last.awake) * REST < next.time - last.time;
            last = next;
            if is_at_rest {
                break;
            }
        }
        Ok(last.events)
    }

    /// A trace replays only as far as its last moment, and the recorder writes events in batches.
    fn await_moment_after(&self, events: u64) -> Result<Trace> {
        // An idle guest may have no moment for long, but waking its agent makes one.
        drop(ExecClient::connect(self.path).context(ENDED)?);
        loop {
            std::thread::sleep(POLL);
            self.check_running()?;
            let trace = Trace::open(self.path)?;
            let mut has_moment = false;
            for event in trace.events().skip(events as usize) {
                has_moment |= matches!(event?.kind, Kind::Moment(_));
            }
            if has_moment {
                return Ok(trace);
            }
        }
    }
}

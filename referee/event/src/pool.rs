//! Threads that replay traces, each within its budget.

use std::env;
use std::sync::Arc;

use reprise_pass::{Analyzer, Finding, Kernels, NoDetails, REPLAY, Severity, finding_kinds};
use reprise_replayer::{Backend, Progress, ReplayError, Report};
use reprise_schema::{ImageId, Trace};
use reprise_store::Store;

use crate::answer::Spool;
use crate::budget::Meter;
use crate::job::check_images;
use crate::{
    Answer, Backlog, Coverage, EventError, Gauge, Halt, LiveRecording, Outcome, Result, Task,
};

finding_kinds!("replay": "over-budget" => NoDetails);

/// The bytes of findings that one replay may keep.
const MAX_FINDINGS: u64 = 1 << 30;

/// What the threads that vet have in common. Each gets a [`Vetter`] from it.
pub struct VetterPool {
    pub store: Store,
    pub halt: Halt,
    kernels: Kernels,
    backend: Backend,
}

/// Replays one trace after another. Code translated for one serves the next.
pub struct Vetter<'a> {
    analyzer: Analyzer<'a>,
    meter: &'a Meter,
    gauge: &'a Arc<Gauge>,
    pool: &'a VetterPool,
}

/// Why a replay has no report.
#[derive(Debug, thiserror::Error)]
pub enum VetError {
    #[error("the replay exceeded its budget of {what}, {}", loss(*has_ended))]
    OverBudget {
        at: u64,
        what: String,
        /// Whether the whole run had been replayed, and the passes were looking back on it.
        has_ended: bool,
    },
    #[error(transparent)]
    Unreadable(ReplayError),
    #[error("the replay was interrupted")]
    Halted,
    /// The host failed, which says nothing about the trace.
    #[error("{0}")]
    Host(String),
}

fn loss(has_ended: bool) -> &'static str {
    if has_ended {
        "but only after the end of the trace, so only some explanations or final checks are \
         missing"
    } else {
        "so the rest is unvetted"
    }
}

impl VetError {
    fn host(cause: impl ToString) -> Self {
        let folder = format!("the temporary directory {}", env::temp_dir().display());
        Self::Host(
            cause
                .to_string()
                .replace("the temporary directory", &folder),
        )
    }
}

impl VetterPool {
    pub fn new(store: Store, backend: Backend) -> Self {
        Self {
            store,
            halt: Halt::default(),
            kernels: Kernels::default(),
            backend,
        }
    }

    /// Lends a vetter to `work`, on this thread.
    pub fn with_vetter<T>(&self, work: impl FnOnce(&mut Vetter) -> T) -> T {
        self.with_vetter_for(&self.store, &|_| {}, work)
    }

    /// Like [`with_vetter`](Self::with_vetter), and keeps the recording told of how far its replay
    /// has come.
    pub fn with_live_vetter<T>(
        &self,
        recording: &LiveRecording,
        work: impl FnOnce(&mut Vetter) -> T,
    ) -> T {
        // An index goes by its trace's hash, and this one has none yet.
        let mut store = self.store.clone();
        store.index_budget = 0;
        self.with_vetter_for(&store, &|progress| recording.has_reached(progress), work)
    }

    fn with_vetter_for<T>(
        &self,
        store: &Store,
        watch: &dyn Fn(Progress),
        work: impl FnOnce(&mut Vetter) -> T,
    ) -> T {
        let meter = Meter::default();
        let gauge = Arc::<Gauge>::default();
        let gives_up = |progress| {
            gauge.note(progress);
            watch(progress);
            meter.note(progress);
            meter.spent().is_some() || self.halt.is_called()
        };
        let analyzer = Analyzer::new(store, &self.kernels, self.backend).giving_up(&gives_up);
        work(&mut Vetter {
            analyzer,
            meter: &meter,
            gauge: &gauge,
            pool: self,
        })
    }

    /// Does the jobs of a backlog on so many threads. It returns when the backlog is closed and
    /// empty.
    pub fn work<T: Send, E: Send + From<EventError>>(
        &self,
        threads: usize,
        backlog: &Backlog<T>,
        work: impl Fn(&mut Vetter, T) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let take_jobs = |vetter: &mut Vetter| {
            self.halt.on_error(
                std::iter::from_fn(|| backlog.take()).try_for_each(|job| work(vetter, job)),
            )
        };
        let pool = self.halt.on_error(pool).map_err(EventError::from)?;
        pool.broadcast(|_| self.with_vetter(take_jobs))
            .into_iter()
            .collect()
    }
}

impl Vetter<'_> {
    /// Replays a trace under the task's passes, and gives `sink` each finding. Running out of
    /// budget is a finding too.
    pub fn vet(
        &mut self,
        trace: &Trace,
        task: &Task,
        sink: &mut dyn FnMut(&'static str, Finding),
    ) -> Result<Report, VetError> {
        let meter = self.meter;
        let halt = &self.pool.halt;
        meter.start(task.budget);
        self.analyzer.options = task.options.clone();
        let replayed = self
            .analyzer
            .analyze(trace, &task.passes, &mut |analyzer, finding| {
                // After that, all else that passes say comes of their having been cut short.
                let is_cut_short = meter.spent().is_some();
                if !halt.is_called() && (!is_cut_short || finding.is_alert_of(analyzer)) {
                    sink(analyzer, finding);
                }
            });
        match meter.spent() {
            _ if halt.is_called() => Err(VetError::Halted),
            Some((at, what)) => {
                let end = replayed.ok().map(|report| report.instructions);
                let at = end.unwrap_or(at);
                let shortfall = VetError::OverBudget {
                    at,
                    what,
                    has_ended: end.is_some(),
                };
                sink(
                    REPLAY,
                    Finding::new("over-budget", Severity::Alert, at, shortfall.to_string()),
                );
                Err(shortfall)
            }
            None => replayed.map_err(VetError::Unreadable),
        }
    }

    /// What will say how far the next replay has come.
    pub fn gauge(&self) -> Arc<Gauge> {
        self.gauge.reset();
        Arc::clone(self.gauge)
    }

    /// `show` has each finding as it is made.
    pub(crate) fn answer_live(
        &mut self,
        recording: &LiveRecording,
        task: &Task,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<Answer, VetError> {
        match check_images(&recording.trace, &self.pool.store) {
            Ok(()) => self.replay(&recording.trace, task, show),
            Err(why) => Ok(Outcome::unreadable(why).into()),
        }
    }

    /// Answers for a trace whose images the store should have. It fails only after a halt, or by a
    /// fault of the host.
    pub fn replay(
        &mut self,
        trace: &Trace,
        task: &Task,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<Answer, VetError> {
        let meter = self.meter;
        let store = &self.pool.store;
        for id in trace.header.images() {
            store.open(id).map_err(VetError::host)?;
        }
        let mut spool = Spool::new();
        let mut host = Ok(());
        let replayed = self.vet(trace, task, &mut |analyzer, finding| {
            if host.is_ok() {
                host = check_finding(&finding, trace, store);
            }
            if host.is_err() {
                return;
            }
            show(analyzer, &finding);
            spool.add(analyzer, finding);
            if spool.bytes > MAX_FINDINGS {
                meter.spend("1 GiB of findings".into());
            }
        });
        host?;
        let outcome = match replayed {
            Ok(report) => Outcome::of(&report),
            Err(why @ VetError::OverBudget { at, .. }) => {
                Outcome::short(Coverage::OverBudget, why, at)
            }
            Err(VetError::Unreadable(error)) => {
                check_error(&error, trace, store)?;
                Outcome::unreadable(error)
            }
            Err(why @ (VetError::Halted | VetError::Host(_))) => return Err(why),
        };
        spool
            .finish(outcome)
            .map_err(|cause| VetError::host(EventError::Spool(cause)))
    }
}

/// Fails if the host caused this error, and the trace did not.
fn check_error(error: &ReplayError, trace: &Trace, store: &Store) -> Result<(), VetError> {
    use ReplayError::*;
    match error {
        Store(_) | Output(_) | Emulator(_) | Spool(_) | Index | Interrupted => {
            Err(VetError::host(error))
        }
        Trace(_) | Profile(_) | Model(_) => check_host(&error.to_string(), &[], store),
        Start(_) | Machine(_) => check_host(&error.to_string(), &trace.header.images(), store),
    }
}

/// Fails if this finding says that a pass could not do its work, and the host is the cause.
fn check_finding(finding: &Finding, trace: &Trace, store: &Store) -> Result<(), VetError> {
    let images = match &*finding.kind {
        "pass-failed" => trace.header.images(),
        "unknown-kernel" if trace.header.pack.is_none() => vec![trace.header.kernel.hash],
        _ => return Ok(()),
    };
    check_host(&finding.message, &images, store)
}

/// The host caused a failure if a system call failed, or if one of these images is missing or
/// damaged.
fn check_host(failure: &str, images: &[ImageId], store: &Store) -> Result<(), VetError> {
    images
        .iter()
        .try_for_each(|&id| store.verify(id))
        .map_err(VetError::host)?;
    // The failure of a pass arrives only as text. This is how `io::Error` shows an errno.
    if failure.contains("(os error ") {
        Err(VetError::host(failure))
    } else {
        Ok(())
    }
}

//! Replaying a trace under passes, and reporting all that keeps it from being vetted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use reprise_introspect::{Kernel, Linux};
use reprise_linux::KernelNotes;
use reprise_replayer::{
    Backend, Cause, Observer, Progress, ReplayError, Replayer, Report, Verdict,
};
use reprise_schema::{ImageId, Trace};
use reprise_store::Store;

use crate::details::DivergenceDetails;
use crate::finding::{REPLAY, Sink};
use crate::runner::Runner;
use crate::{Finding, Findings, Options, Pass, PassInfo, Severity, decree};

/// An event's traces share a kernel or two. Hostile packs could each bring their own.
const KERNELS_CACHED: usize = 8;

/// The kernels studied so far, which threads may share.
#[derive(Default)]
pub struct Kernels(Mutex<HashMap<ImageId, Arc<Kernel>>>);

/// The bytes of the [`KernelNotes`] for a trace, or why there are none.
pub fn kernel_notes(trace: &Trace, store: &Store) -> Result<Vec<u8>, String> {
    match trace.header.pack {
        Some(_) => trace
            .kernel_notes()
            .map_err(text)?
            .ok_or("the pack has no information about its kernel".into()),
        None => KernelNotes::stored(store, trace.header.kernel.hash).map_err(text),
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl Kernels {
    /// What is known of a trace's kernel, or why nothing is.
    pub fn linux(&self, trace: &Trace, store: &Store) -> Result<Linux, String> {
        // A pack's notes go by their own hash, since it may lie about whose they are.
        let packed = trace
            .header
            .pack
            .map(|_| kernel_notes(trace, store))
            .transpose()?;
        let id = packed
            .as_deref()
            .map_or(trace.header.kernel.hash, ImageId::of);
        let mut known = self
            .0
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        if !known.contains_key(&id) {
            let bytes = packed.map_or_else(|| kernel_notes(trace, store), Ok)?;
            if known.len() == KERNELS_CACHED {
                known.clear();
            }
            known.insert(
                id,
                Kernel::new(KernelNotes::from_bytes(&bytes).map_err(text)?),
            );
        }
        let linux = Linux::new(Arc::clone(&known[&id]), trace.header.kernel_slide).map_err(text)?;
        Ok(linux
            .hosting(decree::hosted_abi(&trace.header))
            .recorded(trace.header.started, trace.header.reachable))
    }
}

/// Replays traces under passes, one trace at a time.
pub struct Analyzer<'a> {
    kernels: &'a Kernels,
    replayer: Replayer<'a>,
    pub options: Options,
}

impl<'a> Analyzer<'a> {
    pub fn new(store: &'a Store, kernels: &'a Kernels, backend: Backend) -> Self {
        Self {
            kernels,
            replayer: Replayer::new(store, backend),
            options: Options::default(),
        }
    }

    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Makes it build each trace's index too, for a caller that will go on to seek in the trace.
    pub fn indexing(mut self) -> Self {
        self.replayer.indexes_reviews = true;
        self
    }

    /// As [`Replayer::gives_up`].
    pub fn giving_up(mut self, when: &'a dyn Fn(Progress) -> bool) -> Self {
        self.replayer.gives_up = when;
        self
    }

    /// Gives `replay` an observer that runs the passes, and lets it replay the trace in its own
    /// way.
    pub fn watch<T>(
        &mut self,
        trace: &Trace,
        passes: &[PassInfo],
        sink: Sink,
        replay: impl FnOnce(&mut Replayer, &mut dyn Observer) -> T,
    ) -> T {
        self.with_runner(trace, passes, sink, |replayer, runner| {
            replay(replayer, runner)
        })
    }

    /// Shows a whole trace to a pass that the caller keeps, for what it has gathered. Its findings
    /// are dropped.
    pub fn show(
        &mut self,
        trace: &Trace,
        linux: &Linux,
        pass: &mut dyn Pass,
    ) -> Result<Report, ReplayError> {
        let findings = &mut Findings {
            analyzer: REPLAY,
            sink: &mut |_, _| {},
            resubscribe: false,
        };
        self.replayer
            .review(trace, &mut Runner::borrowing(pass, Some(linux), findings))
    }

    pub fn linux(&self, trace: &Trace) -> Result<Linux, String> {
        self.kernels.linux(trace, self.replayer.store)
    }

    fn with_runner<T>(
        &mut self,
        trace: &Trace,
        passes: &[PassInfo],
        sink: Sink,
        replay: impl FnOnce(&mut Replayer, &mut Runner) -> T,
    ) -> T {
        let linux = self.linux(trace).inspect_err(|why| {
            let message = format!(
                "processes, signals, files and symbols cannot be identified, because {why}; the \
                 replay is still verified, and system calls are still seen with their arguments \
                 and results"
            );
            sink(REPLAY, Finding::unchecked("unknown-kernel", 0, message));
        });
        replay(
            &mut self.replayer,
            &mut Runner::new(
                passes,
                &self.options,
                &trace.header,
                linux.as_ref().ok(),
                sink,
            ),
        )
    }

    /// A replay that falls short of the recorded end is a finding too: it must never look clean.
    pub fn analyze(
        &mut self,
        trace: &Trace,
        passes: &[PassInfo],
        sink: Sink,
    ) -> Result<Report, ReplayError> {
        let (report, last_tasks) = self.with_runner(trace, passes, sink, |replayer, runner| {
            replayer
                .review(trace, runner)
                .map(|report| (report, runner.last_tasks.split_off(0)))
        })?;
        for (index, (divergence, task)) in report.divergences().zip(last_tasks).enumerate() {
            let kind = if divergence.cause == Cause::Unrecordable {
                "unrecordable"
            } else {
                "diverged"
            };
            let resumed = report.gaps.get(index).map(|(_, resumed)| resumed);
            let seconds = |nanoseconds| nanoseconds as f64 / 1e9;
            let finding =
                Finding::new(kind, Severity::Alert, divergence.at, divergence.to_string())
                    .by(task.as_ref(), divergence.rip)
                    .with_details(DivergenceDetails {
                        last_verified: divergence.last_verified,
                        seconds: seconds(divergence.time),
                        resumed_at: resumed.map(|resumed| resumed.at),
                        resumed_seconds: resumed.map(|resumed| seconds(resumed.time)),
                    });
            sink(REPLAY, finding);
        }
        if let Verdict::Incomplete = report.verdict {
            let message = "the trace stops before the run's end, so the rest is unvetted";
            sink(
                REPLAY,
                Finding::new(
                    "incomplete",
                    Severity::Alert,
                    report.instructions,
                    message.into(),
                ),
            );
        }
        Ok(report)
    }
}

//! Runs a trace again in the emulator, and proves that it is the same run.
//!
//! Every logged point is checked as it is reached, and every digest. Nothing here opens a socket or
//! records, and the host's clock decides only where checkpoints are left. A replay can also go
//! back, to any instruction. It knows nothing of Linux.
//!
//! A [`Replayer`] has five entry points:
//!
//! | To | Call |
//! |---|---|
//! | Verify a trace and get its output, on many threads | [`Replayer::replay`] |
//! | Show a whole trace to an [`Observer`] | [`Replayer::review`] |
//! | Run forwards under your own control | [`Replayer::drive`] |
//! | Seek back and forth | [`Replayer::timeline`] |
//! | Verify short stretches of a long trace | [`Replayer::sample`] |
//!
//! Each works on a [`Stretch`], the part of a replay between two divergences, and all guest code
//! runs in [`Stretch::run`].
#![forbid(unsafe_code)]

mod checkpoints;
mod divergence;
mod goal;
mod index;
mod log;

mod origin;
mod pace;

mod rewind;
mod sample;
mod search;

mod segments;
mod stretch;
mod timeline;

use std::io;
use std::num::NonZeroUsize;
use std::rc::Rc;

pub use checkpoints::Checkpoint;
pub use divergence::{Cause, Difference, Divergence, Resumption};
pub use goal::{At, Goal};
use index::Index;

use origin::Origin;
pub use pace::{Spacing, now as cpu_time};
use reprise_base::{Exceeded, limit};
use reprise_emulator::Emulator;
pub use reprise_emulator::{Backend, hooks, vex};
use reprise_pc::abi::Stream;
use reprise_pc::cpu::CpuError;
use reprise_pc::model::ModelError;
use reprise_pc::profile::{Profile, ProfileError};
use reprise_pc::{Model, PageSet, StartError};
use reprise_schema::{Ending, Engine, Tally, Trace, TraceError};
use reprise_store::{Store, StoreError};
use rewind::DamagedIndex;

pub use sample::Sampler;
use stretch::Shared;
pub use stretch::{Observer, SeekError, Stretch, View};
pub use timeline::Timeline;

limit!(
    /// Each costs a restart of the machine.
    static GAPS = "gaps",
    1000,
    "gaps in one replay",
    "the rest of the trace is not replayed",
);

/// Why a replay could not be run. A replay that runs and differs from the log has a [`Verdict`]
/// instead.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("{0}; upgrade Reprise")]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("cannot write the guest's output: {0}")]
    Output(io::Error),
    #[error("cannot start the emulator: {0}")]
    Emulator(io::Error),
    #[error("cannot hold back the guest's output in the temporary directory (set by TMPDIR): {0}")]
    Spool(io::Error),
    /// Seeks and replays in segments mend this themselves. What an observer has seen cannot be
    /// taken back.
    #[error("the trace's index in the cache was wrong, and has been removed; try again")]
    Index,
    #[error("the replay was interrupted")]
    Interrupted,
    #[error("{0}")]
    Machine(CpuError),
}

impl From<CpuError> for ReplayError {
    fn from(error: CpuError) -> Self {
        if error.is::<DamagedIndex>() {
            Self::Index
        } else {
            Self::Machine(error)
        }
    }
}

/// How a stretch of a replay ended.
#[derive(Debug)]
pub enum Verdict {
    /// It reached the trace's end, in the state that was recorded there.
    Verified(Ending),
    /// All that the trace holds replayed, but it stops before the run's end.
    Incomplete,
    Diverged(Box<Divergence>),
}

/// How the replay of a whole trace went.
#[derive(Debug)]
pub struct Report {
    /// The divergences after which the replay resumed. Each leaves a gap that was not checked.
    pub gaps: Vec<(Divergence, Resumption)>,
    /// How the last stretch ended.
    pub verdict: Verdict,
    /// The positions at the start and at the end.
    pub start: u64,
    pub instructions: u64,
    /// The totals of the events that were replayed.
    pub tally: Tally,
    /// Why it did not resume after its last divergence, though a keyframe follows.
    pub exceeded: Option<Exceeded>,
}

impl Report {
    /// The divergences that left a gap, and then the one that ended the replay, if any.
    pub fn divergences(&self) -> impl Iterator<Item = &Divergence> {
        let last = if let Verdict::Diverged(divergence) = &self.verdict {
            Some(&**divergence)
        } else {
            None
        };
        self.gaps
            .iter()
            .map(|(divergence, _)| divergence)
            .chain(last)
    }

    /// Whether the whole trace replayed.
    pub fn is_verified(&self) -> bool {
        self.gaps.is_empty() && matches!(self.verdict, Verdict::Verified(_))
    }
}

/// How far a replay has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Instructions retired.
    pub at: u64,
    /// The nanoseconds from the run's start to the last event.
    pub time: u64,
}

/// Takes the guest's output as it is recomputed.
pub type Sink<'a> = &'a mut dyn FnMut(Stream, &[u8]) -> io::Result<()>;

/// The machine of a replay, whose CPU is always the emulator.
pub type Machine<'cpu> = reprise_pc::Machine<'cpu, Emulator>;

/// Replays traces one after another. Code translated for one serves the next.
pub struct Replayer<'a> {
    pub store: &'a Store,
    /// How far apart to put the checkpoints that it adds to an index.
    pub spacing: Spacing,
    /// Whether [`review`](Self::review) adds to the index. By default it does not, since a slow
    /// observer would make any trace seem long enough to need one.
    pub indexes_reviews: bool,
    /// Called at least every few million instructions. If it returns true, the run or the seek ends
    /// with [`ReplayError::Interrupted`].
    pub gives_up: &'a dyn Fn(Progress) -> bool,
    backend: Backend,
    emulator: Option<Emulator>,
    /// The frames that the last replay wrote first. The traces of an event write much the same.
    written: PageSet,
}

impl<'a> Replayer<'a> {
    pub fn new(store: &'a Store, backend: Backend) -> Self {
        Self {
            store,
            spacing: Spacing::Adaptive,
            indexes_reviews: false,
            gives_up: &|_| false,
            backend,
            emulator: None,
            written: PageSet::new(),
        }
    }

    /// Verifies a whole trace, and gives the guest's output to `sink` in order. The segments
    /// between the index's checkpoints run on up to `jobs` threads, and the rest adds to the index.
    pub fn replay(
        &mut self,
        trace: &Trace,
        jobs: NonZeroUsize,
        sink: Sink,
    ) -> Result<Report, ReplayError> {
        let index = self.index(trace, Some(self.spacing))?;
        self.each_stretch(trace, index, &mut (), |stretch, _| {
            segments::run(stretch, jobs.get(), sink)
        })
    }

    /// Verifies a whole trace on this thread, and shows it to `observer`, which can then look back
    /// on each stretch.
    pub fn review(
        &mut self,
        trace: &Trace,
        observer: &mut dyn Observer,
    ) -> Result<Report, ReplayError> {
        let index = self.index(trace, self.indexes_reviews.then_some(self.spacing))?;
        self.each_stretch(trace, index, observer, |stretch, observer| {
            stretch.remember()?;
            stretch.show(observer, |observer, view| observer.start(view))?;
            let outcome = stretch.run(Goal::End, &mut |_, _| Ok(()), observer);
            // The observer may have seen something that it reports only at the end.
            let cut_short = matches!(
                outcome,
                Err(ReplayError::Interrupted | ReplayError::Trace(_))
            );
            if outcome.is_ok() || cut_short {
                stretch.show(observer, |observer, view| observer.finish(view))?;
            }
            if cut_short {
                observer.conclude(stretch, true);
            }
            outcome
        })
    }

    /// Opens a trace at its start, to seek in. It adds to the trace's index.
    pub fn timeline<'t>(&'t mut self, trace: &'t Trace) -> Result<Timeline<'t>, SeekError> {
        let shared = self.shared(trace, self.index(trace, Some(self.spacing))?)?;
        let emulator = self.emulator_for(trace)?;
        Timeline::new(emulator, shared, trace)
    }

    /// Hands `run` each stretch of a trace in turn, with no index. It returns how the stretch
    /// ended, or `None` to stop there, which is reported as incomplete.
    pub fn drive<E: From<ReplayError>>(
        &mut self,
        trace: &Trace,
        mut run: impl FnMut(&mut Stretch) -> Result<Option<Verdict>, E>,
    ) -> Result<Report, E> {
        self.each_stretch(trace, None, &mut (), |stretch, _| run(stretch))
    }

    /// The trace's index, if one is to be used. The interpreter is the reference, and so uses
    /// nothing that the JIT found.
    fn index<'t>(
        &self,
        trace: &'t Trace,
        spacing: Option<Spacing>,
    ) -> Result<Option<Index<'t>>, ReplayError>
    where
        'a: 't,
    {
        let wanted = self.backend == Backend::Jit && self.store.index_budget > 0;
        wanted
            .then(|| Index::new(self.store, trace, spacing))
            .transpose()
    }

    /// The loop over a trace's stretches: has `run` run each, resumes at the next keyframe after a
    /// divergence, and lets `observer` conclude once it is known whether another stretch follows.
    fn each_stretch<E: From<ReplayError>>(
        &mut self,
        trace: &Trace,
        index: Option<Index>,
        observer: &mut dyn Observer,
        mut run: impl FnMut(&mut Stretch, &mut dyn Observer) -> Result<Option<Verdict>, E>,
    ) -> Result<Report, E> {
        let mut written = std::mem::take(&mut self.written);
        let shared = self.shared(trace, index)?;
        let emulator = self.emulator_for(trace)?;
        let mut report = Report {
            gaps: Vec::new(),
            verdict: Verdict::Incomplete,
            start: 0,
            instructions: 0,
            tally: Tally::default(),
            exceeded: None,
        };
        let mut next = Origin::first(trace, shared.store)?;
        while let Some(origin) = next.take() {
            let mut stretch = Stretch::new(emulator, Rc::clone(&shared), &origin)?;
            stretch.machine.ram.expect_writes(&written);
            let here = Resumption {
                at: stretch.position(),
                time: stretch.tally().nanoseconds,
            };
            match std::mem::replace(&mut report.verdict, Verdict::Incomplete) {
                Verdict::Diverged(divergence) => report.gaps.push((*divergence, here)),
                _ => report.start = here.at,
            }
            tracing::debug!(at = here.at, "replaying a segment");
            report.verdict = run(&mut stretch, observer)?.unwrap_or(Verdict::Incomplete);
            report.instructions = stretch.position();
            report.tally = stretch.tally().clone();
            tracing::debug!(at = report.instructions, ?report.verdict, "the segment ended");
            if matches!(report.verdict, Verdict::Diverged(_))
                && let Some(resumed) = origin.after(report.tally.events, report.instructions)?
            {
                report.exceeded = GAPS.check(report.gaps.len() + 1).err();
                next = report.exceeded.is_none().then_some(resumed);
            }
            written = stretch.machine.ram.first_written();
            observer.conclude(&mut stretch, next.is_none());
        }
        self.written = written;
        Ok(report)
    }

    fn shared<'t>(
        &mut self,
        trace: &Trace,
        index: Option<Index<'t>>,
    ) -> Result<Rc<Shared<'t>>, ReplayError>
    where
        'a: 't,
    {
        Ok(Shared::new(
            self.store,
            index,
            self.gives_up,
            self.emulator_for(trace)?,
        ))
    }

    fn emulator_for(&mut self, trace: &Trace) -> Result<&mut Emulator, ReplayError> {
        let header = &trace.header;
        // A newer machine may have a profile that cannot be read either, and is the better reason.
        Model::of_trace(header)?;
        let profile = Profile::from_settings(&header.profile)?;
        let emulator = match self
            .emulator
            .take()
            .filter(|emulator| *emulator.profile() == profile)
        {
            Some(emulator) => emulator,
            None => Emulator::new(profile, self.backend).map_err(ReplayError::Emulator)?,
        };
        tracing::trace!(engine = ?header.engine, backend = ?self.backend, "the emulator is ready");
        let emulator = self.emulator.insert(emulator);
        emulator.set_on_hardware(header.engine == Engine::Kvm);
        Ok(emulator)
    }
}

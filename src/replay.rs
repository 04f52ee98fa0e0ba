//! Running a trace again, and saying how that went.

use std::io;
use std::num::NonZero;
use std::path::Path;
use std::time::{Duration, Instant};

use reprise_pc::abi::Stream;
use reprise_replayer::{Divergence, Report, Spacing, Verdict};
use reprise_schema::Ending;
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::Result;
use crate::handle::Reprise;
use crate::text::{self, seconds};
use crate::trace::Trace;

/// The memory that a replay needs besides its guest's.
const MEMORY_OVERHEAD: u64 = 200 << 20;

/// How to replay. By default the first replay of a long trace leaves an index in the store, with
/// which later ones use every core. A store whose `index_budget` is 0 keeps no index.
#[derive(Clone, Debug, Default)]
pub struct ReplayOptions {
    /// How many segments to replay at once, if the trace has an index.
    pub jobs: Option<NonZero<usize>>,
    /// How much of the replay's own time to leave between the index's checkpoints.
    pub checkpoints: Option<Duration>,
}

impl Reprise<'_> {
    /// Runs a trace again, checks every logged point and digest, and gives `on_output` what the
    /// guest writes.
    ///
    /// A replay that diverges or stops short is not an error: ask [`Report::is_verified`].
    pub fn replay(
        &self,
        trace: &Trace,
        options: &ReplayOptions,
        mut on_output: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<Report> {
        let start = Instant::now();
        let jobs = options
            .jobs
            .unwrap_or_else(|| default_jobs(trace.header.memory));
        tracing::debug!(trace = trace.name(), jobs, "replaying");
        let mut replayer = self.replayer();
        replayer.spacing = options
            .checkpoints
            .map_or(Spacing::Adaptive, Spacing::Every);
        let report = replayer.replay(trace, jobs, &mut on_output)?;
        log_replay(trace.path(), &report, start);
        Ok(report)
    }
}

/// Each segment has a guest of its own, and together they must leave the host half of its memory.
fn default_jobs(guest_memory: u64) -> NonZero<usize> {
    let host = rustix::system::sysinfo();
    let available = host.totalram * u64::from(host.mem_unit) / 2;
    let fit = available / guest_memory.saturating_add(MEMORY_OVERHEAD);
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    NonZero::new(cores.min(fit as usize)).unwrap_or(NonZero::<usize>::MIN)
}

pub(crate) fn log_replay(trace: &Path, report: &Report, start: Instant) {
    tracing::info!(
        ?trace,
        instructions = report.instructions.saturating_sub(report.start),
        verified = report.is_verified(),
        time = ?start.elapsed(),
        "replayed",
    );
}

/// Says how a replay went, for people. It takes several lines if the replay diverged.
pub fn describe_replay(report: &Report) -> String {
    let mut text = String::new();
    for (divergence, resumed) in &report.gaps {
        let [from, to] = [divergence.time, resumed.time].map(seconds);
        text += &format!(
            "{divergence}\n  resumed at the next keyframe: \
             the gap from {from:.3} s to {to:.3} s is unvetted\n"
        );
    }
    text += &describe_last_stretch(report);
    if let Some(exceeded) = report.exceeded {
        text += &format!("\n  {exceeded}");
    }
    text
}

fn describe_last_stretch(report: &Report) -> String {
    let last_gap = report.gaps.last();
    let start = last_gap.map_or(report.start, |(_, resumed)| resumed.at);
    let instructions = text::count(report.instructions.saturating_sub(start));
    match &report.verdict {
        Verdict::Verified(ending) if last_gap.is_some() => {
            format!("the last {instructions} instructions replayed exactly; {ending}")
        }
        Verdict::Verified(ending) => {
            let digest = report.tally.digest.as_deref().unwrap_or_default();
            format!("verified {instructions} instructions; {ending}; digest {digest}")
        }
        Verdict::Incomplete => format!(
            "the trace is incomplete: it stops after {instructions} instructions and {:.1} s, \
             before the run's end. Its recorder was killed or is still running, \
             or the file is truncated and should be copied again",
            seconds(report.tally.nanoseconds)
        ),
        Verdict::Diverged(divergence) => divergence.to_string(),
    }
}

/// How a replay went, as plain data.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ReplaySummary {
    pub verdict: ReplayVerdict,
    /// The first position, as a count of instructions.
    pub start: u64,
    /// The last position.
    pub instructions: u64,
    /// The run's time at the last position.
    pub seconds: f64,
    /// How the run ended, if the replay came that far.
    pub ending: Option<&'static str>,
    /// The command's exit status, if the run ended with it.
    pub status: Option<u8>,
    /// The digest of the machine's final state.
    pub digest: Option<String>,
    /// The first divergence.
    pub divergence: Option<DivergenceSummary>,
    pub gaps: Vec<Gap>,
    /// The name of a limit that ended the replay early.
    pub limit: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReplayVerdict {
    Verified,
    Incomplete,
    Diverged,
}

/// Where a replay stopped matching its recording.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct DivergenceSummary {
    /// Instructions retired.
    pub at: u64,
    pub seconds: f64,
    /// The number of the logged event that did not match.
    pub event: u64,
    pub pc: u64,
    /// The last position at which the registers matched.
    pub last_verified: u64,
    /// The last position at which all of memory matched.
    pub last_proven: u64,
    pub differences: Vec<String>,
    /// The likely cause.
    pub cause: String,
}

/// A part of the run that did not replay.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gap {
    pub divergence: DivergenceSummary,
    /// Where the replay went on, if a keyframe follows.
    pub resumed: Option<Position>,
}

/// A point in a run.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Position {
    /// Instructions retired.
    pub at: u64,
    /// The time since the run began.
    pub seconds: f64,
}

impl Position {
    pub(crate) fn new(at: u64, nanoseconds: u64) -> Self {
        Self {
            at,
            seconds: seconds(nanoseconds),
        }
    }
}

/// The command's exit status, if the run ended with it.
pub(crate) fn exit_status(ending: Option<Ending>) -> Option<u8> {
    match ending {
        Some(Ending::Exited(status)) => Some(status),
        _ => None,
    }
}

impl From<&Divergence> for DivergenceSummary {
    fn from(divergence: &Divergence) -> Self {
        Self {
            at: divergence.at,
            seconds: seconds(divergence.time),
            event: divergence.event,
            pc: divergence.rip.0,
            last_verified: divergence.last_verified,
            last_proven: divergence.last_proven,
            differences: Vec::from_iter(divergence.differences.iter().map(ToString::to_string)),
            cause: divergence.cause.to_string(),
        }
    }
}

impl From<&Report> for ReplaySummary {
    fn from(report: &Report) -> Self {
        let first = report.divergences().next();
        let verdict = match report.verdict {
            _ if first.is_some() => ReplayVerdict::Diverged,
            Verdict::Verified(_) => ReplayVerdict::Verified,
            _ => ReplayVerdict::Incomplete,
        };
        let gaps = report.divergences().enumerate().map(|(index, divergence)| {
            let resumed = report.gaps.get(index).map(|(_, resumed)| resumed);
            Gap {
                divergence: divergence.into(),
                resumed: resumed.map(|resumed| Position::new(resumed.at, resumed.time)),
            }
        });
        Self {
            verdict,
            start: report.start,
            instructions: report.instructions,
            seconds: seconds(report.tally.nanoseconds),
            ending: report.tally.ending.map(Into::into),
            status: exit_status(report.tally.ending),
            digest: report.tally.digest.clone(),
            divergence: first.map(Into::into),
            gaps: gaps.collect(),
            limit: report.exceeded.map(|exceeded| exceeded.0.name),
        }
    }
}

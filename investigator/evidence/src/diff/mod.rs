//! Finding where two runs of one program first differ.
//!
//! Each trace is replayed under a `RunReader`, which keeps two histories for each chosen thread:
//! its system calls, and its branches. Code is named by file and offset, so that address
//! randomisation does not show. Threads are paired by their place in the tree of forks, so that
//! scheduling does not show either.
//!
//! A history is too long to keep, so the first replay keeps only a hash of each chunk of it. If a
//! pair's hashes differ, both traces are replayed again, and this time the first chunk that differs
//! is kept in full. Comparing its records gives the exact call or branch.

mod code;
mod history;
mod pairing;
mod reader;
mod threads;

use std::collections::BTreeMap;
use std::io;

use code::Site;
use history::{Action, BRANCHES, CALLS, History, Record};
use pairing::{Pairing, pair, thread};
use rangemap::RangeSet;
use reader::{RunReader, Wanted};
use reprise_pass::{Analyzer, Exceeded, Limit, ProcessFilter};
use reprise_replayer::ReplayError;
use reprise_schema::Trace;
use serde::Serialize;

/// For how many pairs of threads the exact difference is found. They are those that differ first.
const PAIRS_SHOWN: usize = 16;

/// Why two traces cannot be compared.
#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error("the processes of the {0} trace cannot be identified, because {1}")]
    Kernel(&'static str, String),
    #[error("no chosen process ran in the {0} trace")]
    Empty(&'static str),
    #[error(
        "the traces ran different programs, `{0}` and `{1}`; if they have another program in \
         common, name it with --process"
    )]
    Programs(String, String),
    #[error("the traces ran different builds of `{0}`, so their code cannot be compared")]
    Builds(String),
    #[error("the {0} trace could not be followed to its end")]
    Unfollowed(&'static str),
    #[error(transparent)]
    Limit(Exceeded),
}

const ORDINALS: [&str; 2] = ["first", "second"];

#[derive(Debug, clap::Args)]
pub struct Scope {
    #[command(flatten)]
    pub processes: ProcessFilter,
    /// Compare the branches in shared libraries too
    #[arg(long)]
    pub libraries: bool,
}

/// The result of a comparison. In each array of two, the first trace comes first.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Difference {
    /// Whether no difference was found, and no limit was reached.
    pub same: bool,
    /// Whether both replayed to their ends. If not, only the parts that replayed are compared.
    pub verified: bool,
    /// A sentence for each limit that was reached. With any, the runs are not called the same.
    pub limits: Vec<String>,
    /// How many pairs of threads were compared.
    pub threads: usize,
    /// How many of those pairs differ.
    pub differing: usize,
    /// Where pairs of threads first differ, in the order of the first run. A thread that was killed
    /// from outside is an effect and not a cause, so it comes last.
    pub partings: Vec<FirstDifference>,
    /// The threads that have no counterpart in the other run.
    pub unpaired: [Vec<Thread>; 2],
    /// The code that ran in one trace and not in the other.
    pub only: [Vec<CodeRange>; 2],
}

/// The first system call or branch at which a pair of threads differ.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct FirstDifference {
    /// `branch` or `syscall`.
    pub kind: &'static str,
    pub sides: [Side; 2],
}

/// A thread of one run.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
}

/// What one thread of a pair did there. If it did nothing more, it has no `at`, `pc` or `location`.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Side {
    #[serde(flatten)]
    pub thread: Thread,
    pub at: Option<u64>,
    pub pc: Option<u64>,
    /// The file and symbol of `pc`.
    pub location: Option<String>,
    /// Where a branch went.
    pub target: Option<String>,
    /// What the thread did, in words.
    pub does: String,
}

/// A range of code, by its offset in a file.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct CodeRange {
    pub file: String,
    pub offset: u64,
    pub bytes: u64,
    pub symbol: Option<String>,
    pub location: String,
}

/// Where one kind of history first differs in a pair of threads, as far as its hashes tell.
#[derive(Clone, Copy)]
struct Mismatch {
    /// The position at which the chunk begins in the first run.
    at: u64,
    /// [`CALLS`] or [`BRANCHES`].
    kind: usize,
    chunk: usize,
    pair: [usize; 2],
}

/// Compares the runs of two traces. It replays each once, and twice if they differ.
pub fn diff(
    analyzer: &mut Analyzer,
    traces: [&Trace; 2],
    scope: &Scope,
) -> Result<Difference, DiffError> {
    // Limits that were reached before now are no part of this comparison.
    Limit::take_reached();
    let mut verified = true;
    let mut read = |wanted: [Wanted; 2]| {
        let mut runs = wanted.map(|wanted| RunReader::new(scope, wanted));
        for (side, run) in runs.iter_mut().enumerate() {
            let linux = analyzer
                .linux(traces[side])
                .map_err(|why| DiffError::Kernel(ORDINALS[side], why))?;
            verified &= analyzer.show(traces[side], &linux, run)?.is_verified();
            if !run.has_finished {
                return Err(DiffError::Unfollowed(ORDINALS[side]));
            }
            if let Some(exceeded) = run.tree.exceeded {
                return Err(DiffError::Limit(exceeded));
            }
        }
        Ok(runs)
    };
    let runs = read(Default::default())?;
    let Pairing { pairs, unpaired } = pair(&runs)?;
    let mut differing = Vec::from_iter(pairs.iter().map(|&pair| mismatches(&runs, pair)));
    differing.retain(|mismatches| !mismatches.is_empty());
    differing
        .sort_by_key(|mismatches| mismatches.iter().map(|it| (it.at, it.kind, it.chunk)).max());
    let only = [0, 1].map(|side| only(&runs[side], &runs[1 - side]));

    let shown = Vec::from_iter(differing.iter().take(PAIRS_SHOWN).flatten().copied());
    let mut partings = Vec::new();
    if !shown.is_empty() {
        let wanted = [0, 1].map(|side| {
            shown
                .iter()
                .map(|it| ((it.pair[side], it.kind), it.chunk))
                .collect()
        });
        partings = first_differences(&read(wanted)?, &shown);
    }
    let limits = Vec::from_iter(
        Limit::take_reached()
            .into_iter()
            .map(|limit| Exceeded(limit).to_string()),
    );
    let is_alike = differing.is_empty()
        && unpaired.iter().all(Vec::is_empty)
        && only.iter().all(Vec::is_empty);
    let same = is_alike && limits.is_empty();
    Ok(Difference {
        same,
        verified,
        limits,
        threads: pairs.len(),
        differing: differing.len(),
        partings,
        unpaired,
        only,
    })
}

fn histories<'a>(runs: &'a [RunReader; 2], pair: [usize; 2], kind: usize) -> [&'a History; 2] {
    [0, 1].map(|side| &runs[side].tree.nodes[pair[side]].histories[kind])
}

/// Compares the hashes of a pair's system calls, and of its branches.
fn mismatches(runs: &[RunReader; 2], pair: [usize; 2]) -> Vec<Mismatch> {
    let compare = |kind| {
        let [one, other] = histories(runs, pair, kind);
        let (chunk, at) = one.first_differing_chunk(other)?;
        Some(Mismatch {
            at,
            kind,
            chunk,
            pair,
        })
    };
    [CALLS, BRANCHES].into_iter().filter_map(compare).collect()
}

/// Finds the first records that differ, once a second replay has kept the mismatched chunks.
fn first_differences(runs: &[RunReader; 2], mismatches: &[Mismatch]) -> Vec<FirstDifference> {
    let mut found = Vec::new();
    for &Mismatch { pair, kind, .. } in mismatches {
        let Some(records) = History::first_difference(histories(runs, pair, kind)) else {
            continue;
        };
        let was_killed = records
            .iter()
            .flatten()
            .any(|record| matches!(record.action, Action::End(end) if end.is_imposed()));
        let difference = FirstDifference {
            kind: if kind == CALLS { "syscall" } else { "branch" },
            sides: [0, 1].map(|side| describe(&runs[side], pair[side], records[side])),
        };
        found.push((was_killed, difference));
    }
    found.sort_by_key(|(was_killed, difference)| {
        let at = difference.sides[0].at.unwrap_or(u64::MAX);
        (*was_killed, at, difference.kind)
    });
    found
        .into_iter()
        .map(|(_, difference)| difference)
        .collect()
}

fn describe(run: &RunReader, node: usize, record: Option<&Record>) -> Side {
    let mut target = None;
    let code = &run.code;
    let does = match record.map(|record| record.action) {
        Some(Action::Jump(site)) => format!("jumps to {}", target.insert(code.describe(site))),
        Some(Action::Call(name, None)) => format!("calls {name}"),
        Some(Action::Call(name, Some(error))) => {
            format!(
                "calls {name}, which fails: {}",
                io::Error::from_raw_os_error(error)
            )
        }
        Some(Action::End(status)) => format!("ends, {status}"),
        None => "runs no further in this program".into(),
    };
    let at = record.map(|it| it.at);
    let pc = record.map(|it| it.pc);
    let location = record.map(|it| code.describe(it.site));
    Side {
        thread: thread(run, node),
        at,
        pc,
        location,
        target,
        does,
    }
}

/// The code that ran in the first and not in the second.
fn only(one: &RunReader, other: &RunReader) -> Vec<CodeRange> {
    let mut files = BTreeMap::<&str, (usize, RangeSet<u64>)>::new();
    let span = |site: Site, length: u64| Some(site.offset..site.offset.checked_add(length)?);
    for &(site, length) in &one.ranges {
        files
            .entry(&one.code.files[site.file].name)
            .or_insert((site.file, RangeSet::new()))
            .1
            .extend(span(site, length));
    }
    for &(site, length) in &other.ranges {
        if let Some(((_, ran), span)) = files
            .get_mut(&*other.code.files[site.file].name)
            .zip(span(site, length))
        {
            ran.remove(span);
        }
    }
    let ranges = files.values().flat_map(|(file, ran)| {
        ran.iter().map(|span| {
            let offset = span.start;
            let location = one.code.locate(Site {
                file: *file,
                offset,
            });
            CodeRange {
                offset,
                bytes: span.end - offset,
                location: location.to_string(),
                file: location.file,
                symbol: location.symbol,
            }
        })
    });
    ranges.collect()
}

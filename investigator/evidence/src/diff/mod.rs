//! Where two runs of one program part ways.
//!
//! Threads are paired by descent, and code is named by file and offset, so that neither the
//! scheduler nor address randomisation shows. Each trace is replayed twice: to find where histories
//! first differ, and to read that part.

mod code;
mod family;
mod history;
mod survey;

use std::collections::{BTreeMap, VecDeque};
use std::io;

use code::Site;
use history::{Deed, History, Mark};
use rangemap::RangeSet;
use reprise_pass::{Analyzer, Exceeded, Limit, ProcessFilter};
use reprise_replayer::ReplayError;
use reprise_schema::Trace;
use rustc_hash::FxHashMap;
use serde::Serialize;
use survey::{BRANCHES, CALLS, Survey};

/// Of the pairs of threads that differ, those that do so first are read in full.
const PARTINGS_SHOWN: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error("nothing is known of the processes of the {0} trace, because {1}")]
    Kernel(&'static str, String),
    #[error("no chosen process ran in the {0} trace")]
    Empty(&'static str),
    #[error(
        "they are runs of different programs, `{0}` and `{1}`; if both ran one more, name it with --process"
    )]
    Programs(String, String),
    #[error("they are runs of different builds of `{0}`, whose code cannot be lined up")]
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

/// Each pair is of the first trace and the second.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Difference {
    pub same: bool,
    /// Both replayed to their ends. If not, only what did is compared.
    pub verified: bool,
    /// A sentence for each limit that was reached. With any, the runs are not called the same.
    pub limits: Vec<String>,
    /// The pairs of threads that were compared, and those that differ.
    pub threads: usize,
    pub differing: usize,
    /// In the order of the first run. A thread that was killed from outside is an effect and no
    /// cause, so it comes last.
    pub partings: Vec<Parting>,
    pub unpaired: [Vec<Thread>; 2],
    pub only: [Vec<Stretch>; 2],
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Parting {
    /// `branch` or `syscall`.
    pub kind: &'static str,
    pub sides: [Side; 2],
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
}

/// What one of a pair did. It has no place if its trace ends first.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Side {
    #[serde(flatten)]
    pub thread: Thread,
    pub at: Option<u64>,
    pub pc: Option<u64>,
    pub location: Option<String>,
    pub target: Option<String>,
    pub does: String,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Stretch {
    pub file: String,
    pub offset: u64,
    pub bytes: u64,
    pub symbol: Option<String>,
    pub location: String,
}

type Wanted = FxHashMap<(usize, usize), usize>;

pub fn diff(
    analyzer: &mut Analyzer,
    traces: [&Trace; 2],
    scope: &Scope,
) -> Result<Difference, DiffError> {
    // What the thread reached before now is no part of this comparison.
    Limit::take_reached();
    let mut verified = true;
    let mut read = |wanted: [Wanted; 2]| {
        let mut surveys = wanted.map(|wanted| Survey::new(scope, wanted));
        for (side, survey) in surveys.iter_mut().enumerate() {
            let linux = analyzer
                .linux(traces[side])
                .map_err(|why| DiffError::Kernel(ORDINALS[side], why))?;
            verified &= analyzer.show(traces[side], &linux, survey)?.is_verified();
            if !survey.is_whole {
                return Err(DiffError::Unfollowed(ORDINALS[side]));
            }
            if let Some(exceeded) = survey.family.exceeded {
                return Err(DiffError::Limit(exceeded));
            }
        }
        Ok(surveys)
    };
    let surveys = read(Default::default())?;
    let (pairs, unpaired) = pair(&surveys)?;
    let histories = |surveys: &'_ [Survey; 2], pair: [usize; 2], kind: usize| {
        let [one, other] =
            [0, 1].map(|side| &surveys[side].family.strands[pair[side]].histories[kind]);
        one.parts_from(other)
            .map(|(chapter, at)| (at, kind, chapter))
    };
    let parted = pairs.iter().map(|&pair| {
        (
            Vec::from_iter(
                [CALLS, BRANCHES]
                    .into_iter()
                    .filter_map(|kind| histories(&surveys, pair, kind)),
            ),
            pair,
        )
    });
    let mut parted = Vec::from_iter(parted.filter(|(chapters, _)| !chapters.is_empty()));
    parted.sort_by_key(|(chapters, _)| chapters.iter().copied().max());
    let chapters = || {
        parted
            .iter()
            .take(PARTINGS_SHOWN)
            .flat_map(|(chapters, pair)| {
                chapters
                    .iter()
                    .map(|&(_, kind, chapter)| (*pair, kind, chapter))
            })
    };

    let only = [0, 1].map(|side| only(&surveys[side], &surveys[1 - side]));
    let mut partings = Vec::new();
    if !parted.is_empty() {
        let surveys = read([0, 1].map(|side| {
            chapters()
                .map(|(pair, kind, chapter)| ((pair[side], kind), chapter))
                .collect()
        }))?;
        partings.extend(chapters().filter_map(|(pair, kind, _)| {
            let marks = History::first_difference(
                [0, 1].map(|side| &surveys[side].family.strands[pair[side]].histories[kind]),
            )?;
            let sides = [0, 1].map(|side| describe(&surveys[side], pair[side], marks[side]));
            let was_killed = marks
                .iter()
                .flatten()
                .any(|mark| matches!(mark.deed, Deed::End(end) if end.is_imposed()));
            Some((
                was_killed,
                Parting {
                    kind: if kind == CALLS { "syscall" } else { "branch" },
                    sides,
                },
            ))
        }));
        partings.sort_by_key(|(was_killed, parting)| {
            (
                *was_killed,
                parting.sides[0].at.unwrap_or(u64::MAX),
                parting.kind,
            )
        });
    }
    let partings = partings.into_iter().map(|(_, parting)| parting).collect();
    let limits = Vec::from_iter(
        Limit::take_reached()
            .into_iter()
            .map(|limit| Exceeded(limit).to_string()),
    );
    let is_alike =
        parted.is_empty() && unpaired.iter().all(Vec::is_empty) && only.iter().all(Vec::is_empty);
    let same = is_alike && limits.is_empty();
    Ok(Difference {
        same,
        verified,
        limits,
        threads: pairs.len(),
        differing: parted.len(),
        partings,
        unpaired,
        only,
    })
}

fn thread(survey: &Survey, strand: usize) -> Thread {
    let task = survey.family.strands[strand]
        .task
        .clone()
        .expect("only chosen strands are paired");
    Thread {
        pid: task.pid,
        tid: task.tid,
        comm: task.comm,
    }
}

type Paired = (Vec<[usize; 2]>, [Vec<Thread>; 2]);

/// The first of each name with the first, and so on.
fn pair(surveys: &[Survey; 2]) -> Result<Paired, DiffError> {
    let orders = surveys.each_ref().map(|survey| survey.family.in_order());
    let name = |side: usize, strand| thread(&surveys[side], strand).comm;
    let [one, other] = [0, 1].map(|side| {
        orders[side]
            .first()
            .map(|&first| name(side, first))
            .ok_or(DiffError::Empty(ORDINALS[side]))
    });
    if let (one, other) = (one?, other?)
        && one != other
    {
        return Err(DiffError::Programs(one, other));
    }
    let mut waiting = BTreeMap::<_, VecDeque<_>>::new();
    let mut pairs = Vec::new();
    let mut alone = Vec::new();
    orders[1].iter().for_each(|&strand| {
        waiting
            .entry(name(1, strand))
            .or_default()
            .push_back(strand)
    });
    for &strand in &orders[0] {
        match waiting
            .get_mut(&name(0, strand))
            .and_then(VecDeque::pop_front)
        {
            Some(twin) => pairs.push([strand, twin]),
            None => alone.push(strand),
        }
    }
    for pair in &pairs {
        let contents = |side: usize| {
            surveys[side].code.files[surveys[side].family.strands[pair[side]].program?].contents
        };
        if contents(0)
            .zip(contents(1))
            .is_some_and(|(one, other)| one != other)
        {
            return Err(DiffError::Builds(name(0, pair[0])));
        }
    }
    let alone = [alone, waiting.into_values().flatten().collect()];
    Ok((
        pairs,
        [0, 1].map(|side| {
            alone[side]
                .iter()
                .map(|&it| thread(&surveys[side], it))
                .collect()
        }),
    ))
}

fn describe(survey: &Survey, strand: usize, mark: Option<&Mark>) -> Side {
    let mut target = None;
    let code = &survey.code;
    let does = match mark.map(|mark| mark.deed) {
        Some(Deed::Jump(site)) => format!("goes to {}", target.insert(code.describe(site))),
        Some(Deed::Call(name, None)) => format!("calls {name}"),
        Some(Deed::Call(name, Some(error))) => {
            format!(
                "calls {name}, which fails: {}",
                io::Error::from_raw_os_error(error)
            )
        }
        Some(Deed::End(status)) => format!("ends, {status}"),
        None => "does no more in this program".into(),
    };
    let at = mark.map(|it| it.at);
    let pc = mark.map(|it| it.pc);
    let location = mark.map(|it| code.describe(it.site));
    Side {
        thread: thread(survey, strand),
        at,
        pc,
        location,
        target,
        does,
    }
}

/// The code that ran in the first and not in the second.
fn only(one: &Survey, other: &Survey) -> Vec<Stretch> {
    let mut files = BTreeMap::<&str, (usize, RangeSet<u64>)>::new();
    let span = |site: Site, length: u64| Some(site.offset..site.offset.checked_add(length)?);
    for &(site, length) in &one.runs {
        files
            .entry(&one.code.files[site.file].name)
            .or_insert((site.file, RangeSet::new()))
            .1
            .extend(span(site, length));
    }
    for &(site, length) in &other.runs {
        if let Some(((_, ran), span)) = files
            .get_mut(&*other.code.files[site.file].name)
            .zip(span(site, length))
        {
            ran.remove(span);
        }
    }
    let stretches = files.values().flat_map(|(file, ran)| {
        ran.iter().map(|span| {
            let offset = span.start;
            let location = one.code.locate(Site {
                file: *file,
                offset,
            });
            Stretch {
                offset,
                bytes: span.end - offset,
                location: location.to_string(),
                file: location.file,
                symbol: location.symbol,
            }
        })
    });
    stretches.collect()
}

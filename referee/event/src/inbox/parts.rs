//! Finding the files that are parts of one recording. They are known by their hashes, whatever they
//! are called.

use std::collections::HashMap;
use std::time::Duration;

use reprise_schema::{Ending, Entry, Header, Link, Tally, Trace};

use super::{Arrival, TraceFile};

#[derive(Clone)]
pub(super) struct Examined {
    pub file: TraceFile,
    pub part: Option<Part>,
    pub end: End,
}

#[derive(Clone, Copy)]
pub(super) struct Part {
    /// The key of its digests, which each recording draws anew.
    pub recording: [u8; 32],
    pub number: u32,
    previous: Option<Link>,
}

/// How a file ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// It has not been read.
    Unknown,
    /// A recorder is at work on it.
    Growing,
    /// It stops before its run's end.
    Short,
    Damaged,
    /// The next part names this link. The time is that of the recording so far.
    Rotated(Link, Duration),
    Final,
}

impl Part {
    /// A pack has only the pages that its own replay reads, so no replay can go on from it.
    fn of(header: &Header) -> Option<Self> {
        let part = Self {
            recording: header.digest_key,
            number: header.part,
            previous: header.previous,
        };
        (header.part > 0 && header.pack.is_none()).then_some(part)
    }
}

impl End {
    fn of(trace: &Trace) -> Self {
        let mut entries = trace.entries();
        let mut tally = Tally::default();
        for entry in &mut entries {
            match entry {
                Ok(Entry::Event(event)) => tally.add(&event),
                Ok(_) => {}
                Err(_) => return Self::Damaged,
            }
        }
        match tally.ending {
            Some(Ending::Rotated) => {
                Self::Rotated(entries.link(), Duration::from_nanos(tally.nanoseconds))
            }
            Some(_) => Self::Final,
            None => Self::Short,
        }
    }
}

impl Examined {
    /// Reads all of a part, and only the header of anything else.
    pub fn if_part(file: TraceFile) -> Self {
        Self::new(file, false)
    }

    /// A part is read in any case.
    pub fn new(file: TraceFile, reads_all: bool) -> Self {
        let mut trace = Trace::open(&file.path).ok();
        let part = trace.as_ref().and_then(|trace| Part::of(&trace.header));
        let end = if part.is_none() && !reads_all {
            End::Unknown
        } else if Trace::is_being_written(&file.path) {
            End::Growing
        } else {
            // Its recorder may have finished since it was first opened.
            trace = Trace::open(&file.path).ok();
            trace.as_ref().map_or(End::Damaged, End::of)
        };
        Self { file, part, end }
    }

    /// Whether this is the next part after that one. A damaged part stays alone, so that it spoils
    /// no other.
    pub fn follows(&self, that: &Self) -> bool {
        let Some((ours, theirs)) = self.part.zip(that.part) else {
            return false;
        };
        let is_linked = match that.end {
            End::Rotated(link, _) => ours.previous == Some(link),
            // It has all its bytes once there is a next one, and the reader checks the link.
            End::Growing => true,
            _ => false,
        };
        is_linked
            && self.end != End::Damaged
            && ours.recording == theirs.recording
            && ours.number - 1 == theirs.number
    }
}

/// Puts each file in one list, with the parts that follow on from each other together and in order.
pub(super) fn join(files: Vec<Examined>) -> Vec<Vec<Examined>> {
    let (mut parts, whole): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.part.is_some());
    parts.sort_by_key(|file| file.part.map(|part| part.number));
    let mut chains = Vec::from_iter(whole.into_iter().map(|file| vec![file]));
    // For each recording, the places of its lists.
    let mut places: HashMap<_, Vec<usize>> = HashMap::new();
    for next in parts {
        let own = places
            .entry(next.part.map(|part| part.recording))
            .or_default();
        let last = |place: &usize| chains[*place].last().expect("no list is empty");
        // Where a recording has been copied, each folder keeps to its own parts.
        let is_elsewhere =
            |place: &usize| last(place).file.path.parent() != next.file.path.parent();
        match own
            .iter()
            .copied()
            .filter(|place| next.follows(last(place)))
            .min_by_key(is_elsewhere)
        {
            Some(place) => chains[place].push(next),
            None => {
                own.push(chains.len());
                chains.push(vec![next]);
            }
        }
    }
    chains
}

pub(super) fn arrival(chain: Vec<Examined>) -> Arrival {
    Arrival {
        files: chain.into_iter().map(|examined| examined.file).collect(),
    }
}

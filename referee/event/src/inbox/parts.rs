//! Finding the files that are parts of one recording. They are known by their hashes, whatever they
//! are called.

use std::collections::BTreeMap;
use std::time::Duration;

use reprise_schema::{Ending, Entry, Header, Link, Tally, Trace};

use super::{TraceFile, TraceFiles};

/// A file, with what [`join`] must know of it.
#[derive(Clone)]
pub(super) struct ScannedFile {
    pub file: TraceFile,
    pub part: Option<Part>,
    pub end: End,
}

/// Where a file belongs in a rotated recording.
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
    /// The run ends here. The link tells it from any other file.
    Final(Link),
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
            Some(_) => Self::Final(entries.link()),
            None => Self::Short,
        }
    }
}

impl ScannedFile {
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

    /// Whether both are whole parts with the same bytes.
    fn is_copy_of(&self, that: &Self) -> bool {
        matches!(self.end, End::Rotated(..) | End::Final(_)) && self.end == that.end
    }
}

/// Sorts files into chains, each of which has parts that follow on from each other, in order. A
/// file that is no part is a chain by itself.
pub(super) fn join(files: Vec<ScannedFile>) -> Vec<Vec<ScannedFile>> {
    let mut chains = Vec::new();
    let mut recordings: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for file in files {
        match file.part {
            Some(part) => {
                let parts = recordings.entry(part.recording).or_default();
                parts.entry(part.number).or_default().push(file);
            }
            None => chains.push(vec![file]),
        }
    }
    let mut joined = Vec::from_iter(recordings.into_values().flat_map(join_recording));
    joined.sort_by(|one, other| one[0].file.path.cmp(&other[0].file.path));
    chains.extend(joined);
    chains
}

/// Takes the files of one recording, by their numbers. Some may be copies of others.
fn join_recording(parts: BTreeMap<u32, Vec<ScannedFile>>) -> Vec<Vec<ScannedFile>> {
    let mut chains: Vec<Vec<ScannedFile>> = Vec::new();
    for mut candidates in parts.into_values() {
        // The oldest chain chooses first, so that a stray copy of a part cannot split it.
        for chain in &mut chains {
            let last = chain.last().expect("no chain is empty");
            let is_elsewhere =
                |next: &ScannedFile| next.file.path.parent() != last.file.path.parent();
            let following = candidates
                .iter()
                .enumerate()
                .filter(|(_, next)| next.follows(last));
            if let Some((index, _)) = following.min_by_key(|(_, next)| is_elsewhere(next)) {
                chain.push(candidates.remove(index));
            }
        }
        chains.extend(candidates.into_iter().map(|file| vec![file]));
    }

    // Copies of only some parts hold nothing that a longer chain lacks.
    let is_within = |short: &[ScannedFile], long: &[ScannedFile]| {
        let is_copied = |part: &ScannedFile| long.iter().any(|other| part.is_copy_of(other));
        short.len() < long.len() && short.iter().all(is_copied)
    };
    let is_needed = |chain: &&Vec<ScannedFile>| !chains.iter().any(|long| is_within(chain, long));
    chains.iter().filter(is_needed).cloned().collect()
}

pub(super) fn arrival(chain: Vec<ScannedFile>) -> TraceFiles {
    TraceFiles {
        files: chain.into_iter().map(|scanned| scanned.file).collect(),
    }
}

//! Numbering the bytes of sources, and finding from numbers which bytes they are.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use reprise_flow::{How, LAST_NUMBER, Label, OffsetLabel, Sets};
use reprise_pass::{limit, offsets};

use crate::details::{SourceBytes, SourceDetails};

limit!(
    static BYTES = "taint-bytes",
    1023 << 20,
    "bytes of sources",
    "`taint` does not label further bytes",
);
limit!(
    static PIECES = "taint-pieces",
    1 << 22,
    "separate runs of bytes from sources",
    "`taint` does not label further bytes",
);
const STREAMS_SHOWN: usize = 4;

/// A file, a connection, or one process's memory.
struct Stream {
    source: String,
    /// Which of the source's streams it is, if that has several.
    name: Option<String>,
    /// For each offset, its number less itself.
    numbers: RangeMap<u64, u64>,
}

struct Piece {
    first: u32,
    stream: usize,
    offset: u64,
}

/// Which byte of which source each number stands for.
#[derive(Default)]
pub struct Origins {
    streams: Vec<Stream>,
    pieces: Vec<Piece>,
    pub count: u32,
    /// Some bytes got no number.
    pub overflowed: bool,
}

/// What the labels of a buffer come to.
pub struct Summary {
    /// The offsets in the buffer that have any.
    pub offsets: RangeSet<u64>,
    pub numbers: RangeSet<u32>,
    pub how: How,
    pub is_exact: bool,
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            offsets: RangeSet::new(),
            numbers: RangeSet::new(),
            how: How::Compared,
            is_exact: true,
        }
    }
}

/// Most runs continue the one before, and so need no search.
fn insert_all<T: Ord + Copy>(set: &mut RangeSet<T>, runs: impl Iterator<Item = Range<T>>) {
    let last = runs.reduce(|last, next| {
        if next.start <= last.end && last.start <= next.end {
            return last.start.min(next.start)..last.end.max(next.end);
        }
        set.insert(last);
        next
    });
    set.extend(last);
}

impl Summary {
    pub fn add(&mut self, offset: u64, labels: &[OffsetLabel], sets: &Sets) {
        let labelled = || (offset..).zip(labels).filter(|(_, label)| !label.is_none());
        insert_all(
            &mut self.offsets,
            labelled().map(|(offset, _)| offset..offset + 1),
        );
        insert_all(
            &mut self.numbers,
            labelled().flat_map(|(_, &label)| sets.runs(label)),
        );
        self.how = labelled()
            .map(|(_, label)| label.how())
            .fold(self.how, How::max);
        self.is_exact &= !labels.iter().any(|label| label.is_widened());
    }

    pub fn of(labels: &[OffsetLabel], sets: &Sets) -> Self {
        let mut summary = Self::default();
        summary.add(0, labels, sets);
        summary
    }

    /// From its first number to its last, if it has any.
    pub fn hull(&self) -> Option<Range<u32>> {
        Some(self.numbers.first()?.start..self.numbers.last()?.end)
    }
}

impl Origins {
    pub fn open(&mut self, source: String, name: Option<String>) -> Option<usize> {
        let has_room = PIECES.allows(self.streams.len() + 1);
        self.overflowed |= !has_room;
        has_room.then(|| {
            self.streams.push(Stream {
                source,
                name,
                numbers: RangeMap::new(),
            });
            self.streams.len() - 1
        })
    }

    /// A byte that is read again has the same label. Beyond the limits, there are none.
    pub fn labels(&mut self, stream: usize, offset: u64, length: usize) -> Vec<OffsetLabel> {
        let wanted = offset..offset.saturating_add(length as u64);
        let numbers = &mut self.streams[stream].numbers;
        for gap in Vec::from_iter(numbers.gaps(&wanted)) {
            let first = self.count + 1;
            let size = (gap.end - gap.start) as u32;
            let last = self.count + size;
            if !BYTES.allows(last) || last > LAST_NUMBER || !PIECES.allows(self.pieces.len() + 1) {
                self.overflowed = true;
                return Vec::new();
            }
            let continues = |last: &Piece| {
                last.stream == stream && last.offset + u64::from(first - last.first) == gap.start
            };
            if !self.pieces.last().is_some_and(continues) {
                self.pieces.push(Piece {
                    first,
                    stream,
                    offset: gap.start,
                });
            }
            numbers.insert(gap.clone(), u64::from(first).wrapping_sub(gap.start));
            self.count += size;
        }
        let runs = numbers.overlapping(&wanted).flat_map(|(run, &shift)| {
            (run.start.max(wanted.start)..run.end.min(wanted.end))
                .map(move |offset| offset.wrapping_add(shift))
        });
        runs.map(|number| OffsetLabel::of(number as u32)).collect()
    }

    pub fn name(&self, stream: usize) -> String {
        let Stream { source, name, .. } = &self.streams[stream];
        name.as_ref()
            .map_or_else(|| source.clone(), |name| format!("{source} ({name})"))
    }

    /// Which bytes of which sources have these numbers, as text and as a list.
    pub fn describe(&self, numbers: &RangeSet<u32>) -> (String, Vec<SourceBytes>) {
        let mut streams = BTreeMap::<usize, RangeSet<u64>>::new();
        for run in numbers.iter() {
            let first = self
                .pieces
                .partition_point(|piece| piece.first <= run.start)
                - 1;
            for (index, piece) in (first..)
                .zip(&self.pieces[first..])
                .take_while(|(_, piece)| piece.first < run.end)
            {
                let end = self
                    .pieces
                    .get(index + 1)
                    .map_or(run.end, |next| next.first.min(run.end));
                let offset = |number: u32| piece.offset + u64::from(number - piece.first);
                streams
                    .entry(piece.stream)
                    .or_default()
                    .insert(offset(run.start.max(piece.first))..offset(end));
            }
        }
        let each = streams
            .iter()
            .take(STREAMS_SHOWN)
            .map(|(&stream, set)| format!("{} of {}", offsets::text(set), self.name(stream)));
        let more = (streams.len() > STREAMS_SHOWN)
            .then(|| format!("{} more", streams.len() - STREAMS_SHOWN));
        let listed = streams.iter().map(|(&stream, set)| {
            let Stream { source, name, .. } = &self.streams[stream];
            SourceBytes {
                source: SourceDetails {
                    source: source.clone(),
                    stream: name.clone(),
                },
                offsets: offsets::runs(set),
            }
        });
        (
            Vec::from_iter(each.chain(more)).join(" and "),
            listed.collect(),
        )
    }
}

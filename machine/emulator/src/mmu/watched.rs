//! Which parts of each frame an observer watches. The answers are cached, since searching the lists
//! at each TLB miss would be slow.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;
use reprise_pc::{Frame, PAGE_SIZE, PhysAddr, Ram};

use crate::hooks::{Watches, Watchlist};

const ENTRIES: usize = 4096;

/// A set of numbers with one bit for each value of their low 12 bits. It may hold a number that was
/// never inserted.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct BloomFilter([u64; ENTRIES / 64]);

impl BloomFilter {
    pub const EMPTY: Self = Self([0; _]);
    pub const FULL: Self = Self([u64::MAX; _]);

    pub fn insert(&mut self, number: usize) {
        self.0[number % ENTRIES / 64] |= 1 << (number % 64);
    }

    pub fn may_hold(&self, number: usize) -> bool {
        self.0[number % ENTRIES / 64] >> (number % 64) & 1 != 0
    }
}

/// What is watched in one frame.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Watch {
    /// One more than the frame's number.
    key: usize,
    pub reads: bool,
    pub written_lines: u64,
}

/// The watches in force, and the cache.
#[derive(Zeroable)]
pub(crate) struct Watched {
    /// Indexed by the low bits of the frame's number.
    cache: [Watch; ENTRIES],
    watches: Option<Box<Watches>>,
}

impl Watched {
    #[inline]
    pub fn of(&mut self, frame: Frame) -> Watch {
        let entry = &mut self.cache[frame.0 % ENTRIES];
        let key = frame.0 + 1;
        if entry.key != key {
            let watches = self.watches.get_or_insert_default();
            let page = frame.address()..frame.address() + PAGE_SIZE as u64;
            let offset =
                |address: PhysAddr| (address.clamp(page.start, page.end).0 - page.start.0) as usize;
            let spans = watches
                .writes
                .iter()
                .flat_map(|list| list.overlapping(&page));
            let written_lines = spans.fold(0, |lines, span| {
                lines | Ram::lines(offset(span.start)..offset(span.end))
            });
            *entry = Watch {
                key,
                reads: watches.reads.iter().any(|list| list.overlaps(&page)),
                written_lines,
            };
        }
        *entry
    }

    /// Takes new watches, forgets what has changed, and returns the frames that have gained a
    /// watch, if any have.
    pub fn change(&mut self, new: Watches) -> Option<BloomFilter> {
        let watches = &mut **self.watches.get_or_insert_default();
        let lost = watches.not_in(&new);
        let gained = new.not_in(watches);
        *watches = new;
        let mut filter = None;
        for (lost, gained) in [(lost.reads, gained.reads), (lost.writes, gained.writes)] {
            let mut spans: Vec<_> = spans(&lost, false).chain(spans(&gained, true)).collect();
            spans.sort_by_key(|(span, _)| (span.start, span.end));
            // A list that has been changed still holds most of what it did.
            let runs = spans.chunk_by(|(one, _), (other, _)| one == other);
            for run in runs.filter(|run| run.iter().all(|&(_, is_new)| is_new == run[0].1)) {
                let (span, is_new) = run[0];
                for frame in
                    (span.start.frame().0..=PhysAddr(span.end.0 - 1).frame().0).take(ENTRIES)
                {
                    self.cache[frame % ENTRIES].key = 0;
                    if is_new {
                        filter.get_or_insert(BloomFilter::EMPTY).insert(frame);
                    }
                }
            }
        }
        filter
    }

    pub fn forget(&mut self) {
        self.cache.fill(Watch::zeroed());
        self.watches = None;
    }
}

fn spans(lists: &[Arc<Watchlist>], is_new: bool) -> impl Iterator<Item = (&Range<PhysAddr>, bool)> {
    lists
        .iter()
        .flat_map(|list| list.iter())
        .map(move |span| (span, is_new))
}

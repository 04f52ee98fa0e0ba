//! Labels that say exactly which bytes of the sources one byte was made from.
//!
//! Each byte of a source has a number. Nearly all labels are one run of numbers, which fits in the
//! label itself and joins another with no memory to look at. The rest are kept in a table.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::label::{Label, Lookup};
use crate::rules::Lookups;

const BITS: u32 = 30;
/// Numbers are from 1 up to this.
pub const LAST_NUMBER: u32 = (1 << BITS) - 1;
/// Past these three, a label is widened: it loses no origin, may gain some, and says so.
///
/// With more runs than this, the two that are nearest become one.
const EXACT_RUNS: usize = 16;
/// Once the table has this many, or has been asked that often, a new set becomes one run from its
/// first to its last.
const EXACT_SETS: usize = 1 << 19;
const EXACT_JOINS: usize = 1 << 21;
const RECENT: usize = 1 << 12;

/// The first and the last number of a run, or else an index into [`Sets`] and zero; and above those
/// its marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OffsetLabel(u64);

/// The closest way in which any of a byte's origins bears on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    Compared,
    LookedUp,
    Direct,
}

impl OffsetLabel {
    const WIDENED: u64 = 1 << 61;
    const DATA: u64 = 1 << 62;
    const DIRECT: u64 = 1 << 63;
    const NUMBERS: u64 = (1 << (2 * BITS)) - 1;

    pub fn of(number: u32) -> Self {
        Self(Self::run(number, number) | Self::DATA | Self::DIRECT)
    }

    fn run(first: u32, last: u32) -> u64 {
        u64::from(last) << BITS | u64::from(first)
    }

    #[inline]
    fn ends(self) -> (u32, u32) {
        (
            self.0 as u32 & LAST_NUMBER,
            (self.0 >> BITS) as u32 & LAST_NUMBER,
        )
    }

    pub fn how(self) -> How {
        match (self.0 & Self::DIRECT, self.0 & Self::DATA) {
            (0, 0) => How::Compared,
            (0, _) => How::LookedUp,
            _ => How::Direct,
        }
    }

    /// Whether it may name bytes that had no part in it.
    pub fn is_widened(self) -> bool {
        self.0 & Self::WIDENED != 0
    }
}

impl Label for OffsetLabel {
    type Table = Sets;

    const NONE: Self = Self(0);

    #[inline(always)]
    fn union(self, other: Self, sets: &mut Sets) -> Self {
        sets.union(self, other)
    }

    #[inline]
    fn compared(self) -> Self {
        Self(self.0 & !(Self::DATA | Self::DIRECT))
    }

    #[inline]
    fn looked_up(self, lookup: Lookup) -> Self {
        match lookup.lookups == Lookups::All || self.how() != How::Compared {
            true => Self(self.0 & !Self::DIRECT),
            false => Self::NONE,
        }
    }
}

type Runs = [(u32, u32)];

/// The table of the labels that are more than one run of numbers.
pub struct Sets {
    sets: Vec<Box<Runs>>,
    /// Of each, its first and its last number.
    hulls: Vec<(u32, u32)>,
    indices: FxHashMap<Box<Runs>, u32>,
    /// Two labels' numbers, and what they make.
    recent: Vec<[u64; 3]>,
    joins: usize,
}

impl Default for Sets {
    fn default() -> Self {
        Self {
            sets: Vec::new(),
            hulls: Vec::new(),
            indices: FxHashMap::default(),
            joins: 0,
            recent: vec![[0; 3]; RECENT],
        }
    }
}

impl Sets {
    #[inline(always)]
    pub fn union(&mut self, one: OffsetLabel, other: OffsetLabel) -> OffsetLabel {
        if one == other || one.is_none() || other.is_none() {
            return OffsetLabel(one.0 | other.0);
        }
        let (a, b) = one.ends();
        let (c, d) = other.ends();
        let touch = b != 0 && d != 0 && a <= d + 1 && c <= b + 1;
        let numbers = if touch {
            OffsetLabel::run(a.min(c), b.max(d))
        } else {
            self.scattered(one, other)
        };
        OffsetLabel(numbers | (one.0 | other.0) & !OffsetLabel::NUMBERS)
    }

    pub fn runs(&self, label: OffsetLabel) -> impl Iterator<Item = Range<u32>> {
        let (own, listed) = match label.ends() {
            (0, _) => (None, &[][..]),
            (index, 0) => (None, &*self.sets[index as usize - 1]),
            run => (Some(run), &[][..]),
        };
        own.into_iter()
            .chain(listed.iter().copied())
            .map(|(first, last)| first..last + 1)
    }

    fn hull(&self, label: OffsetLabel) -> (u32, u32) {
        match label.ends() {
            (index, 0) => self.hulls[index as usize - 1],
            run => run,
        }
    }

    #[inline(never)]
    fn scattered(&mut self, one: OffsetLabel, other: OffsetLabel) -> u64 {
        let asked = [one, other].map(|label| label.0 & OffsetLabel::NUMBERS);
        if asked[0] == asked[1] {
            return asked[0];
        } else if self.sets.len() == EXACT_SETS || self.joins == EXACT_JOINS {
            let (a, b) = self.hull(one);
            let (c, d) = self.hull(other);
            return OffsetLabel::run(a.min(c), b.max(d)) | OffsetLabel::WIDENED;
        }
        let slot = (asked[0]
            .wrapping_mul(31)
            .wrapping_add(asked[1])
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> 40) as usize
            % RECENT;
        if self.recent[slot][..2] != asked {
            self.recent[slot] = [asked[0], asked[1], self.join(one, other)];
        }
        self.recent[slot][2]
    }

    fn join(&mut self, one: OffsetLabel, other: OffsetLabel) -> u64 {
        self.joins += 1;
        let mut runs = Vec::from_iter(
            self.runs(one)
                .chain(self.runs(other))
                .map(|run| (run.start, run.end - 1)),
        );
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let touch = next.0 <= run.1 + 1;
            run.1 = if touch { run.1.max(next.1) } else { run.1 };
            touch
        });
        let widened = if runs.len() > EXACT_RUNS {
            OffsetLabel::WIDENED
        } else {
            0
        };
        while runs.len() > EXACT_RUNS {
            let nearest = (1..runs.len())
                .min_by_key(|&next| runs[next].0 - runs[next - 1].1)
                .expect("there are several");
            runs[nearest - 1].1 = runs.remove(nearest).1;
        }
        if let [(first, last)] = runs[..] {
            return OffsetLabel::run(first, last);
        }
        let index = self.indices.entry(runs.into()).or_insert_with_key(|runs| {
            self.hulls.push((runs[0].0, runs[runs.len() - 1].1));
            self.sets.push(runs.clone());
            self.sets.len() as u32
        });
        u64::from(*index) | widened
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_union_loses_nothing_and_adds_nothing_unless_it_says_so() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sets = Sets::default();
        let mut pool = Vec::from_iter(
            (1..200).map(|number| (OffsetLabel::of(number), BTreeSet::from([number]))),
        );
        for round in 0..3000 {
            sets.joins = if round < 2500 { 0 } else { EXACT_JOINS };
            let [one, other] = [(); 2].map(|()| &pool[rng.usize(..pool.len())]);
            let label = sets.union(one.0, other.0);
            let truth = &one.1 | &other.1;
            let named = BTreeSet::from_iter(sets.runs(label).flatten());
            assert!(
                named.is_superset(&truth) && (label.is_widened() || named == truth),
                "{named:?} {truth:?}"
            );
            pool.push((label, truth));
        }
        let widened = pool.iter().filter(|(label, _)| label.is_widened()).count();
        assert!((1..pool.len() / 2).contains(&widened), "{widened}");
    }
}

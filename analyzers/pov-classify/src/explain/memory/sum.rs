//! An address as a sum of terms, while its [pointer](super::pointer) is sought.

use std::ops::Range;

use super::history::Access;
use super::space::Space;

/// A search ends if it has more terms than this to follow.
const TERM_BUDGET: usize = 16;
/// So many are kept of the accesses that the terms passed through.
const ACCESS_BUDGET: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spot {
    /// A general register, by its number.
    Register(usize),
    Memory(u64),
}

#[derive(Clone, Copy)]
pub struct Term {
    pub spot: Spot,
    /// In bytes.
    pub size: usize,
    /// For a register, all that it holds.
    pub value: u64,
    pub factor: i64,
}

impl Term {
    /// The part of its value that counts.
    pub fn number(&self) -> u64 {
        self.value & u64::MAX >> (64 - 8 * self.size.clamp(1, 8))
    }

    pub fn overlaps(&self, span: &Range<u64>) -> bool {
        matches!(self.spot, Spot::Memory(address)
            if address < span.end && span.start < address.saturating_add(self.size as u64))
    }
}

/// Where an address came from.
#[derive(Debug, PartialEq, Eq)]
pub struct Origin {
    /// The pointer, as it was before anything was added to it.
    pub base: Option<u64>,
    /// The size of an element, if an index was added and is known to be no difference of pointers.
    pub stride: Option<u64>,
    /// The position at which an offset was first added to the base.
    pub offset_at: Option<u64>,
    /// The loads and stores by pointer that the base and the offsets passed through, newest first.
    pub through: Vec<Access>,
}

#[derive(Default)]
pub struct Sum {
    open: Vec<Term>,
    /// The terms that are followed no further, each a value and its factor.
    settled: Vec<(u64, i64)>,
    through: Vec<Access>,
    /// The two oldest values that the pointer had, newer first, each with where it was made.
    pointers: [Option<(u64, u64)>; 2],
}

impl Sum {
    pub fn is_open(&self) -> bool {
        (1..=TERM_BUDGET).contains(&self.open.len())
    }

    pub fn add(&mut self, mut term: Term) {
        let is_same = |other: &Term| other.spot == term.spot && other.size == term.size;
        if let Some(index) = self.open.iter().position(is_same) {
            term.factor = term
                .factor
                .wrapping_add(self.open.swap_remove(index).factor);
        }
        if term.factor != 0 {
            self.open.push(term);
        }
    }

    /// Removes the open terms that are like this.
    pub fn take(&mut self, is_wanted: impl Fn(&Term) -> bool) -> Vec<Term> {
        self.open.extract_if(.., |term| is_wanted(term)).collect()
    }

    pub fn settle(&mut self, value: u64, factor: i64) {
        self.settled.push((value, factor));
    }

    /// The pointer had this value from this position on.
    pub fn note_pointer(&mut self, value: u64, at: u64) {
        if self.pointers[1].is_some_and(|(newer, _)| newer != value) {
            self.pointers[0] = self.pointers[1];
        }
        self.pointers[1] = Some((value, at));
    }

    pub fn pass_through(&mut self, access: Access) {
        if self.through.len() < ACCESS_BUDGET {
            self.through.push(access);
        }
    }

    pub fn origin(self, space: &Space) -> Origin {
        self.origin_among(|value| space.is_address(value))
    }

    fn origin_among(self, is_address: impl Fn(u64) -> bool) -> Origin {
        let open = self.open.iter().map(|term| (term.number(), term.factor));
        let (pointers, offsets): (Vec<_>, Vec<_>) = open
            .chain(self.settled)
            .partition(|&(value, _)| is_address(value));
        // An offset that was not followed to its end may be a difference of pointers.
        let is_plain =
            pointers.len() == 1 && self.open.iter().all(|term| is_address(term.number()));
        let stride = offsets
            .iter()
            .map(|(_, factor)| factor.unsigned_abs())
            .min();
        let base = lone_pointer(&pointers);
        let mut values = self.pointers.into_iter().flatten();
        let first_moved = values.rfind(|&(value, _)| Some(value) != base);
        Origin {
            base,
            offset_at: first_moved.map(|(_, at)| at),
            stride: stride.filter(|&stride| is_plain && stride > 0),
            through: self.through,
        }
    }
}

/// What is left once each pointer that was subtracted has cancelled the nearest that was added.
fn lone_pointer(pointers: &[(u64, i64)]) -> Option<u64> {
    let with_factor = |wanted: i64| {
        let terms = pointers.iter().filter(move |(_, factor)| *factor == wanted);
        Vec::from_iter(terms.map(|&(value, _)| value))
    };
    let mut added = with_factor(1);
    let subtracted = with_factor(-1);
    let is_plain = added.len() + subtracted.len() == pointers.len();
    if !is_plain || added.len() != subtracted.len() + 1 || added.len() > TERM_BUDGET {
        return None;
    }
    for value in subtracted {
        let nearest = (0..added.len()).min_by_key(|&index| added[index].abs_diff(value))?;
        added.swap_remove(nearest);
    }
    added.pop()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(settled: &[(u64, i64)], open: &[u64]) -> (Option<u64>, Option<u64>) {
        let mut sum = Sum {
            settled: settled.into(),
            ..Sum::default()
        };
        for (number, &value) in open.iter().enumerate() {
            sum.add(Term {
                spot: Spot::Register(number),
                size: 8,
                value,
                factor: 1,
            });
        }
        let origin = sum.origin_among(|value| value >= 0x1000);
        (origin.base, origin.stride)
    }

    #[test]
    fn an_index_has_the_size_of_an_element_as_its_factor() {
        assert_eq!(origin(&[(3, 32)], &[0x5000]), (Some(0x5000), Some(32)));
    }

    #[test]
    fn a_pointer_that_was_moved_has_its_new_place_as_its_base() {
        let moved = [(0x5010, 1), (0x9000, 1), (0x5000, -1), (3, 1)];
        assert_eq!(origin(&moved, &[]), (Some(0x9000), None));
    }

    #[test]
    fn nothing_is_made_of_two_pointers_or_of_an_offset_whose_source_is_unknown() {
        assert_eq!(origin(&[(0x5000, 1), (0x9000, 1)], &[]), (None, None));
        assert_eq!(origin(&[(0x5000, 1)], &[0x80]), (Some(0x5000), None));
    }
}

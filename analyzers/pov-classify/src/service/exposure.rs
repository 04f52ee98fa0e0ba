//! How much of a flag the labelled bytes of one reply give away.
//!
//! An encoding or a cipher works through a flag a few bytes at a time, so each byte that it makes
//! covers little that earlier bytes did not. That holds even where its state has the labels of all
//! that went before, as in CBC or a compressor. A hash, a checksum and the state that a cipher
//! keeps for later replies cover the whole flag at one stroke, and so count for nothing.

use std::ops::{BitOrAssign, RangeInclusive};

use reprise_flow::FlagLabel;

use super::flags::KnownFlag;

/// The most that one byte can newly carry: a cipher's block, or a vector register.
pub const BLOCK: usize = 16;

/// A set of a flag's offsets.
#[derive(Clone, Copy, Default)]
pub struct Coverage([u64; 4]);

impl Coverage {
    fn of(offsets: RangeInclusive<u8>) -> Self {
        let mut coverage = Self::default();
        for offset in offsets {
            coverage.0[usize::from(offset / 64)] |= 1 << (offset % 64);
        }
        coverage
    }

    pub fn count(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// How many offsets there are from its first to its last.
    pub fn span(self) -> usize {
        let has = |offset: &usize| self.0[offset / 64] >> (offset % 64) & 1 == 1;
        let mut offsets = (0..64 * self.0.len()).filter(has);
        let first = offsets.next();
        first.map_or(0, |first| offsets.next_back().unwrap_or(first) - first + 1)
    }

    fn contains(self, other: Self) -> bool {
        let mut both = other;
        both |= self;
        both.0 == self.0
    }

    /// Whether it has enough of a flag to be a leak. A compressor's output may lack the labels of
    /// half of a flag, here and there. One half in a row is only a half, unless it is the core.
    pub fn is_most_of(self, flag: &KnownFlag) -> bool {
        let offsets = flag.offsets();
        let has_core = |core| self.contains(Self::of(core));
        2 * self.count() >= offsets && 3 * self.span() >= 2 * offsets
            || flag.core().is_some_and(has_core)
    }
}

impl BitOrAssign for Coverage {
    fn bitor_assign(&mut self, other: Self) {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            *word |= other;
        }
    }
}

/// How much of a flag has left, from the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// Nothing that could be read as the flag.
    Nothing,
    /// Too little to be a leak by itself.
    Part,
    /// As many bytes as it has, each made from much of it. A hash gives that, and so does RSA.
    Scrambled,
    Most,
    Whole,
}

#[derive(Default)]
pub struct Exposure {
    pub covered: Coverage,
    /// The bytes that carry what is covered, and how many of those owe nothing to another flag.
    carriers: usize,
    unmixed: usize,
    /// The most that one of those has added.
    longest_step: usize,
    /// The bytes that cover too much to carry it.
    scrambled: usize,
}

impl Exposure {
    /// Takes the next byte, and says whether it has covered more.
    pub fn add(&mut self, label: FlagLabel) -> bool {
        let mut covered = Coverage::of(label.offsets());
        covered |= self.covered;
        let step = covered.count() - self.covered.count();
        if step > BLOCK {
            self.scrambled += 1;
            return false;
        }
        self.covered = covered;
        self.carriers += 1;
        self.unmixed += usize::from(!label.is_mixed());
        self.longest_step = self.longest_step.max(step);
        step > 0
    }

    pub fn extent(&self, flag: &KnownFlag) -> Extent {
        let offsets = flag.offsets();
        let count = self.covered.count();
        // Compression may halve a flag. A checksum of a short one is shorter than it is.
        let has_room = 2 * self.carriers >= count && self.carriers >= self.longest_step;
        // A hash of several flags may end with the label of the last few bytes that it took.
        let is_telling = has_room && (self.unmixed > 0 || count > BLOCK);
        match self.covered.is_most_of(flag) {
            true if is_telling && count == offsets => Extent::Whole,
            true if is_telling => Extent::Most,
            _ if self.scrambled >= offsets => Extent::Scrambled,
            _ if is_telling && count > 0 => Extent::Part,
            _ => Extent::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use reprise_flow::Label;

    use super::*;

    const LENGTH: u8 = 38;

    /// Of bytes that are each made from the flag's offsets from one number to another.
    fn extent(bytes: impl IntoIterator<Item = (u8, u8)>) -> Extent {
        let mut exposure = Exposure::default();
        for (first, last) in bytes {
            let [first, last] = [first, last].map(|it| FlagLabel::new(1, it.min(LENGTH - 1), 0));
            exposure.add(first.union(last, &mut ()));
        }
        exposure.extent(&KnownFlag {
            text: "x".repeat(LENGTH.into()).into(),
            length: LENGTH.into(),
            is_of_file: false,
        })
    }

    #[test]
    fn encodings_and_ciphers_give_the_flag_away() {
        let reversed = (0..LENGTH).rev().map(|index| (index, index));
        let base64 = (0..51).map(|index| (index * 3 / 4, index * 3 / 4 + 1));
        let chained_blocks = (0..48).map(|index| (0, index / 16 * 16 + 15));
        assert_eq!(extent(reversed), Extent::Whole);
        assert_eq!(extent(base64), Extent::Whole);
        assert_eq!(extent(chained_blocks), Extent::Whole);
        assert_eq!(extent((1..LENGTH).map(|it| (it, it))), Extent::Most);
        assert_eq!(
            extent((0..LENGTH).step_by(2).map(|it| (it, it))),
            Extent::Most
        );
        assert_eq!(extent((0..LENGTH / 2).map(|it| (it, it))), Extent::Part);
    }

    #[test]
    fn checksums_and_hashes_do_not() {
        assert_eq!(extent([(0, LENGTH); 8]), Extent::Nothing);
        assert_eq!(extent([(0, 15), (16, 31), (32, LENGTH)]), Extent::Nothing);
        assert_eq!(extent([(0, LENGTH); 64]), Extent::Scrambled);
    }
}

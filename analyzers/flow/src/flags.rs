//! Labels that say which part of which flag a byte was made from.
//!
//! A label names one flag, and the first and last of its offsets that had a part. So it fits in a
//! word, a join looks at no memory, and nothing blurs however many flags there are. The width of
//! that span tells an encoding, which keeps it narrow, from a hash, which soon covers the flag.

use std::ops::RangeInclusive;

use crate::label::{Label, Lookup};

/// A byte that is made from no more of a flag than this may well be an index into a table.
const INDEX_SPAN: u8 = 4;
/// So may one that is made from a whole word, as the digits of a number are.
const WORD_SPAN: u8 = 8;

/// From the lowest bit: the first offset, the last, the journey, the flag, and a mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlagLabel(u64);

impl FlagLabel {
    /// Flags are numbered from 1 up to this.
    pub const LAST_FLAG: u32 = (1 << 21) - 1;
    pub const LAST_JOURNEY: u32 = (1 << 26) - 1;

    const JOURNEY_SHIFT: u32 = 16;
    const FLAG_SHIFT: u32 = 42;
    const JOURNEY: u64 = (Self::LAST_JOURNEY as u64) << Self::JOURNEY_SHIFT;
    const FLAG: u64 = (Self::LAST_FLAG as u64) << Self::FLAG_SHIFT;
    const MIXED: u64 = 1 << 63;

    /// The label of the flag's own byte at this offset.
    pub fn new(flag: u32, offset: u8, journey: u32) -> Self {
        let flag = u64::from(flag & Self::LAST_FLAG) << Self::FLAG_SHIFT;
        Self(flag | u64::from(u16::from_le_bytes([offset; 2]))).with_journey(journey)
    }

    pub fn flag(self) -> u32 {
        ((self.0 & Self::FLAG) >> Self::FLAG_SHIFT) as u32
    }

    /// The owner's number for the way by which the byte came. A join keeps the greater.
    pub fn journey(self) -> u32 {
        ((self.0 & Self::JOURNEY) >> Self::JOURNEY_SHIFT) as u32
    }

    pub fn with_journey(self, journey: u32) -> Self {
        Self(self.0 & !Self::JOURNEY | u64::from(journey) << Self::JOURNEY_SHIFT & Self::JOURNEY)
    }

    pub fn offsets(self) -> RangeInclusive<u8> {
        self.first()..=self.last()
    }

    /// Whether another flag had a part in it too.
    pub fn is_mixed(self) -> bool {
        self.0 & Self::MIXED != 0
    }

    /// Whether it was made from one byte of one flag.
    pub fn is_exact(self) -> bool {
        !self.is_none() && !self.is_mixed() && self.spread() == 0
    }

    #[inline(always)]
    fn first(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    fn last(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[inline(always)]
    fn spread(self) -> u8 {
        self.last().wrapping_sub(self.first())
    }
}

impl Label for FlagLabel {
    type Table = ();

    const NONE: Self = Self(0);

    /// Of two flags the narrower stays. The wider is the one that lingers in a cipher's state.
    #[inline(always)]
    fn union(self, other: Self, (): &mut ()) -> Self {
        if self == other || self.is_none() || other.is_none() {
            return Self(self.0 | other.0);
        }
        if (self.0 ^ other.0) & Self::FLAG != 0 {
            let narrower = std::cmp::min_by_key(other, self, |label| label.spread());
            return Self(narrower.0 | Self::MIXED);
        }
        let first = self.first().min(other.first());
        let last = self.last().max(other.last());
        let journey = (self.0 & Self::JOURNEY).max(other.0 & Self::JOURNEY);
        let rest = (self.0 | other.0) & (Self::FLAG | Self::MIXED);
        Self(rest | journey | u64::from(u16::from_le_bytes([first, last])))
    }

    #[inline(always)]
    fn compared(self) -> Self {
        Self::NONE
    }

    /// A small table carries data, as in base64 or AES. So does a pointer that a character or two
    /// have chosen, as an interpreter's small numbers are. A hash only chooses what it finds.
    #[inline(always)]
    fn looked_up(self, lookup: Lookup) -> Self {
        let carries = match lookup.is_wide {
            true => lookup.has_small_index && self.spread() < INDEX_SPAN,
            false => lookup.has_small_index || self.spread() < WORD_SPAN && !self.is_mixed(),
        };
        if carries { self } else { Self::NONE }
    }

    /// A flag's own bytes are not changed by the pointer through which they are read.
    #[inline(always)]
    fn loaded_through(self, address: Self, (): &mut ()) -> Self {
        let is_wider = self.spread() > address.spread().max(INDEX_SPAN);
        match self.is_none() || is_wider && !address.is_none() {
            true => address,
            false => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(flag: u32, offsets: RangeInclusive<u8>, journey: u32) -> FlagLabel {
        let labels = offsets.map(|offset| FlagLabel::new(flag, offset, journey));
        labels.fold(FlagLabel::NONE, |all, label| all.union(label, &mut ()))
    }

    #[test]
    fn a_join_within_a_flag_spans_both_and_keeps_the_later_journey() {
        let flag = FlagLabel::LAST_FLAG;
        let joined =
            span(flag, 3..=4, FlagLabel::LAST_JOURNEY).union(span(flag, 255..=255, 2), &mut ());
        assert_eq!(joined.flag(), flag);
        assert_eq!(joined.offsets(), 3..=255);
        assert_eq!(joined.journey(), FlagLabel::LAST_JOURNEY);
        assert!(!joined.is_mixed());
    }

    #[test]
    fn a_plain_load_keeps_a_wide_label() {
        let hash = span(1, 0..=37, 9);
        assert_eq!(hash.loaded_through(FlagLabel::NONE, &mut ()), hash);
    }

    #[test]
    fn a_fresh_flag_shows_through_one_that_lingers() {
        let lingering = span(1, 0..=37, 9);
        let fresh = span(2, 5..=6, 1);
        for joined in [
            lingering.union(fresh, &mut ()),
            fresh.union(lingering, &mut ()),
        ] {
            assert_eq!((joined.flag(), joined.offsets()), (2, 5..=6));
            assert!(joined.is_mixed());
        }
    }
}

//! Where each undefined flag gets its value.

use std::fmt::{self, Write};

use super::Case;
use crate::cpu::bits::rflags::{AF, CF, OF, PF, SF, ZF};

/// The arithmetic flags, in the order in which a rule names them.
pub const FLAGS: [u64; 6] = [OF, SF, ZF, AF, PF, CF];

/// One flag's origin. Where several give the same values, a measurement names the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Cleared,
    Set,
    Kept,
    /// The formula that defines the flag elsewhere. For a shift's OF, that of the last one-bit
    /// step.
    Result,
    /// A step on the way: a shift's first one-bit step, the addition in a decimal adjustment, or a
    /// scan's test of its operand.
    Inner,
    /// A copy of the result's CF.
    Carry,
    /// A copy of the result's SF.
    Sign,
    /// Whether a shift as a whole changed the sign.
    Flip,
}

impl Source {
    pub const ALL: [Self; 8] = [
        Self::Cleared,
        Self::Set,
        Self::Kept,
        Self::Result,
        Self::Inner,
        Self::Carry,
        Self::Sign,
        Self::Flip,
    ];

    fn letter(self) -> char {
        b"01kricsf"[self as usize].into()
    }
}

/// All that the sources draw on, for one run of one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub old: u64,
    pub result: u64,
    pub inner: u64,
    pub flipped: bool,
}

impl Evidence {
    /// What each flag would be if it came from `source`.
    #[inline]
    pub fn according_to(self, source: Source) -> u64 {
        let all = |set: bool| if set { u64::MAX } else { 0 };
        match source {
            Source::Cleared => all(false),
            Source::Set => all(true),
            Source::Kept => self.old,
            Source::Result => self.result,
            Source::Inner => self.inner,
            Source::Carry => all(self.result & CF != 0),
            Source::Sign => all(self.result & SF != 0),
            Source::Flip => all(self.flipped),
        }
    }
}

/// A [`Source`] for each undefined flag of a [`Case`].
///
/// Its name has a letter for each of [`FLAGS`], or a dash if the flag is defined: in `i--0--`, OF
/// is that of the inner step and AF is cleared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rule {
    /// For each source, the flags that it supplies.
    masks: [u16; Source::ALL.len()],
}

impl Rule {
    /// Asks `choose` about each undefined flag, by its index in [`FLAGS`].
    pub fn new(case: Case, mut choose: impl FnMut(usize) -> Source) -> Self {
        let mut masks = [0; Source::ALL.len()];
        for (index, flag) in FLAGS
            .into_iter()
            .enumerate()
            .filter(|(_, flag)| case.undefined() & flag != 0)
        {
            masks[choose(index) as usize] |= flag as u16;
        }
        Self { masks }
    }

    pub(super) fn parse(case: Case, name: &str) -> Option<Self> {
        let source = |index| {
            Source::ALL
                .into_iter()
                .find(|s| name.chars().nth(index) == Some(s.letter()))
        };
        let rule = Self::new(case, |index| source(index).unwrap_or(Source::Cleared));
        (rule.to_string() == name).then_some(rule)
    }

    /// The flags that come from `source`.
    #[inline]
    pub fn supplied_by(self, source: Source) -> u64 {
        self.masks[source as usize].into()
    }

    /// The flags after the instruction. The defined ones are taken from the result.
    #[inline]
    pub fn apply(self, evidence: Evidence) -> u64 {
        let undefined = self
            .masks
            .into_iter()
            .fold(0, |all, mask| all | u64::from(mask));
        let supplied =
            Source::ALL.map(|source| evidence.according_to(source) & self.supplied_by(source));
        supplied
            .into_iter()
            .fold(evidence.result & !undefined, |all, flags| all | flags)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let source = |flag| {
            Source::ALL
                .into_iter()
                .find(|&source| self.supplied_by(source) & flag != 0)
        };
        FLAGS
            .into_iter()
            .try_for_each(|flag| f.write_char(source(flag).map_or('-', Source::letter)))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! Which parts of its memory operand an instruction used, where its encoding does not say.

use reprise_pc::cpu::bits::xcr0;

/// The lanes that a masked move or a gather chose, or the components that XSAVE or XRSTOR moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Selection(u8);

impl Selection {
    /// That of any other instruction, or of one that has not run.
    pub const ALL: Self = Self(u8::MAX);

    /// Takes a bit for each lane.
    pub(crate) fn of_lanes(lanes: u8) -> Self {
        Self(lanes)
    }

    pub(crate) fn of_components(requested: u64, present: u64) -> Self {
        Self((requested | (present & xcr0::ALL) << 4) as u8)
    }

    /// The indexes of the lanes, in order.
    pub fn lanes(self) -> impl Iterator<Item = usize> {
        (0..8).filter(move |lane| self.0 >> lane & 1 != 0)
    }

    /// The components that were requested, and those that the area holds.
    pub fn components(self) -> [u64; 2] {
        [self.0, self.0 >> 4].map(|bits| u64::from(bits) & xcr0::ALL)
    }
}

impl Default for Selection {
    fn default() -> Self {
        Self::ALL
    }
}

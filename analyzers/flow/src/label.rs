//! What the engine needs of a kind of label.

use crate::rules::Lookups;

/// What is known of where one byte came from.
pub trait Label: Copy + Default + PartialEq + std::fmt::Debug {
    /// What labels of this kind keep outside themselves.
    type Table: Default;

    /// That of a byte which owes nothing to any source.
    const NONE: Self;

    #[inline(always)]
    fn is_none(self) -> bool {
        self == Self::NONE
    }

    /// The label of a byte that is computed from two others.
    fn union(self, other: Self, table: &mut Self::Table) -> Self;

    /// The label of a comparison's result.
    fn compared(self) -> Self;

    /// What a load gains from an address that has this label.
    fn looked_up(self, lookup: Lookup) -> Self;

    /// The label of a loaded byte, when the load has gained `address`.
    #[inline(always)]
    fn loaded_through(self, address: Self, table: &mut Self::Table) -> Self {
        self.union(address, table)
    }
}

/// A load or a store whose address has a label.
#[derive(Clone, Copy)]
pub struct Lookup {
    pub lookups: Lookups,
    /// Whether only the low four bytes of the address's registers have labels. Arithmetic on an
    /// index leaves them there, and arithmetic on a pointer carries them to the top.
    pub has_small_index: bool,
    /// Whether it loads more than four bytes, as it does for a pointer.
    pub is_wide: bool,
}

//! What rules are written in: operations, and the slots that they work on. A slot holds one byte's
//! label.

use reprise_pc::cpu::xsave;

use crate::backward::How;
use crate::row::{AccessLanes, Lanes, WIDTH, low};

/// Neighbouring slots, from the lowest byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub start: u16,
    pub len: u16,
}

/// The size of a YMM register.
pub const VECTOR: usize = 2 * WIDTH;
const LARGEST_ACCESS: u16 = xsave::SIZE as u16;

/// Each register begins a row.
pub const GENERAL: Field = Field {
    start: 0,
    len: 16 * WIDTH as u16,
};
/// ST(0) to ST(7), which MMX also uses.
pub const FLOATS: Field = GENERAL.next(8 * 16);
/// Each YMM register takes two rows, of which the first is the XMM register.
pub const VECTORS: Field = FLOATS.next(16 * VECTOR as u16);
/// The carry, and all other arithmetic flags together.
pub const FLAGS: Field = VECTORS.next(2);
/// Those of the x87.
pub const CONDITIONS: Field = FLAGS.next(1);
/// The rest last only as long as one instruction.
pub const SUM: Field = CONDITIONS.next(1);
pub const SPARE: Field = SUM.next(VECTOR as u16);
/// A result that would overwrite its own source waits here.
pub const STAGED: Field = SPARE.next(VECTOR as u16);
pub const FOLDED: Field = STAGED.next(1);
/// These never have a label.
pub const CONSTANT: Field = FOLDED.next(16);
pub const LOADED: Field = CONSTANT.next(LARGEST_ACCESS);
pub const STORED: Field = LOADED.next(LARGEST_ACCESS);
/// Only rules that are given values use it.
pub const PC: Field = STORED.next(8);

/// The size of an interrupt's frame: RIP, CS, RFLAGS, RSP and SS. An error code may come before it.
pub const FRAME: usize = 5 * 8;

impl Field {
    const fn next(self, len: u16) -> Self {
        Self {
            start: (self.start + self.len).next_multiple_of(WIDTH as u16),
            len,
        }
    }

    pub const fn part(self, offset: usize, len: usize) -> Self {
        Self {
            start: self.start + offset as u16,
            len: len as u16,
        }
    }

    pub const fn element(self, size: usize, index: usize) -> Self {
        self.part(size * index, size)
    }

    /// No more than `len` of them.
    pub fn low(self, len: usize) -> Self {
        self.part(0, len.min(self.size()))
    }

    pub fn above(self, offset: usize) -> Self {
        self.part(offset, self.size().saturating_sub(offset))
    }

    pub fn top(self) -> Self {
        self.above(self.size().saturating_sub(1))
    }

    pub const fn size(self) -> usize {
        self.len as usize
    }

    pub fn slots(self) -> std::ops::Range<usize> {
        self.start.into()..usize::from(self.start + self.len)
    }

    /// How far into the field a slot is, if it is one of the field's.
    pub fn offset_of(self, slot: usize) -> Option<usize> {
        slot.checked_sub(self.start.into())
            .filter(|&offset| offset < self.size())
    }

    /// Of one that lies within a row.
    pub const fn row(self) -> u8 {
        (self.start as usize / WIDTH) as u8
    }

    pub fn lanes(self) -> Lanes {
        low(self.size().min(WIDTH)) << (usize::from(self.start) % WIDTH)
    }

    /// Its part in each row.
    pub fn rows(self) -> impl Iterator<Item = Self> {
        let room = |field: Self| WIDTH - usize::from(field.start) % WIDTH;
        let rests = std::iter::successors(Some(self), move |&rest| Some(rest.above(room(rest))));
        rests
            .take_while(|rest| rest.len != 0)
            .map(move |rest| rest.low(room(rest)))
    }

    /// The lanes of a load or a store of its size.
    pub fn access_lanes(self) -> AccessLanes {
        !AccessLanes::MAX.unbounded_shl(self.len.into())
    }

    /// For a mask of the registers that have any label.
    pub fn bit(self) -> u64 {
        if self.start < SUM.start {
            1 << self.row()
        } else {
            0
        }
    }
}

/// One step of a rule.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Clear(Field),
    /// These two go byte by byte, to the first field from the second.
    Copy(Field, Field),
    Merge(Field, Field),
    /// Each byte of the first gets all the labels of the second: in place of its own, or beside
    /// them.
    Fill(Field, Field),
    Spread(Field, Field),
    /// As `Fill`, but only as compared.
    Compare(Field, Field),
    /// Each byte gains the labels of those below it.
    Carry(Field),
    /// Pops so many from the x87's stack.
    Rotate(i8),
    /// It is where the CPU goes next.
    Jump(Field),
    /// The bytes are changed in this way. No label moves.
    Alter(Field, How),
}

impl Op {
    /// The slots that it writes.
    pub fn target(self) -> Field {
        match self {
            Self::Clear(to)
            | Self::Copy(to, _)
            | Self::Merge(to, _)
            | Self::Fill(to, _)
            | Self::Spread(to, _)
            | Self::Compare(to, _)
            | Self::Carry(to)
            | Self::Alter(to, _) => to,
            Self::Rotate(_) => FLOATS,
            Self::Jump(_) => PC,
        }
    }

    /// What is left of it if the flags never have labels.
    pub fn without_comparisons(self) -> Option<Self> {
        let is_flags = |field: Field| {
            [FLAGS, CONDITIONS, FOLDED]
                .map(Field::row)
                .contains(&field.row())
        };
        match self {
            Self::Clear(to)
            | Self::Merge(to, _)
            | Self::Fill(to, _)
            | Self::Spread(to, _)
            | Self::Compare(to, _)
                if is_flags(to) =>
            {
                None
            }
            Self::Spread(_, from) if is_flags(from) => None,
            Self::Fill(to, from) if is_flags(from) => Some(Self::Clear(to)),
            Self::Compare(to, _) => Some(Self::Clear(to)),
            _ => Some(self),
        }
    }
}

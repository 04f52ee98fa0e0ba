//! The labels of an XMM register, or of as many bytes on their way to or from memory.

use crate::label::Label;

pub const WIDTH: usize = 16;

/// A bit for each byte of a row.
pub type Lanes = u16;

/// A bit for each byte of one load or store, which fills at most two rows.
pub type AccessLanes = u32;

/// The index of each row that an access fills, and its lanes there.
#[inline(always)]
pub fn rows_of(lanes: AccessLanes) -> impl Iterator<Item = (usize, Lanes)> {
    let count = 1 + usize::from(lanes >> WIDTH != 0);
    (0..count).map(move |index| (index, (lanes >> (WIDTH * index)) as Lanes))
}

#[derive(Clone, Copy, Default)]
pub struct Row<L> {
    /// Those that have a label. The others hold anything.
    pub lanes: Lanes,
    pub labels: [L; WIDTH],
}

pub fn low(count: usize) -> Lanes {
    ((1u32 << count) - 1) as Lanes
}

#[inline(always)]
pub fn each(mut lanes: Lanes, mut visit: impl FnMut(usize)) {
    while lanes != 0 {
        visit(lanes.trailing_zeros() as usize % WIDTH);
        lanes &= lanes - 1;
    }
}

impl<L: Label> Row<L> {
    pub fn of(labels: &[L]) -> Self {
        let mut row = Self {
            lanes: labels
                .iter()
                .rev()
                .fold(0, |lanes, it| lanes << 1 | Lanes::from(!it.is_none())),
            ..Self::default()
        };
        row.labels[..labels.len()].copy_from_slice(labels);
        row
    }

    #[inline(always)]
    pub fn get(&self, lane: usize) -> L {
        if self.lanes >> lane & 1 != 0 {
            self.labels[lane % WIDTH]
        } else {
            L::NONE
        }
    }

    pub fn all(&self) -> [L; WIDTH] {
        std::array::from_fn(|lane| self.get(lane))
    }
}

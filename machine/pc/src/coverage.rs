//! Which pages a machine has, and which it uses.
//!
//! A pack is made by noting every page that a replay uses, and holds no others.

use std::cell::{Cell, RefCell};
use std::fmt;

use crate::PAGE_SIZE;

/// Page numbers within one volume.
pub type PageSet = roaring::RoaringBitmap;

/// RAM, the disk or an archive, numbered as in a keyframe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VolumeId(pub(crate) u32);

impl VolumeId {
    pub const RAM: Self = Self(0);
    pub const DISK: Self = Self(1);
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => f.write_str("memory"),
            1 => f.write_str("the disk"),
            id => write!(f, "archive {}", id - 2),
        }
    }
}

/// A page that was needed, and that the pack does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the pack does not hold the page at {:#x} of {volume}",
    u64::from(*.page) * PAGE_SIZE as u64
)]
pub struct Absent {
    pub volume: VolumeId,
    pub page: u32,
}

/// Which of a volume's pages are present, and which have been used. By default all are present, and
/// no use is noted.
#[derive(Default)]
pub(crate) struct Coverage {
    pub present: Option<PageSet>,
    used: Option<RefCell<PageSet>>,
    /// The pages that have been given new contents since tracking began.
    pub supplied: PageSet,
    missed: Cell<Option<u32>>,
}

impl Coverage {
    pub fn restrict(&mut self, present: PageSet) {
        self.present = Some(present);
    }

    /// Starts noting the pages that are used.
    pub fn track(&mut self) {
        self.used = Some(RefCell::default());
        self.supplied = PageSet::new();
    }

    pub fn take_used(&mut self) -> PageSet {
        self.used.take().unwrap_or_default().into_inner()
    }

    pub fn has(&self, page: u32) -> bool {
        self.present
            .as_ref()
            .is_none_or(|present| present.contains(page))
    }

    /// Notes a use of these bytes, or returns the first of their pages that is absent.
    #[inline]
    pub fn reach(&self, offset: u64, len: usize) -> Result<(), u32> {
        if len == 0 || self.present.is_none() && self.used.is_none() {
            return Ok(());
        }
        self.reach_pages(offset, len)
    }

    #[inline(never)]
    fn reach_pages(&self, offset: u64, len: usize) -> Result<(), u32> {
        let [first, last] =
            [offset, offset + len as u64 - 1].map(|at| (at / PAGE_SIZE as u64) as u32);
        for page in first..=last {
            if !self.has(page) {
                self.missed.set(self.missed.get().or(Some(page)));
                return Err(page);
            }
            if let Some(used) = self.used.as_ref().filter(|_| !self.supplied.contains(page)) {
                used.borrow_mut().insert(page);
            }
        }
        Ok(())
    }

    /// Notes that a page has been given new contents, so that nothing needs its old ones.
    pub fn supply(&mut self, page: u32) {
        self.present
            .iter_mut()
            .for_each(|present| _ = present.insert(page));
        self.supplied.insert(page);
    }

    /// The first page that was refused since this was last asked.
    pub fn take_missed(&self) -> Option<u32> {
        self.missed.take()
    }
}

//! The bytes of RAM whose use observers want to hear of.

use std::ops::Range;
use std::sync::Arc;

use reprise_pc::PhysAddr;

use super::Access;

/// A set of guest-physical bytes.
pub type Watchlist = rangemap::RangeSet<PhysAddr>;

/// The memory whose reads and writes are to be reported.
///
/// The lists are shared and never merged, so a change to one costs nothing for the others. Reads of
/// a page with a watched byte are interpreted, and so are writes within the same 64 bytes as one.
#[derive(Clone, Debug, Default)]
pub struct Watches {
    pub reads: Vec<Arc<Watchlist>>,
    pub writes: Vec<Arc<Watchlist>>,
    /// Whether to report all that devices store, watched or not.
    pub transfers: bool,
}

impl Watches {
    pub fn extend(&mut self, other: &Self) {
        self.reads.extend_from_slice(&other.reads);
        self.writes.extend_from_slice(&other.writes);
        self.transfers |= other.transfers;
    }

    /// Whether this access is to be reported.
    pub fn cover(&self, access: &Access) -> bool {
        self.transfers && access.address.is_none() || self.touch(access.is_write(), &access.span())
    }

    #[inline]
    pub(crate) fn touch(&self, write: bool, span: &Range<PhysAddr>) -> bool {
        if write { &self.writes } else { &self.reads }
            .iter()
            .any(|list| list.overlaps(span))
    }

    /// The lists that `old` lacks.
    pub fn not_in(&self, old: &Self) -> Self {
        let new = |ours: &[Arc<Watchlist>], old: &[Arc<Watchlist>]| {
            ours.iter()
                .filter(|list| !old.iter().any(|old| Arc::ptr_eq(list, old)))
                .cloned()
                .collect()
        };
        Self {
            reads: new(&self.reads, &old.reads),
            writes: new(&self.writes, &old.writes),
            ..*self
        }
    }
}

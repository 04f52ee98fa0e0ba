//! The translations that jumps have lately found, by their whole address.
//!
//! Translated code fills it from the TLB, so it is emptied whenever a page of code may have moved
//! or changed.

use bytemuck::Zeroable;

/// The first entries are chosen by a hash of the target. The rest are assigned in turn to jumps
/// whose target is fixed, which so need no hash and share the host's cache lines with their
/// neighbours.
///
/// Translations that write a trail use only the first kind, and flip the hash's lowest bit. So one
/// target is never in the same entry for them as for the others.
pub(crate) const HASHED: usize = 1 << 15;
pub(crate) const FIXED_TARGETS: usize = 1 << 15;
/// Functions are aligned, so an address's low bits alone would crowd into few entries.
pub(crate) const SCATTER: u32 = 0x9e37_79b1;
/// More than this many fills are undone by emptying every entry.
pub(crate) const LISTED: usize = 8192;

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(crate) struct Jump {
    pub target: u64,
    /// In this process.
    pub code: u64,
}

/// A direct-mapped cache from a guest address to its translation.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Jumps {
    pub entries: [Jump; HASHED + FIXED_TARGETS],
    pub fills: u64,
    /// Twice the index of each entry that was filled. It wraps around.
    pub filled: [u32; LISTED],
}

impl Jumps {
    /// Empties the cache. A zeroed one needs this before any other use.
    pub fn clear(&mut self) {
        match self.filled.get(..std::mem::take(&mut self.fills) as usize) {
            Some(filled) => filled
                .iter()
                .for_each(|&double| self.entries[double as usize / 2].target = 0),
            None => self.entries.fill(Jump::zeroed()),
        }
        // An empty entry names an address that is never looked for there.
        self.entries[0].target = 1;
        self.entries[1].target = 1;
    }
}

//! What the TLB of a process relies on, so that it can outlive a switch to another.
//!
//! A write to CR3 must forget every translation. To keep them all is no different, if each entry of
//! the page tables that they were made from is still as it was.

use bytemuck::Zeroable;
use reprise_pc::{PhysAddr, Ram};

/// To check more than this many entries at each switch may cost more than to walk the tables again.
const CAPACITY: usize = 1024;
const RECENT: usize = 512;

/// The page-table entries that one process's banks were filled from.
#[derive(Zeroable)]
pub(super) struct AddressSpace {
    pub cr3: u64,
    /// The count of flushes when it was last switched to.
    pub used: u64,
    /// The place and value of each entry.
    relied: [[u64; 2]; CAPACITY],
    /// One more than fit, once they do not.
    len: usize,
    /// Indexes into `relied`, by place. Most entries are met again and again.
    recent: [u16; RECENT],
}

impl AddressSpace {
    pub fn rely_on(&mut self, place: PhysAddr, value: u64) {
        let recent = &mut self.recent[(place.0 >> 3 ^ place.0 >> 12) as usize % RECENT];
        if usize::from(*recent) < self.len && self.relied[usize::from(*recent)] == [place.0, value]
        {
            return;
        }
        if self.len < CAPACITY {
            self.relied[self.len] = [place.0, value];
            *recent = self.len as u16;
        }
        self.len = (self.len + 1).min(CAPACITY + 1);
    }

    pub fn is_still_valid(&self, ram: &Ram) -> bool {
        let same = |&[place, value]: &[u64; 2]| ram.get(PhysAddr(place)) == Ok(value);
        self.relied
            .get(..self.len)
            .is_some_and(|relied| relied.iter().all(same))
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}

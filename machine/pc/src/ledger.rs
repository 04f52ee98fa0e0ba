//! The return addresses that calls have stored, and that no return has yet taken.
//!
//! The ledger mirrors RAM, so an entry is found from its slot of the stack alone. It therefore
//! needs to know nothing of threads, and a frame that is abandoned does no harm. An entry is the
//! complement of the address, so that zero means none.

use memmap2::MmapRaw;

use crate::{PhysAddr, VirtAddr};

pub struct Ledger(pub(crate) MmapRaw);

impl Ledger {
    fn place(&self, slot: PhysAddr, width: usize) -> Option<*mut u8> {
        let fits = width <= 8 && slot.0.saturating_add(width as u64) <= self.0.len() as u64;
        fits.then(|| self.0.as_mut_ptr().wrapping_add(slot.0 as usize))
    }

    /// What the open call that used these `width` bytes stored there.
    #[inline]
    pub fn get(&self, slot: PhysAddr, width: usize) -> Option<VirtAddr> {
        let mut entry = [0; 8];
        // SAFETY: the place is inside the mapping, and the guest runs only with `&mut` RAM.
        unsafe {
            self.place(slot, width)?
                .copy_to_nonoverlapping(entry.as_mut_ptr(), width)
        };
        let entry = u64::from_le_bytes(entry);
        (entry != 0).then(|| VirtAddr(!entry & u64::MAX >> (64 - 8 * width)))
    }

    #[inline]
    pub fn set(&mut self, slot: PhysAddr, width: usize, address: Option<VirtAddr>) {
        if let Some(place) = self.place(slot, width) {
            let entry = address.map_or(0, |address| !address.0).to_le_bytes();
            // SAFETY: the place is inside the mapping, which we borrow exclusively.
            unsafe { place.copy_from_nonoverlapping(entry.as_ptr(), width) };
        }
    }

    /// Where the entry for guest-physical zero is in this process.
    pub fn host_base(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}

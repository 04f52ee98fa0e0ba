//! The return addresses that calls have stored, and that no return has yet taken.
//!
//! The ledger mirrors RAM, so an entry is found from its slot of the stack alone. It therefore
//! needs to know nothing of threads, and a frame that is abandoned does no harm. An entry is the
//! complement of the address, so that zero means none.

use std::io;

use memmap2::{MmapOptions, MmapRaw};
use reprise_pc::{PhysAddr, Ram, VirtAddr};

/// A shadow stack for all of the guest's stacks at once. It is kept while
/// [`Hooks::stray_returns`](super::Hooks::stray_returns) asks for it.
pub struct Ledger(Option<MmapRaw>);

impl Ledger {
    /// The ledger of a run in which nobody has asked for one.
    pub(crate) fn empty() -> &'static Self {
        static EMPTY: Ledger = Ledger(None);
        &EMPTY
    }

    /// The host pays only for the pages that get entries.
    pub(crate) fn new(ram: &Ram) -> io::Result<Self> {
        let length = ram.ranges().last().map_or(0, |range| range.end) as usize;
        let mapping = MmapOptions::new()
            .len(length)
            .no_reserve_swap()
            .map_anon()?;
        Ok(Self(Some(mapping.into())))
    }

    fn entry_address(&self, slot: PhysAddr, width: usize) -> Option<*mut u8> {
        let mapping = self.0.as_ref()?;
        let fits = width <= 8 && slot.0.saturating_add(width as u64) <= mapping.len() as u64;
        fits.then(|| mapping.as_mut_ptr().wrapping_add(slot.0 as usize))
    }

    /// What the open call that used these `width` bytes stored there.
    #[inline]
    pub fn get(&self, slot: PhysAddr, width: usize) -> Option<VirtAddr> {
        let mut entry = [0; 8];
        // SAFETY: the place is inside the mapping, and the guest runs only with a `&mut` emulator.
        unsafe {
            self.entry_address(slot, width)?
                .copy_to_nonoverlapping(entry.as_mut_ptr(), width)
        };
        let entry = u64::from_le_bytes(entry);
        (entry != 0).then(|| VirtAddr(!entry & u64::MAX >> (64 - 8 * width)))
    }

    #[inline]
    pub(crate) fn set(&mut self, slot: PhysAddr, width: usize, address: Option<VirtAddr>) {
        if let Some(entry_address) = self.entry_address(slot, width) {
            let entry = address.map_or(0, |address| !address.0).to_le_bytes();
            // SAFETY: the place is inside the mapping, which we borrow exclusively.
            unsafe { entry_address.copy_from_nonoverlapping(entry.as_ptr(), width) };
        }
    }

    /// Where the entry for guest-physical zero is in this process.
    pub(crate) fn host_base(&self) -> *mut u8 {
        self.0
            .as_ref()
            .map_or(std::ptr::null_mut(), MmapRaw::as_mut_ptr)
    }
}

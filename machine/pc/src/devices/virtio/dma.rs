//! Guest RAM as `virtio-queue` wants it, with each access still seen by [`Ram`].

use std::cell::RefCell;
use std::iter::{self, Once};

use vm_memory::guest_memory::{GuestMemorySliceIterator, Result};
use vm_memory::{
    GuestAddress, GuestMemory, GuestMemoryError, GuestMemoryMmap, Permissions, VolatileSlice,
};

use crate::{PhysAddr, Ram};

/// Lends [`Ram`] to `virtio-queue`.
pub struct Dma<'a>(RefCell<&'a mut Ram>);

impl<'a> Dma<'a> {
    pub fn new(ram: &'a mut Ram) -> Self {
        Self(RefCell::new(ram))
    }
}

/// RAM is contiguous, so any range is one slice.
struct OneSlice<'a>(Once<Result<VolatileSlice<'a>>>);

impl<'a> Iterator for OneSlice<'a> {
    type Item = Result<VolatileSlice<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl iter::FusedIterator for OneSlice<'_> {}
impl<'a> GuestMemorySliceIterator<'a, ()> for OneSlice<'a> {}

impl GuestMemory for Dma<'_> {
    type PhysicalMemory = GuestMemoryMmap;
    type Bitmap = ();

    fn check_range(&self, address: GuestAddress, count: usize, _: Permissions) -> bool {
        self.0.borrow().slice(PhysAddr(address.0), count).is_ok()
    }

    fn get_slices<'a>(
        &'a self,
        address: GuestAddress,
        count: usize,
        access: Permissions,
    ) -> Result<impl GuestMemorySliceIterator<'a, ()>> {
        let mut ram = self.0.borrow_mut();
        let at = PhysAddr(address.0);
        let checked = if access.has_write() {
            ram.slice_mut(at, count).err()
        } else {
            ram.slice(at, count).err()
        };
        if checked.is_some() {
            return Err(GuestMemoryError::InvalidGuestAddress(address));
        }
        // SAFETY: the range is inside the RAM, which we borrow exclusively for longer than `'a`.
        let slice = unsafe { VolatileSlice::new(ram.host_base().add(at.0 as usize), count) };
        Ok(OneSlice(iter::once(Ok(slice))))
    }
}

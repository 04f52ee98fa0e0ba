//! The program's memory. No address that it gives us is used without a look at its pages.

use core::ops::Range;
use core::slice;

use linux_raw_sys::general::*;
use reprise_decree::{
    Access, AddressSpace, Errno, Executable, PAGE_SIZE, STACK, Segment, USER_END,
};

use crate::linux::{self, Result};

/// DECREE promises memory without counting it.
const PLACED: u32 = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
pub const FRESH: u32 = PLACED | MAP_ANONYMOUS;

/// All that is below 4 GiB, where the loader keeps nothing.
pub struct Memory(&'static mut AddressSpace);

/// The end of a range that is all in user space.
pub fn end_of(address: u32, length: u32) -> Option<u32> {
    address.checked_add(length).filter(|&end| end <= USER_END)
}

fn protection(writable: bool, executable: bool) -> u32 {
    PROT_READ | if writable { PROT_WRITE } else { 0 } | if executable { PROT_EXEC } else { 0 }
}

impl Memory {
    /// # Safety
    /// There can be only one.
    pub unsafe fn claim() -> Self {
        static mut SPACE: AddressSpace = AddressSpace::EMPTY;
        let space = &raw mut SPACE;
        // SAFETY: nothing else names it.
        Self(unsafe { &mut *space })
    }

    pub fn load(&mut self, executable: &Executable, file: u32) -> Result<()> {
        self.map(STACK, protection(true, true), None)?;
        executable
            .segments()
            .try_for_each(|segment| self.add_segment(&segment, file))
    }

    fn add_segment(&mut self, segment: &Segment, file: u32) -> Result<()> {
        let protection = protection(segment.writable, segment.executable);
        let mut zeros = segment.first_page();
        if segment.has_contents() {
            zeros = segment.file_end.next_multiple_of(PAGE_SIZE);
            self.map(
                segment.first_page()..zeros,
                protection,
                Some((file, segment.offset)),
            )?;
            if segment.writable {
                self.bytes(segment.file_end, zeros - segment.file_end, Access::Write)?
                    .fill(0);
            }
        }
        if zeros < segment.addresses.end {
            self.map(zeros..segment.addresses.end, protection, None)
        } else {
            Ok(())
        }
    }

    /// Pages that the program can only read.
    pub fn add_constants(
        &mut self,
        addresses: Range<u32>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let start = addresses.start;
        let length = addresses.len() as u32;
        self.map(addresses.clone(), protection(true, false), None)?;
        fill(self.bytes(start, length, Access::Write)?);
        self.0.set(addresses, Access::Read);
        // SAFETY: the pages are the program's.
        unsafe { linux::call(__NR_mprotect, [start, length, PROT_READ].map(u64::from)) }.map(drop)
    }

    pub fn allocate(&mut self, length: u32, executable: bool) -> Result<Range<u32>> {
        let room = self.0.room_for(length).ok_or(Errno::NoMemory)?;
        self.map(room.clone(), protection(true, executable), None)
            .map(|()| room)
    }

    pub fn unmap(&mut self, addresses: Range<u32>) -> Result<()> {
        // SAFETY: the pages are the program's.
        unsafe {
            linux::call(
                __NR_munmap,
                [addresses.start.into(), addresses.len() as u64],
            )
        }?;
        self.0.set(addresses, Access::None);
        Ok(())
    }

    fn map(
        &mut self,
        addresses: Range<u32>,
        protection: u32,
        source: Option<(u32, u32)>,
    ) -> Result<()> {
        let (flags, (file, offset)) = source.map_or((FRESH, (0, 0)), |source| (PLACED, source));
        let arguments = [
            addresses.start,
            addresses.len() as u32,
            protection,
            flags,
            file,
            offset,
        ];
        // SAFETY: the pages are the program's.
        unsafe { linux::call(__NR_mmap, arguments.map(u64::from)) }?;
        self.0.set(
            addresses,
            if protection & PROT_WRITE != 0 {
                Access::Write
            } else {
                Access::Read
            },
        );
        Ok(())
    }

    pub fn read(&mut self, address: u32, buffer: &mut [u8]) -> Result<()> {
        self.bytes(address, buffer.len() as u32, Access::Read)
            .map(|bytes| buffer.copy_from_slice(bytes))
    }

    /// Inlined, a copy of a word is one move.
    #[inline(always)]
    pub fn write(&mut self, address: u32, bytes: &[u8]) -> Result<()> {
        self.bytes(address, bytes.len() as u32, Access::Write)
            .map(|place| place.copy_from_slice(bytes))
    }

    fn bytes(&mut self, address: u32, length: u32, access: Access) -> Result<&mut [u8]> {
        match self.0.allows(address, length, access) {
            true if length == 0 => Ok(&mut []),
            // SAFETY: the pages are mapped, and the program stands still while we run.
            true => Ok(unsafe {
                slice::from_raw_parts_mut(address as usize as *mut u8, length as usize)
            }),
            false => Err(Errno::Fault),
        }
    }
}

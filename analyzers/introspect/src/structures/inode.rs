//! `struct inode`: a file's contents, wherever they are.

use reprise_pc::{PAGE_SIZE, VirtAddr};

use super::folio::Folio;
use super::{Place, Structure, ext4, xarray};
use crate::memory::text;
use crate::{Fault, Result};

/// File systems, by what `statfs` calls them.
const TMPFS: u64 = 0x0102_1994;
const RAMFS: u64 = 0x8584_58f6;
const EXT4: u64 = 0xef53;
/// The machine's only disk.
const DISK: &str = "vda";

structure! {
    pub struct Inode = "inode" {
        pub size: u64 = "i_size",
        pub(super) number: u64 = "i_ino",
        generation: u32 = "i_generation",
        changed_second: u64 = "i_ctime_sec" | "__i_ctime.tv_sec" | "i_ctime.tv_sec",
        changed_nanosecond: Place = "i_ctime_nsec" | "__i_ctime.tv_nsec" | "i_ctime.tv_nsec",
        file_system: SuperBlock<'a> = "i_sb",
        cache: PageCache<'a> = "i_mapping",
    }
}

structure! {
    pub(super) struct PageCache = "address_space" {
        pub inode: Inode<'a> = "host",
        pages: u64 = "i_pages.xa_head",
    }
}

structure! {
    struct SuperBlock = "super_block" {
        kind: u64 = "s_magic",
        device: u32 = "s_dev",
        device_name: [u8; 32] = "s_id",
        block_size: u64 = "s_blocksize",
    }
}

/// Differs between files, and changes when one is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    file: (u32, u64, u32),
    size: u64,
    changed: (u64, u32),
}

impl Inode<'_> {
    pub fn version(self) -> Result<Version> {
        Ok(Version {
            file: (self.file_system()?.device()?, self.number()?, self.generation()?),
            size: self.size()?,
            // It is 32 bits wide in some kernels, and 64 in others.
            changed: (self.changed_second()?, self.memory.get(self.changed_nanosecond()?.0)?),
        })
    }

    pub(super) fn file_system_kind(self) -> Result<u64> {
        self.file_system()?.kind()
    }

    /// Reads what the guest would read. The caller keeps within the file's size.
    pub fn read(self, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let room = PAGE_SIZE - offset as usize % PAGE_SIZE;
            let (piece, rest) = buffer.split_at_mut(room.min(buffer.len()));
            self.read_in_page(offset, piece)?;
            (offset, buffer) = (offset.wrapping_add(room as u64), rest);
        }
        Ok(())
    }

    fn read_in_page(self, offset: u64, piece: &mut [u8]) -> Result<()> {
        let (index, within) = (offset / PAGE_SIZE as u64, offset % PAGE_SIZE as u64);
        let entry = xarray::entry(self.memory, self.cache()?.pages()?, index)?;
        let folio = Folio::at(self.memory, VirtAddr(entry));
        if xarray::is_pointer(entry) && folio.is_filled()? {
            piece.copy_from_slice(self.memory.ram(folio.page(index)? + within, piece.len())?);
            return Ok(());
        }
        let file_system = self.file_system()?;
        match file_system.kind()? {
            // A hole. Any other entry says where in swap the page went.
            TMPFS | RAMFS if entry == 0 || xarray::is_pointer(entry) => {
                piece.fill(0);
                Ok(())
            }
            EXT4 if text(&file_system.device_name()?) == DISK => {
                ext4::read(self.memory, self.address, file_system.block_size()?, offset, piece)
            }
            _ => Err(Fault::Uncached),
        }
    }
}

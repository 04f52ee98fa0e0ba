//! `struct inode`: a file's contents, wherever they are.

use reprise_pc::{PAGE_SIZE, PhysAddr, VirtAddr};

use super::folio::Folio;
use super::{FieldAddress, Structure, ext4, xarray};
use crate::memory::text;
use crate::version::Version;
use crate::{Fault, Memory, Result};

/// File systems, by what `statfs` calls them.
pub(super) const TMPFS: u64 = 0x0102_1994;
pub(super) const RAMFS: u64 = 0x8584_58f6;
const EXT4: u64 = 0xef53;
/// The machine's only disk.
const DISK: &str = "vda";

pub(super) const S_IFMT: u16 = 0o170_000;
pub(super) const S_IFREG: u16 = 0o100_000;
/// It is the kernel's own, such as the one behind shared anonymous memory.
const S_PRIVATE: u32 = 1 << 9;
const ATTR_SIZE: u32 = 1 << 3;

structure! {
    pub struct Inode = "inode" {
        pub size: u64 = "i_size",
        pub number: u64 = "i_ino",
        pub links: u32 = "i_nlink",
        pub(super) mode: u16 = "i_mode",
        flags: u32 = "i_flags",
        pub(super) newest_alias: VirtAddr = "i_dentry.first",
        generation: u32 = "i_generation",
        changed_second: u64 = "i_ctime_sec" | "__i_ctime.tv_sec" | "i_ctime.tv_sec",
        changed_nanosecond: FieldAddress = "i_ctime_nsec" | "__i_ctime.tv_nsec" | "i_ctime.tv_nsec",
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
        disk: BlockDevice<'a> = "s_bdev",
    }
}

structure! {
    struct BlockDevice = "block_device" {
        cache: PageCache<'a> = "bd_mapping",
        inode: Inode<'a> = "bd_inode",
    }
}

structure! {
    struct Attributes = "iattr" {
        valid: u32 = "ia_valid",
        size: u64 = "ia_size",
    }
}

impl<'a> Inode<'a> {
    /// The size that an `iattr` asks for, if it does.
    pub fn new_size(memory: &Memory, attributes: VirtAddr) -> Result<Option<u64>> {
        let attributes = Attributes::at(memory, attributes);
        (attributes.valid()? & ATTR_SIZE != 0)
            .then(|| attributes.size())
            .transpose()
    }

    /// Whether it is a file as users know them, and no device or piece of shared memory.
    pub fn is_regular(self) -> Result<bool> {
        Ok(self.mode()? & S_IFMT == S_IFREG && self.flags()? & S_PRIVATE == 0)
    }

    pub fn version(self) -> Result<Version> {
        Ok(Version {
            file: (
                self.file_system()?.device()?,
                self.number()?,
                self.generation()?,
            ),
            size: self.size()?,
            // It is 32 bits wide in some kernels, and 64 in others.
            changed: (
                self.changed_second()?,
                self.memory.get(self.changed_nanosecond()?.0)?,
            ),
        })
    }

    pub(super) fn file_system_kind(self) -> Result<u64> {
        self.file_system()?.kind()
    }

    pub(super) fn is_on_root_disk(self) -> Result<bool> {
        let file_system = self.file_system()?;
        Ok(file_system.kind()? == EXT4 && text(&file_system.device_name()?) == DISK)
    }

    /// Reads what the guest would read. The caller keeps within the file's size.
    pub fn read(self, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let room = PAGE_SIZE - offset as usize % PAGE_SIZE;
            let (piece, rest) = buffer.split_at_mut(room.min(buffer.len()));
            self.read_in_page(offset, piece)?;
            offset = offset.wrapping_add(room as u64);
            buffer = rest;
        }
        Ok(())
    }

    /// All of it, unless it is larger than `limit`.
    pub fn contents(self, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(size) = Some(self.size()?).filter(|&size| size <= limit) else {
            return Ok(None);
        };
        let mut contents = vec![0; size as usize];
        self.read(0, &mut contents).map(|()| Some(contents))
    }

    /// Where the page of this index is, if the kernel has made room for it. It may not be filled
    /// yet.
    pub fn page(self, index: u64) -> Result<Option<PhysAddr>> {
        let entry = xarray::entry(self.memory, self.cache()?.pages()?, index)?;
        xarray::is_pointer(entry)
            .then(|| Folio::at(self.memory, VirtAddr(entry)).page(index))
            .transpose()
    }

    /// The file that a page of RAM is being read for, and the page's index there. Of any other
    /// page, it may be nonsense.
    pub fn owner(memory: &'a Memory<'a>, page: PhysAddr) -> Result<(Self, u64)> {
        let folio = Folio::holding(memory, page)?;
        Ok((
            PageCache::at(memory, folio.cache()?).inode()?,
            folio.first_index()?,
        ))
    }

    fn read_in_page(self, offset: u64, piece: &mut [u8]) -> Result<()> {
        let index = offset / PAGE_SIZE as u64;
        let within = offset % PAGE_SIZE as u64;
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
            _ if self.is_on_root_disk()? => {
                let cached = |offset, length| file_system.disk()?.cached(offset, length);
                ext4::read(self, file_system.block_size()?, cached, offset, piece)
            }
            _ => Err(Fault::Uncached),
        }
    }
}

impl<'a> BlockDevice<'a> {
    /// What the kernel holds in RAM for these bytes of the disk, whether or not it has read them
    /// yet.
    fn cached(self, offset: u64, length: usize) -> Result<Option<&'a [u8]>> {
        let cache = self.cache().or_else(|_| self.inode()?.cache())?;
        let index = offset / PAGE_SIZE as u64;
        let entry = xarray::entry(self.memory, cache.pages()?, index)?;
        let page = || Folio::at(self.memory, VirtAddr(entry)).page(index);
        xarray::is_pointer(entry)
            .then(|| self.memory.ram(page()? + offset % PAGE_SIZE as u64, length))
            .transpose()
    }
}

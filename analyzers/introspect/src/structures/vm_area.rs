//! `struct vm_area_struct`: one mapping of a process.

use std::ops::RangeInclusive;

use reprise_pc::{PAGE_SIZE, VirtAddr};

use super::{FieldAddress, File, Mm, Structure, maple, rbtree};
use crate::{Fault, Result};

structure! {
    pub struct VmArea = "vm_area_struct" {
        pub start: VirtAddr = "vm_start",
        pub end: VirtAddr = "vm_end",
        pub file: Option<File<'a>> = "vm_file",
        pub mm: Mm<'a> = "vm_mm",
        operations: u64 = "vm_ops",
        own_pages: u64 = "anon_vma",
        flags: u64 = "vm_flags",
        first_page: u64 = "vm_pgoff",
        /// Until Linux 6.0.
        pub(super) node: FieldAddress = "vm_rb",
        pub(super) next: Option<VmArea<'a>> = "vm_next",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    pub read: bool,
    pub write: bool,
    pub execute: bool,
    /// Whether it was made with `MAP_SHARED`.
    pub shared: bool,
}

impl VmArea<'_> {
    /// What stands for the vDSO's name and path.
    pub const VDSO: &'static str = "[vdso]";

    pub fn permissions(self) -> Result<Permissions> {
        let flags = self.flags()?;
        let [read, write, execute, shared] = [1, 2, 4, 0x80].map(|flag| flags & flag != 0);
        Ok(Permissions {
            read,
            write,
            execute,
            shared,
        })
    }

    /// Where it starts in its file, if it has one.
    pub fn offset(self) -> Result<u64> {
        Ok(self.first_page()?.wrapping_mul(PAGE_SIZE as u64))
    }

    /// Where one of its addresses is in its file, or else in itself.
    pub fn offset_of(self, address: VirtAddr) -> Result<u64> {
        let start = if self.file()?.is_some() {
            self.offset()?
        } else {
            0
        };
        Ok(address.0.wrapping_sub(self.start()?.0).wrapping_add(start))
    }

    /// Whether its pages begin as zeros.
    pub fn is_anonymous(self) -> Result<bool> {
        Ok(self.operations()? == 0)
    }

    /// Whether any of its pages may be its own, and no longer its file's.
    pub fn has_own_pages(self) -> Result<bool> {
        Ok(self.own_pages()? != 0)
    }

    pub fn is_vdso(self) -> Result<bool> {
        Ok(self.start()? == self.mm()?.vdso()?)
    }
}

impl<'a> Mm<'a> {
    /// Its mappings, in the order of their addresses.
    pub fn mappings(self) -> Result<Vec<VmArea<'a>>> {
        self.overlapping(0..=u64::MAX)
    }

    pub fn mapping_at(self, address: VirtAddr) -> Result<Option<VmArea<'a>>> {
        Ok(self.overlapping(address.0..=address.0)?.pop())
    }

    fn overlapping(self, addresses: RangeInclusive<u64>) -> Result<Vec<VmArea<'a>>> {
        let entries = match self.tree() {
            Err(Fault::Unknown(_)) => return rbtree::mappings(self.red_black_tree()?, addresses),
            root => maple::entries(self.memory, root?, addresses)?,
        };
        Ok(entries
            .into_iter()
            .map(|address| VmArea::at(self.memory, address))
            .collect())
    }
}

//! `struct folio`: one or more pages of a file, in RAM.

use reprise_pc::{PAGE_SIZE, PhysAddr, VirtAddr};

use super::Structure;
use crate::{Fault, Memory, Result};

/// Where the kernel keeps its array of `struct page`, unless it says so in `vmemmap_base`.
const PAGES: VirtAddr = VirtAddr(0xffff_ea00_0000_0000);
const CORRUPT: Fault = Fault::Corrupt("a file's page");

structure! {
    /// Until 5.16 a file's pages were plain pages, which had the same fields.
    pub(super) struct Folio = "folio" | "page" {
        flags: u64 = "flags",
        pub first_index: u64 = "index",
        /// The `address_space` of its file.
        pub cache: VirtAddr = "mapping",
    }
}

/// Where the array of `struct page` is, and the size of each.
fn pages(memory: &Memory) -> Result<(VirtAddr, u64)> {
    let linux = memory.linux;
    let size = linux.find_once("struct page", |linux| {
        linux.types().size_of("page").filter(|&size| size > 0)
    })?;
    Ok((
        linux
            .variable("vmemmap_base")
            .map_or(Ok(PAGES), |variable| memory.get(variable))?,
        size,
    ))
}

impl<'a> Folio<'a> {
    /// For one of a single page.
    pub fn holding(memory: &'a Memory<'a>, page: PhysAddr) -> Result<Self> {
        pages(memory)
            .map(|(pages, size)| Self::at(memory, pages + size.wrapping_mul(page.frame().0 as u64)))
    }

    /// Until it is, it may hold anything.
    pub fn is_filled(self) -> Result<bool> {
        const FILLED: &str = "PG_uptodate";
        let bit = self.memory.linux.find_once(FILLED, |linux| {
            1u64.checked_shl(linux.types().constant("pageflags", FILLED)?)
        })?;
        Ok(self.flags()? & bit != 0)
    }

    /// Where its first page is.
    pub fn start(self) -> Result<PhysAddr> {
        self.nth_page(0)
    }

    /// Where it holds the file's page of this index.
    pub fn page(self, index: u64) -> Result<PhysAddr> {
        self.nth_page(index.checked_sub(self.first_index()?).ok_or(CORRUPT)?)
    }

    fn nth_page(self, number: u64) -> Result<PhysAddr> {
        let (pages, size) = pages(self.memory)?;
        let address = || {
            let frame = (self.address.0.checked_sub(pages.0)? / size).checked_add(number)?;
            frame.checked_mul(PAGE_SIZE as u64)
        };
        address().map(PhysAddr).ok_or(CORRUPT)
    }
}

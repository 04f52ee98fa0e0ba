//! The TLB of one mode in one address space, laid out for translated code to probe inline.
//!
//! A tag is the virtual address of a page, so `address - tag <= PAGE_SIZE - size` checks both the
//! page and that the access stays inside it. An empty tag names a page that indexes another entry.
//!
//! Busy pages may share an index, so translated code has a second way to try. Its index is a hash,
//! which parts the pages that the first way puts together.

use bytemuck::Zeroable;
use reprise_pc::{Frame, PAGE_SIZE, VirtAddr};

use super::jumps::Jumps;
use super::watched::BloomFilter;
use super::{Access, Mapping};

/// The entries in each way. An entry that is evicted from the first way moves to the second.
pub(crate) const ENTRIES: usize = 4096;
const SLOTS: usize = 2 * ENTRIES;
/// The slot after both ways, in which translated code leaves what its own walk has found.
pub(crate) const SPARE: usize = SLOTS;
/// In the second way, pages that are [`ENTRIES`] apart are this many slots apart.
pub(crate) const SKEW: usize = 2531;

/// What the inline probe reads.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(32))]
pub(crate) struct Entry {
    /// One for each [`Access`]. The write tag is set only for a dirty page that holds no code,
    /// and neither of the first two for a page where that access is watched.
    pub tags: [u64; 3],
    /// The page's address in this process.
    pub host: u64,
}

/// What translated code asks only when the [`Entry`] of the same slot, or the [`Jumps`], have
/// failed it.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(crate) struct Detail {
    /// The write tag of a page that may be written, but for the lines that are guarded.
    pub guarded_tag: u64,
    pub guarded_lines: u64,
    /// The JIT's table of entry points into the page, or null.
    pub code: u64,
    page: u64,
}

/// What a flush needs to know of a slot.
#[derive(Clone, Copy, Zeroable)]
struct Origin {
    frame: u32,
    /// For each of the two lists, whether it holds this slot.
    listed: [bool; 2],
    global: bool,
}

/// The slots in use, so that a flush costs what was filled and not the whole table.
#[derive(Zeroable)]
struct List {
    slots: [u16; SLOTS],
    len: usize,
    /// The 2 MiB regions of the large pages, and the pages that jumps may lead to.
    large: BloomFilter,
    code: BloomFilter,
    has_code: bool,
}

/// A two-way table of translations, indexed by the low bits of the page's number.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Bank {
    pub entries: [Entry; SLOTS + 1],
    pub details: [Detail; SLOTS],
    pub jumps: Jumps,
    origins: [Origin; SLOTS],
    /// Of local and of global pages.
    lists: [List; 2],
}

fn slot(address: VirtAddr) -> usize {
    address.0 as usize / PAGE_SIZE % ENTRIES
}

fn second_slot(address: VirtAddr) -> usize {
    let page = address.0 as usize / PAGE_SIZE;
    ENTRIES + (page + page / ENTRIES * SKEW) % ENTRIES
}

fn empty_tag(slot: usize) -> u64 {
    ((slot % ENTRIES + 1) * PAGE_SIZE) as u64
}

/// The number of a page of `1 << bits` bytes, for a Bloom filter. The kernel's and a process's
/// never share a bit.
fn number(address: VirtAddr, bits: u32) -> usize {
    (address.0 >> bits << 1 | address.0 >> 63) as usize
}

fn region(address: VirtAddr) -> usize {
    number(address, 21)
}

fn page_number(address: VirtAddr) -> usize {
    number(address, 12)
}

impl Bank {
    /// Must come before any other use of a zeroed bank. A tag of zero is already empty in all other
    /// slots.
    pub fn initialize(&mut self) {
        [0, ENTRIES].into_iter().for_each(|slot| self.evict(slot));
        self.jumps.clear();
    }

    #[inline]
    pub fn lookup(&self, address: VirtAddr, access: Access) -> Option<Frame> {
        let slot = slot(address);
        (self.entries[slot].tags[access as usize] == address.page().0).then(|| self.frame(slot))
    }

    fn frame(&self, slot: usize) -> Frame {
        Frame(self.origins[slot].frame as usize)
    }

    /// Caches a translation, for the accesses that `allowed` lists. No write may touch the
    /// `guarded` lines.
    pub fn fill(&mut self, mapping: &Mapping, mut allowed: [bool; 3], guarded: u64) {
        let slot = slot(mapping.page);
        let page = mapping.page.0;
        let tag = |yes| if yes { page } else { empty_tag(slot) };
        let partly = allowed[Access::Write as usize] && guarded != 0;
        allowed[Access::Write as usize] &= !partly;
        if self.details[slot].page != page {
            self.demote(slot);
        }
        self.evict_if_holding(second_slot(mapping.page), mapping.page);
        let old = (
            self.details[slot].page,
            self.frame(slot),
            self.origins[slot].global,
        );
        let code = if old == (page, mapping.frame, mapping.global) {
            self.details[slot].code
        } else {
            0
        };
        self.entries[slot] = Entry {
            tags: allowed.map(tag),
            host: mapping.host,
        };
        self.details[slot] = Detail {
            guarded_tag: tag(partly),
            guarded_lines: guarded,
            code,
            page,
        };

        self.list(slot, mapping.frame, mapping.global);
        let list = &mut self.lists[usize::from(mapping.global)];
        if mapping.size > 1 << 21 {
            list.large = BloomFilter::FULL;
        } else if mapping.size > PAGE_SIZE as u64 {
            list.large.insert(region(mapping.page));
        }
    }

    fn list(&mut self, slot: usize, frame: Frame, global: bool) {
        let origin = &mut self.origins[slot];
        let list = &mut self.lists[usize::from(global)];
        origin.frame = frame.0 as u32;
        origin.global = global;
        if !std::mem::replace(&mut origin.listed[usize::from(global)], true) {
            list.slots[list.len] = slot as u16;
            list.len += 1;
        }
    }

    /// Makes room in the first way for another page.
    fn demote(&mut self, slot: usize) {
        let page = self.entries[slot].tags[Access::Read as usize];
        if self::slot(VirtAddr(page)) != slot {
            return;
        }
        let second = second_slot(VirtAddr(page));
        let moved = |tag| if tag == page { page } else { empty_tag(second) };
        let (entry, detail) = (self.entries[slot], self.details[slot]);
        self.entries[second] = Entry {
            tags: entry.tags.map(moved),
            ..entry
        };
        self.details[second] = Detail {
            guarded_tag: moved(detail.guarded_tag),
            ..detail
        };
        self.list(second, self.frame(slot), self.origins[slot].global);
    }

    /// The table of entry points of a page that has just been fetched from, or null.
    pub fn code(&self, address: VirtAddr) -> u64 {
        self.details[slot(address)].code
    }

    pub fn set_code(&mut self, address: VirtAddr, table: u64) {
        let slot = slot(address);
        self.details[slot].code = table;
        let list = &mut self.lists[usize::from(self.origins[slot].global)];
        list.code.insert(page_number(address));
        list.has_code = true;
    }

    fn evict(&mut self, slot: usize) {
        self.entries[slot].tags = [empty_tag(slot); 3];
        self.details[slot].guarded_tag = empty_tag(slot);
        self.details[slot].code = 0;
    }

    fn evict_if_holding(&mut self, slot: usize, page: VirtAddr) {
        if self.details[slot].page == page.0 {
            self.evict(slot);
        }
    }

    pub fn flush(&mut self, global: bool) {
        let which = usize::from(global);
        if self.lists[which].len == 0 {
            return;
        }
        for index in 0..std::mem::take(&mut self.lists[which].len) {
            let slot = usize::from(self.lists[which].slots[index]);
            self.origins[slot].listed[which] = false;
            if self.origins[slot].global == global {
                self.evict(slot);
            }
        }
        let list = &mut self.lists[which];
        list.large = BloomFilter::EMPTY;
        if std::mem::take(&mut list.has_code) {
            list.code = BloomFilter::EMPTY;
            self.jumps.clear();
        }
    }

    pub fn flush_all(&mut self) {
        self.flush(false);
        self.flush(true);
    }

    pub fn flush_page(&mut self, address: VirtAddr) {
        for global in [false, true] {
            let list = &self.lists[usize::from(global)];
            // A large page is cached in pieces, and all of them must go.
            if list.large.may_hold(region(address)) {
                self.flush(global);
            } else if list.code.may_hold(page_number(address)) {
                self.jumps.clear();
            }
        }
        for slot in [slot(address), second_slot(address)] {
            self.evict_if_holding(slot, address.page());
        }
    }

    fn for_each(
        &mut self,
        chosen: impl Fn(Frame) -> bool,
        change: impl Fn(&mut Entry, &mut Detail, u64),
    ) {
        for slot in self
            .lists
            .iter()
            .flat_map(|list| &list.slots[..list.len])
            .map(|&slot| usize::from(slot))
        {
            if chosen(Frame(self.origins[slot].frame as usize)) {
                change(
                    &mut self.entries[slot],
                    &mut self.details[slot],
                    empty_tag(slot),
                );
            }
        }
    }

    /// Sends the next write to the chosen frames down the slow path, and the next read too if
    /// `first` is that.
    pub fn forbid(&mut self, first: Access, chosen: impl Fn(Frame) -> bool) {
        self.for_each(chosen, |entry, detail, empty| {
            entry.tags[first as usize..=Access::Write as usize].fill(empty);
            detail.guarded_tag = empty;
        });
    }

    /// Sends the next jump into the chosen frames to the dispatcher.
    pub fn forget_code(&mut self, chosen: impl Fn(Frame) -> bool) {
        self.for_each(chosen, |_, detail, _| detail.code = 0);
        self.jumps.clear();
    }
}

//! The software TLB, laid out for translated code to probe inline.
//!
//! A tag is the virtual address of a page, so `address - tag <= PAGE_SIZE - size` checks both the
//! page and that the access stays inside it. An empty tag names a page that indexes another entry.

use bytemuck::Zeroable;
use reprise_pc::{Frame, PAGE_SIZE, VirtAddr, Watches};

use super::{Access, Mode};

pub(crate) const ENTRIES: usize = 4096;
const SLOTS: usize = Mode::COUNT * ENTRIES;
/// The large pages in use are remembered by the low bits of their 2 MiB region's number.
const REGIONS: usize = 4096;

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(crate) struct Entry {
    /// One for each [`Access`]. The write tag is set only for a dirty page that holds no code,
    /// and neither of the first two for a page where that access is watched.
    pub tags: [u64; 3],
    /// The page's address in this process.
    pub host: u64,
}

#[derive(Clone, Copy, Zeroable)]
struct Origin {
    page: u64,
    frame: usize,
    /// For each of the two lists, whether it holds this slot.
    listed: [bool; 2],
    global: bool,
}

/// The slots in use, so that a flush costs what was filled and not the whole table.
#[derive(Zeroable)]
struct List {
    slots: [u16; SLOTS],
    len: usize,
    large: [u64; REGIONS / 64],
}

#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Tlb {
    pub entries: [Entry; SLOTS],
    /// Beside each entry, the JIT's table of entry points into the page, or `no_code`.
    pub code: [u64; SLOTS],
    pub no_code: u64,
    origins: [Origin; SLOTS],
    /// Of local and of global pages.
    lists: [List; 2],
    /// Counts the times that a mapping may have changed.
    pub flushes: u64,
}

fn empty_tag(slot: usize) -> u64 {
    ((slot + 1) * PAGE_SIZE) as u64
}

fn region(address: VirtAddr) -> (usize, u64) {
    let region = (address.0 >> 21) as usize % REGIONS;
    (region / 64, 1 << (region % 64))
}

impl Tlb {
    pub fn slot(mode: Mode, address: VirtAddr) -> usize {
        mode as usize * ENTRIES + address.0 as usize / PAGE_SIZE % ENTRIES
    }

    /// Must come before any other use of a zeroed TLB.
    pub fn initialize(&mut self) {
        (0..SLOTS).for_each(|slot| self.evict(slot));
    }

    pub fn lookup(&self, mode: Mode, address: VirtAddr, access: Access) -> Option<Frame> {
        let slot = Self::slot(mode, address);
        (self.entries[slot].tags[access as usize] == address.page().0)
            .then(|| Frame(self.origins[slot].frame))
    }

    /// Caches a translation, for the accesses that `allowed` lists.
    pub fn fill(&mut self, mode: Mode, mapping: &super::Mapping, host: u64, allowed: [bool; 3]) {
        let (slot, page) = (Self::slot(mode, mapping.page), mapping.page.0);
        let origin = &mut self.origins[slot];
        if (origin.page, origin.frame) != (page, mapping.frame.0) {
            self.code[slot] = self.no_code;
        }
        *origin = Origin { page, frame: mapping.frame.0, global: mapping.global, ..*origin };
        self.entries[slot] =
            Entry { tags: allowed.map(|yes| if yes { page } else { empty_tag(slot) }), host };

        let list = &mut self.lists[usize::from(mapping.global)];
        if !std::mem::replace(&mut origin.listed[usize::from(mapping.global)], true) {
            list.slots[list.len] = slot as u16;
            list.len += 1;
        }
        if mapping.size > 1 << 21 {
            list.large.fill(u64::MAX);
        } else if mapping.size > PAGE_SIZE as u64 {
            let (word, bit) = region(mapping.page);
            list.large[word] |= bit;
        }
    }

    fn evict(&mut self, slot: usize) {
        self.entries[slot].tags = [empty_tag(slot); 3];
        self.code[slot] = self.no_code;
    }

    fn flush_list(&mut self, global: bool) {
        let which = usize::from(global);
        for index in 0..std::mem::take(&mut self.lists[which].len) {
            let slot = usize::from(self.lists[which].slots[index]);
            self.origins[slot].listed[which] = false;
            if self.origins[slot].global == global {
                self.evict(slot);
            }
        }
        self.lists[which].large.fill(0);
        self.flushes += 1;
    }

    pub fn flush_local(&mut self) {
        self.flush_list(false);
    }

    pub fn flush_all(&mut self) {
        self.flush_list(false);
        self.flush_list(true);
    }

    pub fn flush_page(&mut self, address: VirtAddr) {
        // A large page is cached in pieces, and all of them must go.
        let (word, bit) = region(address);
        for global in [false, true] {
            if self.lists[usize::from(global)].large[word] & bit != 0 {
                self.flush_list(global);
            }
        }
        for slot in Mode::ALL.map(|mode| Self::slot(mode, address)) {
            if self.origins[slot].page == address.page().0 {
                self.evict(slot);
            }
        }
        self.flushes += 1;
    }

    fn for_each(&mut self, frame: Option<Frame>, mut change: impl FnMut(&mut Entry, &mut u64, usize)) {
        for list in &self.lists {
            for slot in list.slots[..list.len].iter().map(|&slot| usize::from(slot)) {
                if frame.is_none_or(|frame| frame.0 == self.origins[slot].frame) {
                    change(&mut self.entries[slot], &mut self.code[slot], slot);
                }
            }
        }
    }

    /// Sends the next write to `frame`, or to any frame, down the slow path.
    pub fn forbid_writes(&mut self, frame: Option<Frame>) {
        self.for_each(frame, |entry, _, slot| entry.tags[Access::Write as usize] = empty_tag(slot));
    }

    /// Sends the next access to each watched frame down the slow path.
    pub fn withhold(&mut self, watches: &Watches) {
        let lists = self.lists.iter().filter(|_| !watches.is_empty());
        for slot in lists.flat_map(|list| &list.slots[..list.len]).map(|&slot| usize::from(slot)) {
            let (tags, frame) = (&mut self.entries[slot].tags, Frame(self.origins[slot].frame));
            if watches.touch_frame(false, frame) {
                tags[..=Access::Write as usize].fill(empty_tag(slot));
            } else if tags[Access::Write as usize] != empty_tag(slot) && watches.touch_frame(true, frame) {
                tags[Access::Write as usize] = empty_tag(slot);
            }
        }
    }

    /// Sends the next jump into `frame`, or into any frame, to the dispatcher.
    pub fn forget_code(&mut self, frame: Option<Frame>) {
        let no_code = self.no_code;
        self.for_each(frame, |_, code, _| *code = no_code);
    }
}

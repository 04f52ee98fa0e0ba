//! The software TLB, laid out for translated code to probe inline.
//!
//! A tag is the virtual address of a page, so `address - tag <= PAGE_SIZE - size` checks both the
//! page and that the access stays inside it. An empty tag names a page that indexes another entry.
//!
//! Two busy pages may share an index, so translated code has a second way to try before it gives up.

use bytemuck::Zeroable;
use reprise_pc::{Frame, PAGE_SIZE, VirtAddr};

use super::jumps::Jumps;
use super::watched::Sieve;
use super::{Access, Mapping, Mode};

pub(crate) const ENTRIES: usize = 4096;
/// From a slot to the one that keeps what it last held.
pub(crate) const SECOND_WAY: usize = Mode::COUNT * ENTRIES;
const SLOTS: usize = 2 * SECOND_WAY;

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(crate) struct Entry {
    /// One for each [`Access`]. The write tag is set only for a dirty page that holds no code,
    /// and neither of the first two for a page where that access is watched.
    pub tags: [u64; 3],
    /// The page's address in this process.
    pub host: u64,
}

/// What translated code asks only when the [`Entry`] of the same slot, or the [`Jumps`], have failed it.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(crate) struct Detail {
    /// The write tag of a page that may be written, but for the lines that are guarded.
    pub guarded_tag: u64,
    pub guarded_lines: u64,
    /// The JIT's table of entry points into the page, or `no_code`.
    pub code: u64,
    page: u64,
}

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
    /// The 2 MiB regions of the large pages, the pages that jumps may lead to, and the modes of those.
    large: Sieve,
    code: Sieve,
    modes: [bool; Mode::COUNT],
}

#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Tlb {
    pub entries: [Entry; SLOTS],
    pub details: [Detail; SLOTS],
    pub jumps: [Jumps; Mode::COUNT],
    pub no_code: u64,
    origins: [Origin; SLOTS],
    /// Of local and of global pages.
    lists: [List; 2],
    /// The frames that have had a guarded tag since the last full flush.
    guarded: Sieve,
    /// Counts the times that a mapping may have changed.
    pub flushes: u64,
}

fn empty_tag(slot: usize) -> u64 {
    ((slot % ENTRIES + 1) * PAGE_SIZE) as u64
}

/// The number of a page of `1 << bits` bytes, for a sieve. The kernel's and a process's never share a bit.
fn number(address: VirtAddr, bits: u32) -> usize {
    (address.0 >> bits << 1 | address.0 >> 63) as usize
}

fn region(address: VirtAddr) -> usize {
    number(address, 21)
}

fn page_number(address: VirtAddr) -> usize {
    number(address, 12)
}

impl Tlb {
    pub fn slot(mode: Mode, address: VirtAddr) -> usize {
        mode as usize * ENTRIES + address.0 as usize / PAGE_SIZE % ENTRIES
    }

    /// Must come before any other use of a zeroed TLB.
    pub fn initialize(&mut self) {
        (0..SLOTS).for_each(|slot| self.evict(slot));
        self.jumps.iter_mut().for_each(Jumps::clear);
    }

    pub fn lookup(&self, mode: Mode, address: VirtAddr, access: Access) -> Option<Frame> {
        let slot = Self::slot(mode, address);
        (self.entries[slot].tags[access as usize] == address.page().0).then(|| self.frame(slot))
    }

    fn frame(&self, slot: usize) -> Frame {
        Frame(self.origins[slot].frame as usize)
    }

    /// Caches a translation, for the accesses that `allowed` lists. No write may touch the `guarded` lines.
    pub fn fill(&mut self, mode: Mode, mapping: &Mapping, host: u64, mut allowed: [bool; 3], guarded: u64) {
        let (slot, page) = (Self::slot(mode, mapping.page), mapping.page.0);
        let tag = |yes| if yes { page } else { empty_tag(slot) };
        let partly = allowed[Access::Write as usize] && guarded != 0;
        if partly {
            allowed[Access::Write as usize] = false;
            self.guarded.insert(mapping.frame.0);
        }
        if self.details[slot].page != page {
            self.demote(slot);
        }
        let same = (self.details[slot].page, self.frame(slot)) == (page, mapping.frame);
        let code = if same && self.origins[slot].global == mapping.global {
            self.details[slot].code
        } else {
            self.no_code
        };
        self.entries[slot] = Entry { tags: allowed.map(tag), host };
        self.details[slot] = Detail { guarded_tag: tag(partly), guarded_lines: guarded, code, page };

        self.list(slot, mapping.frame, mapping.global);
        let list = &mut self.lists[usize::from(mapping.global)];
        if mapping.size > 1 << 21 {
            list.large = Sieve::FULL;
        } else if mapping.size > PAGE_SIZE as u64 {
            list.large.insert(region(mapping.page));
        }
    }

    fn list(&mut self, slot: usize, frame: Frame, global: bool) {
        let (origin, list) = (&mut self.origins[slot], &mut self.lists[usize::from(global)]);
        (origin.frame, origin.global) = (frame.0 as u32, global);
        if !std::mem::replace(&mut origin.listed[usize::from(global)], true) {
            list.slots[list.len] = slot as u16;
            list.len += 1;
        }
    }

    /// Makes room for another page, of which the second way then keeps no old copy either.
    fn demote(&mut self, slot: usize) {
        let second = slot + SECOND_WAY;
        if self.entries[slot].tags[Access::Read as usize] != empty_tag(slot) {
            (self.entries[second], self.details[second]) = (self.entries[slot], self.details[slot]);
            self.list(second, self.frame(slot), self.origins[slot].global);
        } else if self.entries[second].tags[Access::Read as usize] != empty_tag(second) {
            self.evict(second);
        }
    }

    /// Gives a page that has just been fetched from its table of entry points.
    pub fn set_code(&mut self, mode: Mode, address: VirtAddr, table: u64) {
        let slot = Self::slot(mode, address);
        self.details[slot].code = table;
        let list = &mut self.lists[usize::from(self.origins[slot].global)];
        list.code.insert(page_number(address));
        list.modes[mode as usize] = true;
    }

    fn evict(&mut self, slot: usize) {
        self.entries[slot].tags = [empty_tag(slot); 3];
        (self.details[slot].guarded_tag, self.details[slot].code) = (empty_tag(slot), self.no_code);
    }

    fn clear_jumps(&mut self, global: bool) {
        let modes = self.lists[usize::from(global)].modes;
        self.jumps.iter_mut().zip(modes).filter(|&(_, used)| used).for_each(|(jumps, _)| jumps.clear());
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
        self.clear_jumps(global);
        let list = &mut self.lists[which];
        (list.large, list.code, list.modes) = (Sieve::EMPTY, Sieve::EMPTY, Default::default());
        self.flushes += 1;
    }

    pub fn flush_local(&mut self) {
        self.flush_list(false);
    }

    pub fn flush_all(&mut self) {
        self.flush_list(false);
        self.flush_list(true);
        self.guarded = Sieve::EMPTY;
    }

    pub fn flush_page(&mut self, address: VirtAddr) {
        for global in [false, true] {
            let list = &self.lists[usize::from(global)];
            // A large page is cached in pieces, and all of them must go.
            if list.large.may_hold(region(address)) {
                self.flush_list(global);
            } else if list.code.may_hold(page_number(address)) {
                self.clear_jumps(global);
            }
        }
        for slot in (Self::slot(Mode::ALL[0], address)..SLOTS).step_by(ENTRIES) {
            if self.details[slot].page == address.page().0 {
                self.evict(slot);
            }
        }
        self.flushes += 1;
    }

    fn for_each(
        &mut self,
        chosen: impl Fn(Frame) -> bool,
        mut change: impl FnMut(&mut Entry, &mut Detail, u64),
    ) {
        for slot in self.lists.iter().flat_map(|list| &list.slots[..list.len]).map(|&slot| usize::from(slot))
        {
            if chosen(Frame(self.origins[slot].frame as usize)) {
                change(&mut self.entries[slot], &mut self.details[slot], empty_tag(slot));
            }
        }
    }

    /// Sends the next write to `frame`, or to any frame, down the slow path.
    pub fn forbid_writes(&mut self, frame: Option<Frame>) {
        self.for_each(among(frame), |entry, detail, empty| {
            (entry.tags[Access::Write as usize], detail.guarded_tag) = (empty, empty);
        });
    }

    /// Whether translated code may be writing to the lines of this frame that were not guarded.
    pub fn may_guard(&self, frame: Frame) -> bool {
        self.guarded.may_hold(frame.0)
    }

    /// Sends the next read or write of these frames down the slow path.
    pub fn withhold(&mut self, frames: &Sieve) {
        self.for_each(
            |frame| frames.may_hold(frame.0),
            |entry, detail, empty| {
                entry.tags[..=Access::Write as usize].fill(empty);
                detail.guarded_tag = empty;
            },
        );
    }

    /// Sends the next jump into `frame`, or into any frame, to the dispatcher. It has run only in these modes.
    pub fn forget_code(&mut self, frame: Option<Frame>, modes: impl IntoIterator<Item = Mode>) {
        let no_code = self.no_code;
        self.for_each(among(frame), |_, detail, _| detail.code = no_code);
        modes.into_iter().for_each(|mode| self.jumps[mode as usize].clear());
    }

    /// The JIT has thrown all its tables away, and this is its new empty one.
    pub fn replace_code(&mut self, no_code: u64) {
        self.no_code = no_code;
        self.details.iter_mut().for_each(|detail| detail.code = no_code);
        self.jumps.iter_mut().for_each(Jumps::clear);
    }
}

fn among(only: Option<Frame>) -> impl Fn(Frame) -> bool {
    move |frame| only.is_none_or(|only| only == frame)
}

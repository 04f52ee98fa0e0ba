//! Translations, kept by page.
//!
//! A page's translations depend on its bytes and its [`Variant`], never on where it is mapped. They
//! are bound to the frame that holds those bytes until one of them is overwritten. Then they wait
//! for the same bytes to turn up again: in another frame, process or run.

use std::hash::BuildHasher;
use std::io;

use memmap2::{MmapMut, MmapOptions};
use reprise_pc::{Frame, PAGE_SIZE, Ram};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::first_runs::Scope;
use crate::mmu::Mode;

/// A table has an entry for each byte of its page. From this value on, an entry is the offset of a
/// translation. Below it, the entry counts how often the interpreter has run that code.
pub(super) const FIRST_CODE: u32 = 32;
pub(super) const TABLE_SIZE: usize = PAGE_SIZE * 4;
/// Each page has a table of the translations that write no trail, and then one of those that do.
const TABLES_SIZE: usize = 2 * TABLE_SIZE;
const MAX_PAGES: usize = 8192;

/// All that a translation depends on, besides the page's bytes and the emulator's profile.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Variant {
    pub mode: Mode,
    pub probe: Option<usize>,
    pub hooks: Vec<usize>,
    /// Calls and returns keep the ledger.
    pub ledger: bool,
    /// Translations that write no trail test the marks of its filter.
    pub filtered: bool,
    /// Only the instructions that have been seen here are translated.
    pub scope: Option<Scope>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PageId(usize);

/// One of a page's two tables.
#[derive(Clone, Copy)]
pub(super) struct TableId {
    page: u32,
    /// In its translations, each instruction leaves a trail step.
    pub trails: bool,
}

impl PageId {
    pub fn table(self, trails: bool) -> TableId {
        TableId {
            page: self.0 as u32,
            trails,
        }
    }
}

impl TableId {
    pub fn page(self) -> PageId {
        PageId(self.page as usize)
    }
}

/// The translations of one guest page in one [`Variant`].
pub(super) struct Page {
    pub variant: Variant,
    /// Translations that begin at a hook. They stay out of the table, so that no jump skips the
    /// hook. They are kept by their offset, and by whether they write a trail.
    pub hooked: FxHashMap<(usize, bool), u32>,
    /// The page as it was first bound or last translated, and the lines of it that translations
    /// rely on. One with no translation waits too, so that code which runs once in every run turns
    /// hot.
    bytes: Box<[u8; PAGE_SIZE]>,
    lines: u64,
}

/// All pages that have been run, each with its table of entry points.
pub(super) struct Pages {
    /// Two for each page.
    tables: MmapMut,
    pages: Vec<Page>,
    bound: FxHashMap<Frame, Vec<PageId>>,
    /// By the hash of their bytes.
    waiting: FxHashMap<u64, Vec<PageId>>,
}

impl Pages {
    pub fn new() -> io::Result<Self> {
        let tables = MmapOptions::new()
            .len(MAX_PAGES * TABLES_SIZE)
            .no_reserve_swap()
            .map_anon()?;
        // Tables are sparse, and huge pages would make them dense. Without that advice they only
        // cost more.
        let _ = tables.advise(memmap2::Advice::NoHugePage);
        Ok(Self {
            tables,
            pages: Vec::new(),
            bound: FxHashMap::default(),
            waiting: FxHashMap::default(),
        })
    }

    /// Forgets all, and returns the frames that were bound.
    pub fn clear(&mut self) -> Vec<Frame> {
        let frames = self.bound_frames();
        match Self::new() {
            Ok(fresh) => *self = fresh,
            Err(_) => {
                self.tables[..self.pages.len() * TABLES_SIZE].fill(0);
                self.pages.clear();
                self.bound.clear();
                self.waiting.clear();
            }
        }
        frames
    }

    pub fn is_full(&self) -> bool {
        self.pages.len() == MAX_PAGES
    }

    pub fn table_address(&self, id: PageId) -> u64 {
        self.tables.as_ptr() as u64 + (id.0 * TABLES_SIZE) as u64
    }

    /// The page whose table is at this address, unless that is null.
    pub fn owner(&self, table: u64) -> Option<PageId> {
        table
            .checked_sub(self.tables.as_ptr() as u64)
            .map(|offset| PageId(offset as usize / TABLES_SIZE))
    }

    pub fn table(&mut self, id: TableId) -> &mut [u32] {
        let start = id.page().0 * TABLES_SIZE + usize::from(id.trails) * TABLE_SIZE;
        bytemuck::cast_slice_mut(&mut self.tables[start..][..TABLE_SIZE])
    }

    pub fn get(&mut self, id: PageId) -> &mut Page {
        &mut self.pages[id.0]
    }

    /// Finds or makes the page for this frame. There must be room for one more.
    pub fn bind(&mut self, ram: &mut Ram, frame: Frame, variant: Variant) -> PageId {
        let bound = self.bound.entry(frame).or_default();
        if let Some(&id) = bound.iter().find(|id| self.pages[id.0].variant == variant) {
            return id;
        }
        let bytes = ram.page(frame);
        let fits = |id: &PageId| {
            let page = &self.pages[id.0];
            page.variant == variant && *page.bytes == *bytes
        };
        let waiting = self.waiting.get_mut(&FxBuildHasher.hash_one(bytes));
        let id = waiting
            .and_then(|ids| Some(ids.swap_remove(ids.iter().position(fits)?)))
            .unwrap_or_else(|| {
                self.pages.push(Page {
                    variant,
                    hooked: FxHashMap::default(),
                    bytes: Box::new(*bytes),
                    lines: 0,
                });
                PageId(self.pages.len() - 1)
            });
        bound.push(id);
        ram.watch(frame, self.pages[id.0].lines);
        id
    }

    /// Notes that a new translation relies on these lines of the frame.
    pub fn rely_on(&mut self, id: PageId, ram: &mut Ram, frame: Frame, lines: u64) {
        let page = &mut self.pages[id.0];
        *page.bytes = *ram.page(frame);
        page.lines |= lines;
        ram.watch(frame, lines);
    }

    /// Returns the modes that the frame had translations for.
    pub fn unbind(&mut self, frame: Frame) -> Vec<Mode> {
        let ids = self.bound.remove(&frame).unwrap_or_default();
        for &id in &ids {
            self.waiting
                .entry(FxBuildHasher.hash_one(&self.pages[id.0].bytes))
                .or_default()
                .push(id);
        }
        ids.iter().map(|id| self.pages[id.0].variant.mode).collect()
    }

    pub fn bound_frames(&self) -> Vec<Frame> {
        self.bound.keys().copied().collect()
    }
}

//! Where the kernel of one trace keeps things.

use std::cell::RefCell;
use std::sync::Arc;

use reprise_linux::{IMAGE_MAP, KernelNotes, Symbols, Types};
use reprise_pc::VirtAddr;
use rustc_hash::FxHashMap;

use crate::program::Programs;
use crate::{Fault, Result};

#[derive(Debug, thiserror::Error)]
pub enum IntrospectError {
    #[error("the kernel has no symbol table (CONFIG_KALLSYMS)")]
    NoSymbols,
    #[error("the kernel has no symbol `{0}` (CONFIG_KALLSYMS_ALL)")]
    NoSymbol(&'static str),
    #[error("the kernel has no usable description of its types (CONFIG_DEBUG_INFO_BTF)")]
    NoTypes,
}

pub struct Linux {
    notes: Arc<KernelNotes>,
    pub(crate) slide: u64,
    /// The kernel's own top page table. A process's may lack the kernel's half.
    pub(crate) page_table: u64,
    learned: RefCell<FxHashMap<&'static str, Option<u64>>>,
    pub(crate) programs: RefCell<Programs>,
}

impl Linux {
    /// The kernel that `notes` describe, running `slide` bytes above where it was linked.
    pub fn new(notes: Arc<KernelNotes>, slide: u64) -> Result<Self, IntrospectError> {
        const TOP_TABLE: &str = "init_top_pgt";
        let symbols = notes.symbols.as_ref().ok_or(IntrospectError::NoSymbols)?;
        let table = symbols.address(TOP_TABLE).ok_or(IntrospectError::NoSymbol(TOP_TABLE))?;
        notes.types.as_ref().ok_or(IntrospectError::NoTypes)?;
        // The slide does not move the kernel in physical memory.
        let page_table = table.wrapping_sub(IMAGE_MAP);
        Ok(Self { notes, slide, page_table, learned: RefCell::default(), programs: RefCell::default() })
    }

    /// Where a symbol is in this run; for a per-CPU variable, its offset from the GS base.
    pub fn symbol(&self, name: &str) -> Option<VirtAddr> {
        let address = self.symbols().address(name)?;
        Some(VirtAddr(address) + if address >= IMAGE_MAP { self.slide } else { 0 })
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        self.notes.symbols.as_ref().expect("`new` checked")
    }

    pub(crate) fn types(&self) -> &Types {
        self.notes.types.as_ref().expect("`new` checked")
    }

    /// Searches the notes for something once. So a kernel that lacks it loses only what needs it.
    pub(crate) fn learn(&self, what: &'static str, search: impl FnOnce(&Self) -> Option<u64>) -> Result<u64> {
        self.learned.borrow_mut().entry(what).or_insert_with(|| search(self)).ok_or(Fault::Unknown(what))
    }

    pub(crate) fn variable(&self, name: &'static str) -> Result<VirtAddr> {
        self.learn(name, |linux| Some(linux.symbol(name)?.0)).map(VirtAddr)
    }
}

//! Finding every page table.

use std::collections::BTreeSet;

use reprise_pc::cpu::bits::pte;
use reprise_pc::{Frame, PAGE_SIZE, PhysAddr};

use crate::{Memory, Result};

const LEVELS: u8 = 4;

impl Memory<'_> {
    /// Reads the page tables of the kernel and of every process, and says which frames they are.
    pub fn page_tables(&self) -> Result<BTreeSet<Frame>> {
        let mut pending = vec![(PhysAddr(self.linux.page_table), LEVELS)];
        for process in self.processes()? {
            if let Some(mm) = process.mm()? {
                pending.push((mm.page_table()?, LEVELS));
            }
        }
        let mut frames = BTreeSet::new();
        while let Some((table, level)) = pending.pop() {
            if !frames.insert(table.frame()) {
                continue;
            }
            let entries = self
                .ram(table, PAGE_SIZE)?
                .as_chunks()
                .0
                .iter()
                .map(|&entry| u64::from_le_bytes(entry));
            let below = entries
                .filter(|entry| level > 1 && entry & (pte::PRESENT | pte::LARGE) == pte::PRESENT);
            pending.extend(below.map(|entry| (PhysAddr(entry & pte::ADDRESS), level - 1)));
        }
        Ok(frames)
    }
}

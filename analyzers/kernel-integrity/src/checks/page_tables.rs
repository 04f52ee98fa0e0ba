//! Writes to the page tables of the kernel's half of memory, and switches to tables that map it
//! otherwise.

use std::ops::Range;
use std::sync::Arc;

use reprise_pass::bits::pte;
use reprise_pass::structures::Mm;
use reprise_pass::{
    Access, Event, Fault, PAGE_SIZE, PhysAddr, Subscriptions, VirtAddr, Watchlist, limit,
};
use rustc_hash::FxHashMap;

use super::{Check, CheckInfo, Result, slots, store, word_change};
use crate::context::Context;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the kernel's page tables",
    new: PageTables::start,
};

/// The functions that may map and unmap the kernel's memory, or change its permissions.
const MAPPERS: &[&str] = &[
    "vmap_range_noflush",
    "vmap_small_pages_range_noflush",
    "__vmap_pages_range_noflush",
    "__vunmap_range_noflush",
    "__apply_to_page_range",
    "__change_page_attr_set_clr",
    "collapse_large_pages",
    "set_pte_vaddr",
    "set_pte_vaddr_p4d",
    "set_pte_vaddr_pud",
    "sync_global_pgds",
    "vmemmap_remap_range",
    "map_ldt_struct",
    "free_ldt_pgtables",
    // Linux 5.10's names.
    "map_kernel_range_noflush",
    "unmap_kernel_range_noflush",
    "ioremap_page_range",
    "sync_global_pgds_l4",
];

const TOP: u8 = 4;
const KERNEL_HALF: Range<u64> = PAGE_SIZE as u64 / 2..PAGE_SIZE as u64;
/// With page table isolation, each process maps its own LDT through this entry of its top table.
const LDT_ENTRY: u64 = 272 * 8;
/// With it too, each top table is followed by a smaller one for user mode.
const USER_COPY: u64 = PAGE_SIZE as u64;

limit!(
    /// Enough for 64 GiB in small pages.
    static TABLES = "kernel-page-tables",
    1 << 16,
    "page tables of the kernel",
    "writes to them are not all seen",
);

struct Table {
    level: u8,
    /// How many entries lead to it.
    links: usize,
}

struct PageTables {
    freeing: VirtAddr,
    /// The kernel's own, which all processes share.
    tables: FxHashMap<PhysAddr, Table>,
    shared: Arc<Watchlist>,
    /// The kernel's half of each process's top table, from when it is first used.
    halves: Arc<Watchlist>,
}

fn half_of(table: PhysAddr) -> Range<PhysAddr> {
    table + KERNEL_HALF.start..table + KERNEL_HALF.end
}

fn entries(table: PhysAddr, context: &Context) -> Result<[u64; 512]> {
    context
        .guest
        .ram
        .get(table)
        .map_err(|_| Fault::Absent(table))
}

/// The table that an entry of this level leads to.
fn below(entry: u64, level: u8) -> Option<PhysAddr> {
    (level > 1 && entry & (pte::PRESENT | pte::LARGE) == pte::PRESENT)
        .then_some(PhysAddr(entry & pte::ADDRESS))
}

/// The top table that CR3 names, or the kernel's if that is a copy for user mode. Without isolation,
/// newer kernels put a table on any page, so its address does not tell.
fn table_in_use(context: &Context) -> Result<PhysAddr> {
    let loaded = context.guest.cpu.cr3 & pte::ADDRESS;
    let own = context
        .memory
        .current()?
        .mm()?
        .map(Mm::page_table)
        .transpose()?;
    let is_copied = |own: &PhysAddr| own.0 == loaded & !USER_COPY;
    Ok(own.filter(is_copied).unwrap_or(PhysAddr(loaded)))
}

impl PageTables {
    fn start(context: &mut Context) -> Result<Box<dyn Check>> {
        let linux = context.memory.linux();
        let freeing = linux.variable("pgd_free")?;
        let tables = FxHashMap::default();
        let mut check = Self {
            freeing,
            tables,
            shared: Arc::default(),
            halves: Arc::default(),
        };
        check.link(linux.page_table(), TOP, context)?;
        // It is too late to learn who loaded it, so the kernel's copy stands for the one in use.
        check.load(table_in_use(context)?, context)?;
        Ok(Box::new(check))
    }

    fn link(&mut self, table: PhysAddr, level: u8, context: &mut Context) -> Result {
        if let Some(known) = self.tables.get_mut(&table) {
            known.links += 1;
            return Ok(());
        }
        TABLES.check(self.tables.len() + 1)?;
        self.tables.insert(table, Table { level, links: 1 });
        let span = if level == TOP {
            half_of(table)
        } else {
            table..table + PAGE_SIZE as u64
        };
        Arc::make_mut(&mut self.shared).insert(span.clone());
        context.resubscribe = true;
        if level == 1 {
            return Ok(());
        }
        let entries = entries(table, context)?
            .into_iter()
            .skip(span.start.offset() / 8);
        entries
            .filter_map(|entry| below(entry, level))
            .try_for_each(|next| self.link(next, level - 1, context))
    }

    fn unlink(&mut self, table: PhysAddr, context: &mut Context) -> Result {
        let Some(known) = self
            .tables
            .get_mut(&table)
            .filter(|known| known.level != TOP)
        else {
            return Ok(());
        };
        known.links -= 1;
        let &mut Table { level, links: 0 } = known else {
            return Ok(());
        };
        self.tables.remove(&table);
        Arc::make_mut(&mut self.shared).remove(table..table + PAGE_SIZE as u64);
        context.resubscribe = true;
        for next in entries(table, context)?
            .into_iter()
            .filter_map(|entry| below(entry, level))
        {
            // A forged tree may lead back up, and the recursion must end.
            if self
                .tables
                .get(&next)
                .is_some_and(|next| next.level < level)
            {
                self.unlink(next, context)?;
            }
        }
        Ok(())
    }

    /// A top table that is new to us must map the kernel as the kernel's own does.
    fn load(&mut self, table: PhysAddr, context: &mut Context) -> Result {
        if self.halves.contains(&half_of(table).start)
            || self.tables.get(&table).is_some_and(|own| own.level == TOP)
        {
            return Ok(());
        }
        Arc::make_mut(&mut self.halves).insert(half_of(table));
        context.resubscribe = true;
        let own = entries(context.memory.linux().page_table(), context)?;
        let loaded = entries(table, context)?;
        let differs = |&index: &usize| {
            loaded[index] & pte::PRESENT != 0 && (loaded[index] ^ own[index]) & !pte::ACCESSED != 0
        };
        let mut indexes = KERNEL_HALF
            .step_by(8)
            .filter(|&offset| offset != LDT_ENTRY)
            .map(|offset| offset as usize / 8);
        if let Some(index) = indexes.find(differs) {
            let description = format!(
                "switched to page tables at {table}, whose entry {index} is not the kernel's"
            );
            context.report(
                Violation::new(Kind::PageTable, description).changing(own[index], loaded[index]),
            );
        }
        Ok(())
    }

    fn inspect(&mut self, store: &Access, context: &mut Context) -> Result {
        let watched = |slot: &PhysAddr| self.shared.contains(slot) || self.halves.contains(slot);
        let slots: Vec<_> = slots(store).filter(watched).collect();
        let Some(&first) = slots.first() else {
            return Ok(());
        };
        let level = |tables: &FxHashMap<_, Table>, slot: PhysAddr| {
            tables.get(&slot.page()).map(|table| table.level)
        };
        if !context.is_called_through(MAPPERS)? {
            let name = ["PTE", "PMD", "PUD", "PGD"]
                [usize::from(level(&self.tables, first).unwrap_or(TOP)) - 1];
            let description = format!(
                "wrote to an entry of the kernel's page tables ({name}), at {first} in RAM"
            );
            context.report(Violation::new(Kind::PageTable, description).storing(store));
        }
        for slot in slots {
            let Some(level) = level(&self.tables, slot) else {
                continue;
            };
            let (old, new) = word_change(store, slot, context)?;
            below(new, level).map_or(Ok(()), |table| self.link(table, level - 1, context))?;
            below(old, level).map_or(Ok(()), |table| self.unlink(table, context))?;
        }
        Ok(())
    }
}

impl Check for PageTables {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.system_registers = true;
        wants.addresses.insert(self.freeing);
        wants
            .accesses
            .writes
            .extend([&self.shared, &self.halves].map(Arc::clone));
    }

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        match *event {
            Event::SystemRegisters(step, old) if old.cr3 != context.guest.cpu.cr3 => {
                let table = context.guest.cpu.cr3 & pte::ADDRESS;
                let leaving = context
                    .section("__entry_text_start", "__entry_text_end")?
                    .contains(&step.pc());
                self.load(
                    PhysAddr(if leaving { table & !USER_COPY } else { table }),
                    context,
                )
            }
            Event::Address(address) if address == self.freeing => {
                let table = context
                    .memory
                    .physical(VirtAddr(context.guest.argument(1)))?;
                Arc::make_mut(&mut self.halves).remove(half_of(table));
                context.resubscribe = true;
                Ok(())
            }
            _ => store(event).map_or(Ok(()), |store| self.inspect(store, context)),
        }
    }
}

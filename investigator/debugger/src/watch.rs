//! Watchpoints, and their translation to physical addresses.
//!
//! A watchpoint names virtual addresses, and the emulator watches physical ones. So the page-table
//! entries that map the one to the other are watched too, and the translation is made again
//! whenever one of them is written.

use std::ops::Range;
use std::sync::Arc;

use reprise_pc::cpu::paging::Walk;
use reprise_pc::{PAGE_SIZE, PhysAddr, Ram, VirtAddr};
use reprise_replayer::hooks::{Access, Watches, Watchlist};

/// A range of virtual memory, and the kinds of access to it that stop a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watchpoint {
    pub address: VirtAddr,
    pub length: u64,
    pub reads: bool,
    pub writes: bool,
}

impl Watchpoint {
    /// The most watchpoints that a client may set.
    pub const SLOTS: usize = 64;
    /// The most bytes that one may cover.
    pub const LONGEST: u64 = 1 << 20;

    pub fn on_writes(address: VirtAddr, length: u64) -> Self {
        Self {
            address,
            length,
            reads: false,
            writes: true,
        }
    }

    /// Splits it at page boundaries. Yields each piece's address and length.
    fn pieces(self) -> impl Iterator<Item = (VirtAddr, u64)> {
        let piece = move |done: u64| {
            let address = self.address + done;
            (done < self.length).then(|| {
                (
                    done,
                    (self.length - done).min((PAGE_SIZE - address.offset()) as u64),
                )
            })
        };
        std::iter::successors(piece(0), move |&(done, length)| piece(done + length))
            .map(move |(done, length)| (self.address + done, length))
    }
}

/// The physical memory behind some watchpoints, under the page tables as they are now.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct PhysicalWatches {
    /// For each mapped piece of a watchpoint: its physical range, and its virtual address.
    pieces: Vec<(Range<PhysAddr>, VirtAddr, Watchpoint)>,
    /// The page-table entries that the translation went through.
    entries: Watchlist,
}

impl PhysicalWatches {
    pub fn new(watchpoints: &[Watchpoint], ram: &Ram, page_table: u64) -> Self {
        let mut watches = Self::default();
        for &watchpoint in watchpoints {
            for (address, length) in watchpoint
                .pieces()
                .filter(|(address, _)| address.is_canonical())
            {
                let walk = Walk::new(ram, page_table, address);
                watches
                    .entries
                    .extend(walk.entries().iter().map(|&(slot, _)| slot..slot + 8));
                watches.pieces.extend(
                    walk.target()
                        .map(|start| (start..start + length, address, watchpoint)),
                );
            }
        }
        watches
    }

    /// What the emulator must watch.
    pub fn for_emulator(&self) -> Watches {
        let mut reads = Watchlist::new();
        let mut writes = self.entries.clone();
        for (span, _, watchpoint) in &self.pieces {
            reads.extend(watchpoint.reads.then(|| span.clone()));
            writes.extend(watchpoint.writes.then(|| span.clone()));
        }
        Watches {
            reads: vec![Arc::new(reads)],
            writes: vec![Arc::new(writes)],
            transfers: false,
        }
    }

    /// Whether the access writes one of the page-table entries, so that this is out of date.
    pub fn is_moved_by(&self, access: &Access) -> bool {
        access.is_write() && self.entries.overlaps(&access.span())
    }

    /// Yields the watchpoints that an access triggers, each with the watched bytes' offsets within
    /// the access. A store counts through any mapping of the page. A load counts only through the
    /// watched address, since another process's load of a shared page changes nothing.
    pub fn triggered_by(&self, access: &Access) -> impl Iterator<Item = (Watchpoint, Range<u64>)> {
        let Range { start, end } = access.span();
        self.pieces
            .iter()
            .filter_map(move |(span, address, watchpoint)| {
                let direct = access
                    .address
                    .is_some_and(|used| used.page() == address.page());
                let wanted = if access.is_write() {
                    watchpoint.writes
                } else {
                    watchpoint.reads && direct
                };
                let from = span.start.max(start);
                let to = span.end.min(end);
                (wanted && from < to).then(|| (*watchpoint, from.0 - start.0..to.0 - start.0))
            })
    }
}

//! Watchpoints name virtual addresses, and the emulator watches physical ones. So the page-table
//! entries that lead from the one to the other are watched too, and are walked again whenever one
//! is written.

use std::ops::Range;
use std::sync::Arc;

use reprise_pc::cpu::paging::Walk;
use reprise_pc::{PAGE_SIZE, PhysAddr, Ram, VirtAddr};
use reprise_replayer::hooks::{Access, Watches, Watchlist};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watchpoint {
    pub address: VirtAddr,
    pub length: u64,
    pub reads: bool,
    pub writes: bool,
}

impl Watchpoint {
    /// A client that asks for more, or for a longer one, is refused.
    pub const SLOTS: usize = 64;
    pub const LONGEST: u64 = 1 << 20;

    pub fn on_writes(address: VirtAddr, length: u64) -> Self {
        Self {
            address,
            length,
            reads: false,
            writes: true,
        }
    }

    /// Its addresses, and how many bytes from each on are in the same page.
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

/// Where some watchpoints are in RAM, for now.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pieces: Vec<(Range<PhysAddr>, VirtAddr, Watchpoint)>,
    entries: Watchlist,
}

impl Placement {
    pub fn new(watchpoints: &[Watchpoint], ram: &Ram, page_table: u64) -> Self {
        let mut placement = Self::default();
        for &watchpoint in watchpoints {
            for (address, length) in watchpoint
                .pieces()
                .filter(|(address, _)| address.is_canonical())
            {
                let walk = Walk::new(ram, page_table, address);
                placement
                    .entries
                    .extend(walk.entries().iter().map(|&(slot, _)| slot..slot + 8));
                placement.pieces.extend(
                    walk.target()
                        .map(|start| (start..start + length, address, watchpoint)),
                );
            }
        }
        placement
    }

    pub fn watches(&self) -> Watches {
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

    pub fn is_moved_by(&self, access: &Access) -> bool {
        access.is_write() && self.entries.overlaps(&access.span())
    }

    /// The watchpoints that an access sets off, each with the offsets in it of the watched bytes. A
    /// store counts by any address. A load of a shared page by another address is another's
    /// business.
    pub fn set_off_by(&self, access: &Access) -> impl Iterator<Item = (Watchpoint, Range<u64>)> {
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

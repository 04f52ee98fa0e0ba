//! Following the calls of one process's allocator.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use reprise_base::limit;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::{RAX, RSP};
use rustc_hash::FxHashMap;

use super::allocator::{Allocator, Function};
use crate::Guest;

limit!(
    static BLOCKS = "heap-blocks", 1 << 22,
    "blocks from malloc in one process", "the bounds of further blocks are not known",
);

/// Each place that calls the allocator stays hooked, since to hook it anew is slow. With this many,
/// they and the open calls are forgotten.
const RETURNS_CACHED: usize = 1 << 14;

/// A call of the allocator that has not returned.
struct OpenCall {
    function: Function,
    arguments: [u64; 3],
}

/// The blocks that one address space has been given since the tracker began, and still has. It must
/// be shown each of its [addresses](HeapTracker::addresses).
pub struct HeapTracker {
    allocator: Allocator,
    /// As [`Mm::id`](crate::structures::Mm::id).
    space: u64,
    returns: BTreeSet<VirtAddr>,
    /// By the slot and the value of the return address. A tail call shares both with its caller.
    open: FxHashMap<(u64, VirtAddr), OpenCall>,
    /// The end of each, by its start.
    blocks: BTreeMap<u64, u64>,
}

impl HeapTracker {
    /// `space` is the ID of the process's `Mm`.
    pub fn new(allocator: Allocator, space: u64) -> Self {
        Self {
            allocator,
            space,
            returns: BTreeSet::new(),
            open: FxHashMap::default(),
            blocks: BTreeMap::new(),
        }
    }

    /// The allocator's functions, and the places that they have been called from.
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        let functions = self.allocator.functions.keys();
        functions.chain(&self.returns).copied()
    }

    /// The instruction at `address` is about to run. Says whether the addresses have changed.
    pub fn observe(&mut self, address: VirtAddr, guest: &Guest) -> bool {
        let space = || guest.memory()?.current().ok()?.mm().ok()??.id().ok();
        if space() != Some(self.space) {
            return false;
        }
        let stack = guest.cpu.gpr[RSP];
        if let Some(call) = self.open.remove(&(stack.wrapping_sub(8), address)) {
            self.leave(call, guest);
        }
        let Some(&function) = self.allocator.functions.get(&address) else {
            return false;
        };
        let arguments = std::array::from_fn(|index| guest.argument(index));
        if function == Function::Free {
            self.blocks.remove(&arguments[0]);
            return false;
        }
        if self.returns.len().max(self.open.len()) == RETURNS_CACHED {
            self.returns.clear();
            self.open.clear();
        }
        let return_address = VirtAddr(guest.user_word(VirtAddr(stack), 8));
        let call = OpenCall {
            function,
            arguments,
        };
        self.open.insert((stack, return_address), call);
        self.returns.insert(return_address)
    }

    /// The block that holds this byte.
    pub fn block_at(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.blocks.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    fn leave(&mut self, call: OpenCall, guest: &Guest) {
        let result = guest.cpu.gpr[RAX];
        let [first, second, third] = call.arguments;
        match call.function {
            Function::Malloc => self.add(result, first),
            Function::Calloc => self.add(result, first.saturating_mul(second)),
            Function::Memalign => self.add(result, second),
            Function::PosixMemalign if result as u32 == 0 => {
                self.add(guest.user_word(VirtAddr(first), 8), third);
            }
            Function::Realloc if result != 0 || second == 0 => {
                self.blocks.remove(&first);
                self.add(result, second);
            }
            Function::UsableSize => self.add(first, result),
            Function::PosixMemalign | Function::Realloc | Function::Free => {}
        }
    }

    /// A block replaces those that it overlaps, as when `memalign` gives part of what it had from
    /// `malloc`.
    fn add(&mut self, start: u64, size: u64) {
        let Some(end) = start.checked_add(size).filter(|_| start != 0 && size != 0) else {
            return;
        };
        while let Some((&other, &other_end)) = self.blocks.range(..end).next_back()
            && other_end > start
        {
            self.blocks.remove(&other);
        }
        if BLOCKS.allows(self.blocks.len() + 1) {
            self.blocks.insert(start, end);
        }
    }
}

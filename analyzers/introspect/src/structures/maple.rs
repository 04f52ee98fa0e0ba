//! The maple tree, which since Linux 6.1 maps ranges of addresses to a process's mappings.
//!
//! Slot `n` of a node covers the keys above pivot `n - 1`, up to pivot `n`. The last slot in use
//! ends where the node does, and what follows it is not a pointer.

use std::ops::RangeInclusive;

use reprise_base::limit;
use reprise_pc::VirtAddr;

use super::Structure;
use super::xarray::{is_node, is_pointer};
use crate::{Fault, Memory, Result};

pub(super) const CORRUPT: Fault = Fault::Corrupt("a process's tree of mappings");
/// The kernel's own limit.
const MAPLE_HEIGHT_MAX: usize = 31;

limit!(
    /// Room for a million mappings, where the kernel allows 65,530 unless it is told otherwise.
    pub(super) static NODES = "mapping-nodes",
    1 << 18,
    "nodes in one process's tree of mappings",
    "its mappings are not known",
);

/// A pointer to a node has the node's kind in its low byte.
const LEAF: u64 = 1;
const BRANCH: u64 = 2;
const BRANCH_WITH_GAPS: u64 = 3;

structure! {
    struct Node = "maple_node" {
        pivots: [u64; 15] = "mr64.pivot",
        slots: [u64; 16] = "mr64.slot",
        pivots_with_gaps: [u64; 9] = "ma64.pivot",
        slots_with_gaps: [u64; 10] = "ma64.slot",
    }
}

/// What the tree holds for these keys, in their order.
pub(super) fn entries(
    memory: &Memory,
    root: u64,
    keys: RangeInclusive<u64>,
) -> Result<Vec<VirtAddr>> {
    let mut search = Search {
        memory,
        keys,
        found: Vec::new(),
        nodes: 0,
    };
    // A root that is no node stands for key zero alone, which is no mapping.
    if is_node(root) {
        search.visit(root, 0..=u64::MAX, 1)?;
    }
    Ok(search.found)
}

struct Search<'a> {
    memory: &'a Memory<'a>,
    keys: RangeInclusive<u64>,
    found: Vec<VirtAddr>,
    nodes: usize,
}

impl Search<'_> {
    fn visit(&mut self, pointer: u64, covered: RangeInclusive<u64>, height: usize) -> Result<()> {
        self.nodes += 1;
        NODES.check(self.nodes)?;
        if height > MAPLE_HEIGHT_MAX {
            return Err(CORRUPT);
        }
        let node = Node::at(self.memory, VirtAddr(pointer & !0xff));
        let kind = pointer >> 3 & 0xf;
        let (pivots, slots): (&[u64], &[u64]) = match kind {
            LEAF | BRANCH => (&node.pivots()?, &node.slots()?),
            BRANCH_WITH_GAPS => (&node.pivots_with_gaps()?, &node.slots_with_gaps()?),
            _ => return Err(CORRUPT),
        };
        let (mut first, end) = covered.into_inner();
        for (index, &slot) in slots.iter().enumerate() {
            let last = pivots
                .get(index)
                .copied()
                .filter(|&pivot| pivot != 0 || index == 0)
                .unwrap_or(end);
            if !(first..=end).contains(&last) {
                return Err(CORRUPT);
            }
            match kind {
                _ if last < *self.keys.start() => {}
                LEAF => self
                    .found
                    .extend(is_pointer(slot).then_some(VirtAddr(slot))),
                _ => self.visit(slot, first..=last, height + 1)?,
            }
            if last >= end.min(*self.keys.end()) {
                break;
            }
            first = last + 1;
        }
        Ok(())
    }
}

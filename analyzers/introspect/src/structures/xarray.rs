//! `struct xarray`: a radix tree, which holds a file's pages among much else.

use reprise_pc::VirtAddr;

use super::Structure;
use crate::{Fault, Memory, Result};

const BITS: u8 = 6;
const SLOTS: usize = 1 << BITS;
/// The low bits of an entry that belongs to the tree itself. With the lowest set, it is a number.
const INTERNAL: u64 = 2;

structure! {
    struct Node = "xa_node" {
        shift: u8 = "shift",
        slots: [u64; SLOTS] = "slots",
    }
}

pub(super) fn is_node(entry: u64) -> bool {
    entry & 3 == INTERNAL && entry > 4096
}

pub(super) fn is_pointer(entry: u64) -> bool {
    entry & 3 == 0 && entry != 0
}

/// The entry at `index`, which is zero if there is none.
pub(super) fn entry(memory: &Memory, head: u64, mut index: u64) -> Result<u64> {
    let mut entry = head;
    let mut above = 64;
    while is_node(entry) {
        let node = Node::at(memory, VirtAddr(entry - INTERNAL));
        let shift = node.shift()?;
        let slots = node.slots()?;
        if shift >= above {
            return Err(Fault::Corrupt("a file's tree of pages"));
        }
        let Some(&slot) = slots.get((index >> shift) as usize) else {
            return Ok(0);
        };
        // An entry that spans several slots is in the first, and the others hold that one's number.
        let first = slots
            .get((slot >> 2) as usize)
            .filter(|_| slot & 3 == INTERNAL);
        entry = *first.unwrap_or(&slot);
        above = shift;
        index %= 1 << shift;
    }
    // A head that is no node stands for index zero alone.
    Ok(if entry == head && index != 0 {
        0
    } else {
        entry
    })
}

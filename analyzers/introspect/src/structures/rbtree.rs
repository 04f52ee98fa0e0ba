//! The red-black tree in which Linux kept a process's mappings until 6.0.

use std::ops::RangeInclusive;

use super::maple::{CORRUPT, NODES};
use super::{VmArea, container};
use crate::Result;

structure! {
    pub(super) struct Node = "rb_node" {
        left: Option<Node<'a>> = "rb_left",
        right: Option<Node<'a>> = "rb_right",
    }
}

/// The mappings that hold any of these addresses, in their order.
pub(super) fn mappings<'a>(
    root: Option<Node<'a>>,
    addresses: RangeInclusive<u64>,
) -> Result<Vec<VmArea<'a>>> {
    let mut found = Vec::new();
    let mut next = first_above(root, *addresses.start())?;
    let mut last_start = None;
    while let Some(mapping) = next {
        let start = mapping.start()?.0;
        if start > *addresses.end() {
            break;
        }
        // Since the starts must rise, the list cannot be a ring.
        if last_start.replace(start) >= Some(start) {
            return Err(CORRUPT);
        }
        NODES.check(found.len() + 1)?;
        found.push(mapping);
        next = mapping.next()?;
    }
    Ok(found)
}

/// The lowest mapping that ends above an address, as the kernel's `find_vma` finds it.
fn first_above(mut next: Option<Node<'_>>, address: u64) -> Result<Option<VmArea<'_>>> {
    /// A sound tree is at most twice as high as a perfect one, so it never comes near this.
    const CORRUPT_HEIGHT: usize = 64;
    let mut first = None;
    for _ in 0..CORRUPT_HEIGHT {
        let Some(node) = next else {
            return Ok(first);
        };
        let mapping = container(node.memory, node.address, VmArea::node)?;
        if mapping.end()?.0 > address {
            first = Some(mapping);
            next = node.left()?;
        } else {
            next = node.right()?;
        }
    }
    Err(CORRUPT)
}

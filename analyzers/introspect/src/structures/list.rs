//! `struct list_head`: a ring through a field of each element.

use reprise_base::limit;
use reprise_pc::VirtAddr;

use super::{FieldAddress, Structure, container};
use crate::{Fault, Memory, Result};

limit!(
    /// More than there can be processes in the largest guest.
    pub(super) static LIST_LENGTH = "list-length",
    1 << 19,
    "entries in one of the kernel's lists",
    "that list is not read",
);

structure! {
    struct ListHead = "list_head" {
        next: ListHead<'a> = "next",
    }
}

/// All that are linked to `head` by their field `link`.
pub(super) fn elements<'a, S: Structure<'a>>(
    memory: &'a Memory<'a>,
    head: VirtAddr,
    link: fn(S) -> Result<FieldAddress>,
) -> Result<Vec<S>> {
    let mut elements = Vec::new();
    let mut node = ListHead::at(memory, head).next()?;
    let mut milestone = head;
    while node.address != head {
        // Brent's test, which finds a ring that misses the head within a few laps of it.
        if node.address == milestone {
            return Err(Fault::Corrupt("one of the kernel's lists"));
        }
        LIST_LENGTH.check(elements.len() + 1)?;
        elements.push(container(memory, node.address, link)?);
        if elements.len().is_power_of_two() {
            milestone = node.address;
        }
        node = node.next()?;
    }
    Ok(elements)
}

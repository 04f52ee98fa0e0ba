//! Four-level page tables, read without side effects.

use std::collections::HashSet;

use super::bits::pte;
use crate::{PAGE_SIZE, PhysAddr, Ram, VirtAddr};

/// The entries that the CPU reads to translate one address, from the top level down.
pub struct Walk {
    entries: [(PhysAddr, u64); 4],
    depth: usize,
    address: VirtAddr,
}

impl Walk {
    /// Stops at a leaf or at an absent entry. A table outside RAM reads as absent.
    #[inline]
    pub fn new(ram: &Ram, cr3: u64, address: VirtAddr) -> Self {
        let mut walk = Self {
            entries: Default::default(),
            depth: 0,
            address,
        };
        let mut table = cr3;
        for shift in [39, 30, 21, 12] {
            let slot = PhysAddr(table & pte::ADDRESS) + (address.0 >> shift & 511) * 8;
            table = ram.get(slot).unwrap_or(0);
            walk.entries[walk.depth] = (slot, table);
            walk.depth += 1;
            if table & (pte::PRESENT | pte::LARGE) != pte::PRESENT {
                break;
            }
        }
        walk
    }

    /// Each entry's place and value.
    #[inline]
    pub fn entries(&self) -> &[(PhysAddr, u64)] {
        &self.entries[..self.depth]
    }

    /// The last entry that was read: the leaf, or the one that is absent.
    #[inline]
    pub fn last(&self) -> u64 {
        self.entries[self.depth - 1].1
    }

    /// How many bytes the last entry covers.
    #[inline]
    pub fn page_size(&self) -> u64 {
        1 << (48 - 9 * self.depth)
    }

    /// The physical address, if the page is present.
    #[inline]
    pub fn target(&self) -> Option<PhysAddr> {
        let within = self.page_size() - 1;
        (self.last() & pte::PRESENT != 0)
            .then(|| PhysAddr(self.last() & pte::ADDRESS & !within | self.address.0 & within))
    }
}

/// Fills `buffer` from virtual memory, whatever the permissions, and says how many bytes were
/// mapped.
pub fn peek(ram: &Ram, cr3: u64, address: VirtAddr, buffer: &mut [u8]) -> usize {
    let mut done = 0;
    while done < buffer.len() {
        let at = address + done as u64;
        let len = (buffer.len() - done).min(PAGE_SIZE - at.offset());
        let target = Walk::new(ram, cr3, at)
            .target()
            .filter(|_| at.is_canonical());
        let Some(Ok(bytes)) = target.map(|target| ram.slice(target, len)) else {
            break;
        };
        buffer[done..][..len].copy_from_slice(bytes);
        done += len;
    }
    done
}

/// Tells `leaf` each mapping's address, size and entry, in order, for as long as it returns true.
/// A table is entered only once, since aliases could make the walk all but endless.
pub fn visit(ram: &Ram, cr3: u64, leaf: &mut dyn FnMut(VirtAddr, u64, u64) -> bool) {
    let mut seen = HashSet::new();
    let mut pending = vec![(0, 48, cr3 & pte::ADDRESS)];
    while let Some((address, bits, entry)) = pending.pop() {
        if bits == 12 || bits <= 30 && entry & pte::LARGE != 0 {
            if !leaf(
                VirtAddr(((address << 16) as i64 >> 16) as u64),
                1 << bits,
                entry,
            ) {
                return;
            }
        } else if seen.insert(entry & pte::ADDRESS)
            && let Ok(table) = ram.get::<[u64; 512]>(PhysAddr(entry & pte::ADDRESS))
        {
            let present = table
                .into_iter()
                .enumerate()
                .rev()
                .filter(|(_, entry)| entry & pte::PRESENT != 0);
            pending.extend(
                present.map(|(index, entry)| {
                    (address | (index as u64) << (bits - 9), bits - 9, entry)
                }),
            );
        }
    }
}

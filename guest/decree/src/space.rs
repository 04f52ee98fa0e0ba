//! Which pages a program has. With this the loader places allocations, and never faults on a
//! pointer.

use core::ops::Range;

use crate::executable::LOWEST_ADDRESS;
use crate::{PAGE_SIZE, USER_END};

/// Allocations lie beneath it.
const CEILING: u32 = 0xb800_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
}

/// Which pages of a program's 32-bit address space are mapped, and with what rights.
pub struct AddressSpace {
    mapped: Pages,
    writable: Pages,
}

/// A bit for each.
struct Pages([u64; (USER_END / PAGE_SIZE / 64) as usize]);

/// The words that hold the bits for these pages, each with the mask of those bits.
fn words(pages: Range<u32>) -> impl DoubleEndedIterator<Item = (usize, u64)> {
    let from = |page: u32, word: u32| u64::MAX.unbounded_shl(page.saturating_sub(word * 64));
    let mask = move |word| {
        (
            word as usize,
            from(pages.start, word) & !from(pages.end, word),
        )
    };
    (pages.start / 64..pages.end.div_ceil(64)).map(mask)
}

fn pages(addresses: Range<u32>) -> Range<u32> {
    addresses.start / PAGE_SIZE..addresses.end.div_ceil(PAGE_SIZE)
}

impl Pages {
    fn set(&mut self, pages: Range<u32>, value: bool) {
        for (index, mask) in words(pages) {
            self.0[index] = if value {
                self.0[index] | mask
            } else {
                self.0[index] & !mask
            };
        }
    }

    /// The highest of these whose bit has this value.
    fn last(&self, pages: Range<u32>, value: bool) -> Option<u32> {
        words(pages).rev().find_map(|(index, mask)| {
            let found = mask & if value { self.0[index] } else { !self.0[index] };
            Some(index as u32 * 64 + found.checked_ilog2()?)
        })
    }
}

impl AddressSpace {
    pub const EMPTY: Self = Self {
        mapped: Pages([0; _]),
        writable: Pages([0; _]),
    };

    /// The addresses must be in user space.
    pub fn set(&mut self, addresses: Range<u32>, access: Access) {
        self.mapped
            .set(pages(addresses.clone()), access >= Access::Read);
        self.writable.set(pages(addresses), access == Access::Write);
    }

    /// Whether the program could do this to each of these bytes.
    pub fn allows(&self, address: u32, length: u32, access: Access) -> bool {
        let end = address.saturating_add(length);
        let needed = if access == Access::Write {
            &self.writable
        } else {
            &self.mapped
        };
        length == 0 || end <= USER_END && needed.last(pages(address..end), false).is_none()
    }

    /// The top end of the highest gap that can hold this many bytes, in whole pages.
    pub fn room_for(&self, length: u32) -> Option<Range<u32>> {
        let floor = LOWEST_ADDRESS / PAGE_SIZE;
        let mut end = CEILING / PAGE_SIZE;
        loop {
            end = self.mapped.last(floor..end, false)? + 1;
            let start = end
                .checked_sub(length.div_ceil(PAGE_SIZE))
                .filter(|&start| start >= floor)?;
            match self.mapped.last(start..end, true) {
                Some(taken) => end = taken,
                None => return Some(start * PAGE_SIZE..end * PAGE_SIZE),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_list_of_pages() {
        const WATCHED: u32 = 400;
        let address = |page: u32| CEILING - (WATCHED - page) * PAGE_SIZE;
        let mut random = fastrand::Rng::with_seed(6);
        let mut space = AddressSpace::EMPTY;
        let mut plain = [Access::None; WATCHED as usize];
        for _ in 0..3000 {
            let start = random.u32(100..WATCHED - 1);
            let count = random.u32(1..100);
            let end = WATCHED.min(start + count);
            let access = random
                .choice([Access::None, Access::Read, Access::Write])
                .unwrap();
            let chosen = &mut plain[start as usize..end as usize];
            let allowed = chosen.iter().all(|&has| has >= access.max(Access::Read));
            assert_eq!(
                space.allows(address(start) + 1, (end - start) * PAGE_SIZE - 1, access),
                allowed
            );
            chosen.fill(access);
            space.set(address(start)..address(end), access);

            let gap = plain
                .windows(count as usize)
                .rposition(|gap| gap.iter().all(|&has| has == Access::None));
            assert_eq!(
                space.room_for(count * PAGE_SIZE - 1).unwrap().start,
                address(gap.unwrap() as u32)
            );
        }
        assert_eq!(space.room_for(u32::MAX), None);
        assert!(!space.allows(u32::MAX - 1, 4, Access::Read));
    }
}

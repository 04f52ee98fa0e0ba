//! The kernel's call stacks, read from the emulator's ledger.
//!
//! The ledger knows which words of a stack a call stored, so a walk up the stack picks those out.
//! It lacks the calls that were made before the replay began, and the frames that the kernel builds
//! by hand. Those are kept here as *expected* return addresses.

use std::iter;

use reprise_base::limit;
use reprise_pc::{PAGE_SIZE, PhysAddr, VirtAddr};
use rustc_hash::FxHashMap;

use crate::{Guest, Memory};

/// The kernel's image, its modules and the code that it generates all lie above this.
const CODE: u64 = 0xffff_ffff_8000_0000;
/// No stack of the kernel's is longer.
const LONGEST: u64 = 32 << 10;

limit!(
    /// An honest kernel needs a dozen for each task.
    static EXPECTED = "kernel-returns",
    1 << 22,
    "return addresses in the kernel that no call was seen to store",
    "a legitimate return may be reported as stray",
);

/// Reads the stacks of all the kernel's threads. The ledger is kept only while some pass subscribes
/// to the kernel's stray returns.
#[derive(Default)]
pub struct KernelStacks {
    /// The return addresses that the ledger lacks and that are legitimate, by their slots.
    expected: FxHashMap<PhysAddr, VirtAddr>,
}

impl KernelStacks {
    /// Notes that this slot holds a legitimate return address, though no call stored it.
    pub fn expect(&mut self, slot: PhysAddr, address: VirtAddr) {
        if self.expected.contains_key(&slot) || EXPECTED.allows(self.expected.len() + 1) {
            self.expected.insert(slot, address);
        }
    }

    /// Expects every address of code that is on a stack, to allow for the calls that were made
    /// before the replay began.
    pub fn inherit(
        &mut self,
        memory: &Memory,
        guest: &Guest,
        from: VirtAddr,
        end: Option<VirtAddr>,
    ) {
        let code = words(memory, guest, from, end).filter(|&(_, word)| word.0 >= CODE);
        code.for_each(|(slot, address)| self.expect(slot, address));
    }

    /// Says whether just this return was expected. It is then expected no more.
    pub fn take_expected(&mut self, slot: PhysAddr, address: VirtAddr) -> bool {
        self.expected.get(&slot) == Some(&address) && self.expected.remove(&slot).is_some()
    }

    pub fn expected(&self, slot: PhysAddr) -> Option<VirtAddr> {
        self.expected.get(&slot).copied()
    }

    /// The open calls' return addresses from the stack pointer `top` on, innermost first.
    pub fn return_addresses<'a>(
        &'a self,
        memory: &'a Memory,
        guest: &'a Guest,
        top: VirtAddr,
    ) -> impl Iterator<Item = VirtAddr> + 'a {
        let own = memory
            .current()
            .and_then(|task| task.stack())
            .unwrap_or_default();
        let on_own = own.contains(&top);
        let first = words(memory, guest, top, on_own.then_some(own.end));
        // The last word of the interrupt stack says where the task's own was left.
        let second =
            iter::once_with(move || words(memory, guest, top, None).last().filter(|_| !on_own))
                .flatten()
                .filter(move |(_, left)| (own.start..own.end).contains(left))
                .flat_map(move |(_, left)| words(memory, guest, left, Some(own.end)));
        // An inherited word may just as well point to data, or to the very start of a function.
        let is_within_function = |word| {
            let linux = memory.linux();
            linux.variable("_etext").is_ok_and(|end| word < end)
                && linux
                    .owner(word)
                    .is_some_and(|(_, extent)| extent.start != word)
        };
        first.chain(second).filter_map(move |(slot, word)| {
            let called = guest.ledger.get(slot, 8) == Some(word);
            (called || self.expected(slot) == Some(word) && is_within_function(word))
                .then_some(word)
        })
    }
}

/// The words of a stack and their slots, up to its end or else to the unmapped page that guards it.
fn words<'a>(
    memory: &'a Memory,
    guest: &'a Guest,
    from: VirtAddr,
    end: Option<VirtAddr>,
) -> impl Iterator<Item = (PhysAddr, VirtAddr)> + 'a {
    let length = end.map_or(LONGEST, |end| end.0.saturating_sub(from.0).min(LONGEST));
    let mut frame = None;
    (0..length).step_by(8).map_while(move |offset| {
        let address = from + offset;
        if frame.is_none() || address.offset() < 8 {
            frame = Some(memory.physical(address).ok()?.page());
        }
        let slot = frame? + address.offset().min(PAGE_SIZE - 8) as u64;
        Some((slot, VirtAddr(guest.ram.get(slot).ok()?)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expected_return_is_good_once_and_only_from_its_slot() {
        let mut stacks = KernelStacks::default();
        stacks.expect(PhysAddr(8), VirtAddr(CODE));
        assert!(!stacks.take_expected(PhysAddr(16), VirtAddr(CODE)));
        assert!(!stacks.take_expected(PhysAddr(8), VirtAddr(CODE + 1)));
        assert!(stacks.take_expected(PhysAddr(8), VirtAddr(CODE)));
        assert_eq!(stacks.expected(PhysAddr(8)), None);
    }
}

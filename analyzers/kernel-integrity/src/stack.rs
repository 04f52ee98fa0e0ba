//! The kernel's call stack, as its calls really built it.
//!
//! The emulator's ledger knows which words of a stack are return addresses, so nothing in the guest
//! has to be believed or unwound.

use std::iter;

use reprise_pass::{Guest, Memory, PAGE_SIZE, PhysAddr, VirtAddr, limit};
use rustc_hash::FxHashMap;

/// The kernel's image, its modules and the code that it generates all lie above this.
const CODE: u64 = 0xffff_ffff_8000_0000;
/// No stack of the kernel's is longer.
const LONGEST: u64 = 32 << 10;

limit!(
    /// An honest kernel needs a dozen for each task.
    static VOUCHERS = "kernel-returns",
    1 << 22,
    "return addresses in the kernel that no call was seen to store",
    "a sound return may be called stray",
);

/// The return addresses that the ledger lacks and that are sound all the same, by their slots.
#[derive(Default)]
pub struct Calls(FxHashMap<PhysAddr, VirtAddr>);

impl Calls {
    pub fn vouch(&mut self, slot: PhysAddr, address: VirtAddr) {
        if self.0.contains_key(&slot) || VOUCHERS.allows(self.0.len() + 1) {
            self.0.insert(slot, address);
        }
    }

    /// Vouches for all that is on a stack, for the calls that were made before the replay began.
    pub fn inherit(
        &mut self,
        memory: &Memory,
        guest: &Guest,
        from: VirtAddr,
        end: Option<VirtAddr>,
    ) {
        let code = words(memory, guest, from, end).filter(|&(_, word)| word.0 >= CODE);
        code.for_each(|(slot, address)| self.vouch(slot, address));
    }

    /// Takes back a voucher, if there is one for just this.
    pub fn redeem(&mut self, slot: PhysAddr, address: VirtAddr) -> bool {
        self.0.get(&slot) == Some(&address) && self.0.remove(&slot).is_some()
    }

    pub fn vouched(&self, slot: PhysAddr) -> Option<VirtAddr> {
        self.0.get(&slot).copied()
    }

    /// The open calls' return addresses from the stack pointer `top` on, innermost first.
    pub fn stack<'a>(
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
        let inside = |word| {
            let linux = memory.linux();
            linux.variable("_etext").is_ok_and(|end| word < end)
                && linux
                    .owner(word)
                    .is_some_and(|(_, extent)| extent.start != word)
        };
        first.chain(second).filter_map(move |(slot, word)| {
            let called = guest.ledger.get(slot, 8) == Some(word);
            (called || self.vouched(slot) == Some(word) && inside(word)).then_some(word)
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

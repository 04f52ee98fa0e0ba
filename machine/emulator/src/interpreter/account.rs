//! What an instruction notes for observers as it runs: its accesses, and its calls and returns.

use reprise_pc::VirtAddr;
use reprise_pc::cpu::{Access, StrayReturn};

use super::Step;
use super::memory::Located;

impl Step<'_> {
    /// Comes after a load, and before a store.
    #[cold]
    pub(super) fn log(&mut self, located: &Located, data: &[u8], write: bool) {
        let (first, second) = data.split_at(located.split);
        for (index, part) in [first, second]
            .into_iter()
            .enumerate()
            .filter(|(_, part)| !part.is_empty())
        {
            let physical = located.parts[index];
            let old = || {
                self.ram
                    .slice(physical, part.len())
                    .map_or_else(|_| vec![0; part.len()], Vec::from)
            };
            let address = Some(located.address + (index * first.len()) as u64);
            self.accesses.push(Access {
                address,
                physical,
                data: part.into(),
                replaced: write.then(old),
            });
        }
    }

    #[inline]
    fn keeps_ledger(&self) -> bool {
        self.core.ledgers[usize::from(self.core.state.cpl() == 3)]
    }

    /// A slot that crosses pages gets no entry, so a return through it is stray.
    #[inline]
    pub(super) fn enter_call(&mut self, slot: &Located, width: usize) {
        if self.keeps_ledger() && slot.split == width {
            self.ram
                .ledger
                .set(slot.parts[0], width, Some(VirtAddr(self.next_rip)));
        }
    }

    #[inline]
    pub(super) fn settle_call(&mut self, slot: &Located, width: usize) {
        if self.keeps_ledger() {
            let expected = self
                .ram
                .ledger
                .get(slot.parts[0], width)
                .filter(|_| slot.split == width);
            self.ram.ledger.set(slot.parts[0], slot.split, None);
            let stray = expected != Some(VirtAddr(self.next_rip));
            self.stray_return = stray.then_some(StrayReturn {
                slot: slot.parts[0],
                expected,
            });
        }
    }
}

//! What an instruction notes for observers as it runs: its accesses, and its calls and returns.

use reprise_pc::{PhysAddr, VirtAddr};

use super::Step;
use super::memory::Located;
use crate::hooks::trail::Span;
use crate::hooks::{Access, Ledger, StrayReturn};

impl Step<'_> {
    /// Notes for the trail an access that stays in one page.
    #[inline]
    pub(super) fn note_span(&mut self, start: PhysAddr, length: usize, is_write: bool) {
        if self.core.notes_spans && length != 0 {
            self.spans.push(Span {
                start,
                length,
                is_write,
            });
        }
    }

    /// Logs an access. Call it after a load, and before a store.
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
    fn ledger(&mut self) -> Option<&mut Ledger> {
        let kept = self.core.ledgers[usize::from(self.core.state.cpl() == 3)];
        if kept {
            self.core.ledger.as_deref_mut()
        } else {
            None
        }
    }

    /// A slot that crosses pages gets no entry, so a return through it is stray.
    #[inline]
    pub(super) fn note_call(&mut self, slot: &Located, width: usize) {
        let address = VirtAddr(self.next_rip);
        if let Some(ledger) = self.ledger()
            && slot.split == width
        {
            ledger.set(slot.parts[0], width, Some(address));
        }
    }

    #[inline]
    pub(super) fn note_return(&mut self, slot: &Located, width: usize) {
        if let Some(ledger) = self.ledger() {
            let expected = ledger
                .get(slot.parts[0], width)
                .filter(|_| slot.split == width);
            ledger.set(slot.parts[0], slot.split, None);
            let stray = expected != Some(VirtAddr(self.next_rip));
            self.stray_return = stray.then_some(StrayReturn {
                slot: slot.parts[0],
                expected,
            });
        }
    }
}

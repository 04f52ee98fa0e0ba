//! Translating an address: the page walk, permissions, accessed and dirty bits, and page faults.

use reprise_pc::cpu::bits::{cr0, cr4, efer, pte};
use reprise_pc::cpu::paging::Walk;
use reprise_pc::cpu::{CpuState, PHYSICAL_ADDRESS_BITS};
use reprise_pc::{Frame, PhysAddr, Ram, VirtAddr};

use super::Core;
use crate::mmu::permits::Permit;
use crate::mmu::{Access, Mapping, Mode, error};
use crate::trap::{Outcome, Trap};

impl Core {
    /// Translates a canonical address. The result may lie outside RAM.
    #[inline]
    pub fn translate(
        &mut self,
        ram: &mut Ram,
        address: VirtAddr,
        access: Access,
        mode: Mode,
    ) -> Outcome<PhysAddr> {
        let frame = match self.tlb.lookup(mode, address, access) {
            Some(frame) => frame,
            None => self.walk(ram, address, access, mode)?,
        };
        Ok(frame.address() + address.offset() as u64)
    }

    #[inline(never)]
    fn walk(
        &mut self,
        ram: &mut Ram,
        address: VirtAddr,
        access: Access,
        mode: Mode,
    ) -> Outcome<Frame> {
        let state = &self.state;
        let walk = Walk::new(ram, state.cr3, address);
        let fault = |cause| Err(page_fault(state, address, access, mode, cause));
        if has_reserved_bits(state, &walk) {
            return fault(error::PRESENT | error::RESERVED);
        }
        let Some(target) = walk.target() else {
            return fault(0);
        };
        let mut allowed = rights(state, &walk, mode);
        if !allowed[access as usize] {
            return fault(error::PRESENT);
        }

        let written = access == Access::Write;
        for (level, &(slot, entry)) in walk.entries().iter().enumerate() {
            let is_leaf = level + 1 == walk.entries().len();
            let marks = pte::ACCESSED | if is_leaf && written { pte::DIRTY } else { 0 };
            if entry & marks != marks && !self.dry_run {
                ram.put(slot, entry | marks)
                    .expect("a present entry is in RAM");
            }
            self.tlb.rely_on(mode, slot, entry | marks);
        }

        let frame = target.frame();
        if ram.contains(target) {
            if written {
                ram.mark_dirty(frame);
            }
            let watch = self.watched.of(frame);
            self.logging |=
                access != Access::Fetch && watch.reads || written && watch.written_lines != 0;
            allowed[Access::Read as usize] &= !watch.reads;
            // Translated code reads its operand through the write tag when it updates memory.
            allowed[Access::Write as usize] &=
                (written || walk.last() & pte::DIRTY != 0) && ram.is_dirty(frame) && !watch.reads;
            let guarded = ram.watched_lines(frame) | watch.written_lines;
            if !watch.reads {
                self.tlb.permits.grant(Permit::Read, frame);
                if ram.is_dirty(frame) && guarded == 0 {
                    self.tlb.permits.grant(Permit::Write, frame);
                }
            }
            let global = walk.last() & pte::GLOBAL != 0 && state.cr4 & cr4::PGE != 0;
            let host = ram.host_base() as u64 + frame.address().0;
            let mapping = Mapping {
                page: address.page(),
                frame,
                size: walk.page_size(),
                global,
                host,
            };
            self.tlb.fill(mode, &mapping, allowed, guarded);
        }
        Ok(frame)
    }
}

fn has_reserved_bits(state: &CpuState, walk: &Walk) -> bool {
    let beyond_memory = pte::ADDRESS & u64::MAX << PHYSICAL_ADDRESS_BITS;
    let always = beyond_memory
        | if state.efer & efer::NXE == 0 {
            pte::NO_EXECUTE
        } else {
            0
        };
    // Bit 12 of a large page's entry is its PAT bit. The top level has no large pages.
    let misaligned = (walk.page_size() - 1) & !0x1fff;
    walk.entries()
        .iter()
        .enumerate()
        .any(|(level, &(_, entry))| {
            let here = match (level, entry & pte::LARGE != 0) {
                (0, _) => pte::LARGE,
                (_, true) => misaligned,
                _ => 0,
            };
            entry & pte::PRESENT != 0 && entry & (always | here) != 0
        })
}

/// For each [`Access`], whether the page allows it.
fn rights(state: &CpuState, walk: &Walk, mode: Mode) -> [bool; 3] {
    let entries = || walk.entries().iter().map(|&(_, entry)| entry);
    let common = entries().fold(u64::MAX, |all, entry| all & entry);
    let user_page = common & pte::USER != 0;
    let writable = common & pte::WRITABLE != 0;
    let executable = entries().all(|entry| entry & pte::NO_EXECUTE == 0);
    if mode.is_user() {
        return [user_page, user_page && writable, user_page && executable];
    }
    let readable = !(user_page && mode == Mode::Kernel && state.cr4 & cr4::SMAP != 0);
    [
        readable,
        readable && (writable || state.cr0 & cr0::WP == 0),
        executable && !(user_page && state.cr4 & cr4::SMEP != 0),
    ]
}

fn page_fault(state: &CpuState, address: VirtAddr, access: Access, mode: Mode, cause: u16) -> Trap {
    let kind = match access {
        Access::Write => error::WRITE,
        Access::Fetch if state.efer & efer::NXE != 0 || state.cr4 & cr4::SMEP != 0 => error::FETCH,
        _ => 0,
    };
    Trap::Page {
        address,
        error: cause | kind | if mode.is_user() { error::USER } else { 0 },
    }
}

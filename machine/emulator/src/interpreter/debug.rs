//! Single-stepping and hardware breakpoints, as a debugger inside the guest uses them.

use reprise_pc::VirtAddr;
use reprise_pc::cpu::CpuState;
use reprise_pc::cpu::bits::{cr0, rflags};

use super::Step;
use crate::core::Core;
use crate::mmu::Access;
use crate::trap::{Outcome, Trap};

/// DR7's local and global enable bits.
pub(super) const ENABLED: u64 = 0xff;
const SINGLE_STEP: u64 = 1 << 14;

/// Whether each instruction, and each iteration of a REP, needs looking at by itself.
pub(crate) fn needs_debug_checks(
    Core {
        state,
        debug_causes,
        ..
    }: &Core,
) -> bool {
    *debug_causes != 0
        || state.flag(rflags::TF)
        || state.dr7 & ENABLED != 0
        || checks_alignment(state)
}

/// DR6's bits for the breakpoints that an access triggers.
pub(super) fn matches(state: &CpuState, address: VirtAddr, len: usize, access: Access) -> u64 {
    let triggers = |&index: &usize| {
        let control = state.dr7 >> (16 + 4 * index);
        let size = [1, 2, 8, 4][control as usize >> 2 & 3];
        let start = state.dr[index] & !(size - 1);
        let overlaps =
            address.0.wrapping_sub(start) < size || start.wrapping_sub(address.0) < len as u64;
        let wanted = matches!(
            (control & 3, access),
            (0, Access::Fetch) | (1 | 3, Access::Write) | (3, Access::Read)
        );
        state.dr7 >> (2 * index) & 3 != 0 && wanted && overlaps
    };
    (0..4).filter(triggers).map(|index| 1 << index).sum()
}

impl Step<'_> {
    #[cold]
    pub(super) fn execute_with_debug_checks(&mut self) -> Outcome {
        let state = &mut self.core.state;
        let breakpoints = if state.flag(rflags::RF) {
            0
        } else {
            matches(state, VirtAddr(state.rip), 1, Access::Fetch)
        };
        let causes = std::mem::take(&mut self.core.debug_causes) | breakpoints;
        if causes != 0 {
            state.dr6 = state.dr6 & !0xf | causes;
            return Err(Trap::Debug);
        }
        let was_stepping = state.flag(rflags::TF);
        state.set_flags(rflags::RF, 0);
        self.allowance = 1;
        self.core.watchpoint_hits = 0;
        let cpl = state.cpl();
        self.execute_unchecked()?;

        // An instruction that enters the kernel has cleared TF, and is not trapped.
        let state = &self.core.state;
        let stepped =
            was_stepping && (state.flag(rflags::TF) || state.cpl() == cpl) && !self.core.shadow;
        self.core.debug_causes = self.core.watchpoint_hits | if stepped { SINGLE_STEP } else { 0 };
        Ok(())
    }
}

pub(super) fn checks_alignment(state: &CpuState) -> bool {
    state.flag(rflags::AC) && state.cpl() == 3 && state.cr0 & cr0::AM != 0
}

//! Fast system calls, and calls to the hypervisor.

use iced_x86::Mnemonic;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::{efer, gpr, rflags, seg};
use reprise_pc::cpu::{Segment, Vendor};

use crate::hooks::{Gate, Hook};
use crate::interpreter::Step;
use crate::trap::{Outcome, Trap};

/// The flags that SYSRET takes from R11.
const RESTORED: u64 = 0x3c_7fd5;
/// What KVM answers a hypercall from user mode.
const NOT_PERMITTED: u64 = -1i64 as u64;

impl Step<'_> {
    /// These instructions load fixed, flat segments and read no table.
    fn switch_flat(&mut self, code: u16, stack: u16, long: bool, offset: u64) {
        self.core.state.segments[seg::SS] = Segment::flat(stack, Segment::FLAT_DATA);
        self.enter(
            Segment::flat(
                code,
                if long {
                    Segment::FLAT_CODE_64
                } else {
                    Segment::FLAT_CODE_32
                },
            ),
            offset,
        );
    }

    fn require_syscall(&self) -> Outcome {
        let state = &self.core.state;
        let offered = state.efer & efer::SCE != 0
            && (state.bitness() == 64 || self.profile.vendor == Vendor::Amd);
        if offered {
            Ok(())
        } else {
            Err(Trap::InvalidOpcode)
        }
    }

    /// The kernel's code selector for SYSENTER, which AMD's CPUs lack in long mode.
    fn sysenter_selector(&self) -> Outcome<u16> {
        match (self.profile.vendor, self.core.state.sysenter_cs as u16 & !3) {
            (Vendor::Amd, _) => Err(Trap::InvalidOpcode),
            (_, 0) => Err(Trap::Protection(0)),
            (_, selector) => Ok(selector),
        }
    }

    pub(super) fn report_system_call(&mut self, gate: Gate) {
        self.hook = Some(Hook::SystemCall {
            gate,
            from: VirtAddr(self.insn.ip()),
        });
    }
}

pub(super) fn syscall(step: &mut Step) -> Outcome {
    step.require_syscall()?;
    let state = &mut step.core.state;
    let (gate, entry) = if state.bitness() == 64 {
        (Gate::Syscall64, state.lstar)
    } else {
        (Gate::Syscall32, state.cstar)
    };
    state.gpr[gpr::RCX] = step.next_rip;
    state.gpr[gpr::R11] = state.rflags;
    state.set_flags(state.sfmask, 0);
    let selector = (state.star >> 32) as u16 & !3;
    step.switch_flat(selector, selector.wrapping_add(8), true, entry);
    step.report_system_call(gate);
    Ok(())
}

pub(super) fn sysret(step: &mut Step) -> Outcome {
    step.require_syscall()?;
    step.require_kernel()?;
    let long = step.insn.mnemonic() == Mnemonic::Sysretq;
    let state = &mut step.core.state;
    let target = state.gpr[gpr::RCX];
    if long && !VirtAddr(target).is_canonical() && step.profile.vendor == Vendor::Intel {
        return Err(Trap::Protection(0));
    }
    state.set_flags(u64::MAX, state.gpr[gpr::R11] & RESTORED);
    let base = (state.star >> 48) as u16 | 3;
    step.switch_flat(
        base.wrapping_add(if long { 16 } else { 0 }),
        base.wrapping_add(8),
        long,
        target,
    );
    step.hook = Some(Hook::ReturnToUser);
    Ok(())
}

pub(super) fn sysenter(step: &mut Step) -> Outcome {
    let selector = step.sysenter_selector()?;
    let state = &mut step.core.state;
    state.set_flags(rflags::IF, 0);
    state.gpr[gpr::RSP] = state.sysenter_esp;
    step.switch_flat(
        selector,
        selector.wrapping_add(8),
        true,
        step.core.state.sysenter_eip,
    );
    step.report_system_call(Gate::Sysenter);
    Ok(())
}

pub(super) fn sysexit(step: &mut Step) -> Outcome {
    let base = step.sysenter_selector()?;
    step.require_kernel()?;
    let long = step.insn.mnemonic() == Mnemonic::Sysexitq;
    let code = base.wrapping_add(if long { 32 } else { 16 }) | 3;
    let size = if long { 8 } else { 4 };
    step.set_gpr(gpr::RSP, size, step.gpr(gpr::RCX, size));
    step.switch_flat(code, code.wrapping_add(8), long, step.gpr(gpr::RDX, size));
    step.hook = Some(Hook::ReturnToUser);
    Ok(())
}

/// VMCALL or VMMCALL, whichever belongs to `vendor`.
pub(super) fn hypercall(step: &mut Step, vendor: Vendor) -> Outcome {
    if vendor != step.profile.vendor {
        return Err(Trap::InvalidOpcode);
    }
    // KVM serves the kernel's hypercalls itself, with the host's clock among the answers.
    if step.core.state.cpl() == 0 {
        return Err(Trap::OutsideModel);
    }
    step.set_gpr(
        gpr::RAX,
        if step.core.state.bitness() == 64 {
            8
        } else {
            4
        },
        NOT_PERMITTED,
    );
    Ok(())
}

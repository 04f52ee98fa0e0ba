//! Instructions that reach the devices: ports, MSRs, the clock and HLT.

use std::ops::Range;

use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::{cr4, efer, gpr, msr};
use reprise_pc::cpu::{Stop, Target, Vendor};

use crate::interpreter::Step;
use crate::trap::{Outcome, Trap};

const REFUSED: Outcome = Err(Trap::Protection(0));
/// KVM faults on these itself, whatever its filter says.
const X2APIC: Range<u32> = 0x800..0x900;
/// Where the TSS says that its I/O permission bitmap is.
const IO_BITMAP_OFFSET: u64 = 0x66;

impl Step<'_> {
    pub(in crate::interpreter) fn check_port(&mut self, port: u16, size: usize) -> Outcome {
        if self.has_io_privilege() {
            return Ok(());
        }
        let tss = self.core.state.tr;
        let mut word = |offset: u64| match offset < tss.limit.into() {
            true => self.system_load(tss.base.wrapping_add(offset), 2),
            false => Err(Trap::Protection(0)),
        };
        let bitmap = word(IO_BITMAP_OFFSET)?;
        let denied = word(bitmap + u64::from(port / 8))? >> (port % 8);
        if denied & ((1 << size) - 1) == 0 {
            Ok(())
        } else {
            REFUSED
        }
    }

    fn read_device(&mut self, from: Target, size: usize) -> u64 {
        let mut data = [0; 8];
        self.device_read(from, &mut data[..size]);
        u64::from_le_bytes(data)
    }

    fn clock_is_forbidden(&self) -> bool {
        self.core.state.cr4 & cr4::TSD != 0 && self.core.state.cpl() != 0
    }

    fn msr_index(&self) -> Outcome<u32> {
        self.require_kernel()?;
        Some(self.gpr(gpr::RCX, 4) as u32)
            .filter(|index| !X2APIC.contains(index))
            .ok_or(Trap::Protection(0))
    }
}

pub(super) fn input(step: &mut Step) -> Outcome {
    let port = step.get(1)? as u16;
    let size = step.size(0);
    step.check_port(port, size)?;
    let value = step.read_device(Target::Port(port), size);
    step.set(0, value)
}

pub(super) fn output(step: &mut Step) -> Outcome {
    let port = step.get(0)? as u16;
    let size = step.size(1);
    step.check_port(port, size)?;
    let data = step.get(1)?.to_le_bytes();
    step.device_write(Target::Port(port), &data[..size]);
    Ok(())
}

pub(super) fn halt(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    step.stop = Some(Stop::Halt);
    Ok(())
}

pub(super) fn read_msr(step: &mut Step) -> Outcome {
    let index = step.msr_index()?;
    let own = step.core.state.msr(index).copied();
    let value = own.unwrap_or_else(|| step.read_device(Target::Msr(index), 8));
    step.set_edx_eax(value);
    Ok(())
}

pub(super) fn write_msr(step: &mut Step) -> Outcome {
    let index = step.msr_index()?;
    let mut value = step.edx_eax();
    match index {
        msr::EFER if value & !(efer::SCE | efer::NXE | efer::LMA) != efer::LME => return REFUSED,
        msr::EFER => {
            value |= efer::LMA;
            step.core.tlb.flush_all();
        }
        msr::LSTAR | msr::CSTAR | msr::FS_BASE..=msr::KERNEL_GS_BASE
            if !VirtAddr(value).is_canonical() =>
        {
            return REFUSED;
        }
        _ => {}
    }
    match step.core.state.msr(index) {
        Some(register) => *register = value,
        None => step.device_write(Target::Msr(index), &value.to_le_bytes()),
    }
    if step.profile.narrow_sysenter {
        step.core.state.narrow_sysenter();
    }
    Ok(())
}

pub(super) fn read_tsc(step: &mut Step) -> Outcome {
    if step.clock_is_forbidden() {
        return REFUSED;
    }
    // Stock KVM lets the guest read the host's counter without an exit.
    if step.on_hardware {
        return Err(Trap::OutsideModel);
    }
    let time = step.read_device(Target::Msr(msr::TSC), 8);
    step.set_edx_eax(time);
    Ok(())
}

pub(super) fn read_tscp(step: &mut Step) -> Outcome {
    if step.cpuid.has_rdtscp() {
        read_tsc(step)?;
        // This is the number of the only CPU.
        step.set_gpr(gpr::RCX, 4, 0);
        Ok(())
    } else if step.profile.vendor == Vendor::Amd && step.clock_is_forbidden() {
        // Hiding it takes an intercept there, and the privilege check comes first.
        REFUSED
    } else {
        Err(Trap::InvalidOpcode)
    }
}

/// The model has no counters. But kvm_amd may answer from four of its own, whatever CPUID says.
pub(super) fn read_performance_counter(step: &mut Step) -> Outcome {
    let state = &step.core.state;
    let is_allowed = state.cpl() == 0 || state.cr4 & cr4::PCE != 0;
    if is_allowed && step.on_hardware && step.profile.vendor == Vendor::Amd {
        Err(Trap::OutsideModel)
    } else {
        REFUSED
    }
}

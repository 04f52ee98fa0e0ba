//! Control and debug registers, the TLB, and CPUID.

use reprise_pc::cpu::PHYSICAL_ADDRESS_BITS;
use reprise_pc::cpu::bits::{cr0, cr4, gpr, xcr0};
use reprise_pc::model::Level;

use crate::interpreter::Step;
use crate::mmu::Access;
use crate::trap::{Outcome, Trap};

const REFUSED: Outcome = Err(Trap::Protection(0));

pub(super) fn move_control_register(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    let target = step.insn.op0_register();
    let source = step.insn.op1_register();
    if target.is_cr() {
        return write_control_register(step, target.number(), step.register(source));
    }
    let state = &step.core.state;
    let value = match source.number() {
        0 => state.cr0,
        2 => state.cr2,
        3 => state.cr3,
        4 => state.cr4,
        _ => state.cr8,
    };
    step.set(0, value)
}

fn write_control_register(step: &mut Step, number: usize, value: u64) -> Outcome {
    use cr0::*;
    let offered = match step.cpuid.level() {
        Level::V2 => cr4::OFFERED,
        Level::V3 => cr4::OFFERED | cr4::OSXSAVE,
    };
    let state = &mut step.core.state;
    let tlb = &mut step.core.tlb;
    match number {
        0 if value >> 32 != 0 || value & (CD | NW) == NW => return REFUSED,
        // The machine never leaves long mode.
        0 if value & (PE | PG) != PE | PG => return Err(Trap::OutsideModel),
        0 => {
            if (state.cr0 ^ value) & WP != 0 {
                tlb.flush_all();
            }
            state.cr0 = value & (PE | MP | EM | TS | NE | WP | AM | NW | CD | PG) | ET;
        }
        2 => state.cr2 = value,
        3 if value >> PHYSICAL_ADDRESS_BITS != 0 => return REFUSED,
        3 => tlb.switch(step.ram, std::mem::replace(&mut state.cr3, value), value),
        4 if value & !offered != 0 || value & cr4::PAE == 0 => return REFUSED,
        4 => {
            if (state.cr4 ^ value) & (cr4::PGE | cr4::SMEP | cr4::SMAP) != 0 {
                tlb.flush_all();
            }
            state.cr4 = value;
        }
        _ if value > 15 => return REFUSED,
        _ => state.cr8 = value,
    }
    Ok(())
}

pub(super) fn read_extended_control(step: &mut Step) -> Outcome {
    step.require_xsave()?;
    match step.gpr(gpr::RCX, 4) {
        0 => step.set_edx_eax(step.core.state.xcr0),
        // CPUID hides this one, which says which components are in use.
        1 if step.on_hardware => return Err(Trap::OutsideModel),
        _ => return REFUSED,
    }
    Ok(())
}

pub(super) fn write_extended_control(step: &mut Step) -> Outcome {
    const VALID: [u64; 3] = [xcr0::X87, xcr0::X87 | xcr0::SSE, xcr0::ALL];
    step.require_xsave()?;
    step.require_kernel()?;
    let value = step.edx_eax();
    if step.gpr(gpr::RCX, 4) != 0 || !VALID.contains(&value) {
        return REFUSED;
    }
    step.core.state.xcr0 = value;
    Ok(())
}

pub(super) fn clear_task_switched(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    step.core.state.cr0 &= !cr0::TS;
    Ok(())
}

pub(super) fn load_status_word(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    let changed = cr0::MP | cr0::EM | cr0::TS;
    let word = step.get(0)?;
    step.core.state.cr0 = step.core.state.cr0 & !changed | word & changed;
    Ok(())
}

pub(super) fn move_debug_register(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    let target = step.insn.op0_register();
    let source = step.insn.op1_register();
    let value = target.is_dr().then(|| step.register(source));
    let state = &mut step.core.state;
    // Each register's writable bits, and those that always read as one.
    let (register, writable, fixed) = match if target.is_dr() { target } else { source }.number() {
        number @ 0..4 => (&mut state.dr[number], u64::MAX, 0),
        4 | 5 if state.cr4 & cr4::DE != 0 => return Err(Trap::InvalidOpcode),
        4 | 6 => (&mut state.dr6, 0xe00f, 0xffff_0ff0),
        _ => (&mut state.dr7, 0xffff_23ff, 0x400),
    };
    match (value, *register) {
        (None, current) => return step.set(0, current),
        (Some(value), _) if fixed != 0 && value >> 32 != 0 => return REFUSED,
        (Some(value), _) => *register = value & writable | fixed,
    }
    Ok(())
}

pub(super) fn invalidate_page(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    if let Ok(address) = step.linear(step.pointer(0), 1, Access::Read) {
        step.core.tlb.flush_page(address);
    }
    Ok(())
}

pub(super) fn cpuid(step: &mut Step) -> Outcome {
    let function = step.gpr(gpr::RAX, 4) as u32;
    let index = step.gpr(gpr::RCX, 4) as u32;
    let vendor = step.profile.vendor;
    let answer = step.cpuid.answer(vendor, function, index, &step.core.state);
    for (register, value) in [gpr::RAX, gpr::RBX, gpr::RCX, gpr::RDX]
        .into_iter()
        .zip(answer)
    {
        step.set_gpr(register, 4, value.into());
    }
    Ok(())
}

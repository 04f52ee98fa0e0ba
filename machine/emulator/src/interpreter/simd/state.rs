//! EMMS, and the instructions that save and load MXCSR or all of the x87 and SSE state.
//!
//! [`Fpu`] has the layout of FXSAVE64's area, so its offsets are those in the guest's memory. CPUs
//! differ in which fields they store and load; the profile's [`FloatRules`] say what to imitate.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::Mnemonic as M;
use reprise_pc::cpu::{CpuState, Fpu};
use reprise_pc::profile::float::{FloatRules, SavedPointers};

use super::host::mxcsr;
use super::registers::{require_mmx, require_sse};
use crate::interpreter::memory::Pointer;
use crate::interpreter::x87::{pointers, require_x87, status};
use crate::interpreter::{Handler, Step};
use crate::mmu::Access;
use crate::trap::{Outcome, Trap};

/// The bytes that describe the last x87 instruction: its opcode, address and operand's address.
const OPCODE_AND_POINTERS: Range<usize> = offset_of!(Fpu, last_opcode)..offset_of!(Fpu, mxcsr);

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Emms => emms,
        M::Stmxcsr => store_mxcsr,
        M::Ldmxcsr => load_mxcsr,
        M::Fxsave | M::Fxsave64 => fxsave,
        M::Fxrstor | M::Fxrstor64 => fxrstor,
        _ => return None,
    })
}

/// Leaves MMX mode, by marking every x87 register empty.
fn emms(step: &mut Step) -> Outcome {
    let state = &mut step.core.state;
    require_mmx(state)?;
    status::reset_top(&mut state.fpu);
    state.fpu.tags = 0;
    Ok(())
}

fn store_mxcsr(step: &mut Step) -> Outcome {
    require_sse(&step.core.state)?;
    step.set(0, step.core.state.fpu.mxcsr.into())
}

fn load_mxcsr(step: &mut Step) -> Outcome {
    require_sse(&step.core.state)?;
    let value = step.get(0)? as u32;
    check_mxcsr(&step.profile.float, value)?;
    step.core.state.fpu.mxcsr = value;
    Ok(())
}

/// Raises #GP for a reserved bit. AMD's bit that allows misaligned operands is not emulated.
fn check_mxcsr(rules: &FloatRules, value: u32) -> Outcome {
    if value & !rules.mxcsr_mask != 0 {
        return Err(Trap::Protection(0));
    }
    if value & mxcsr::MISALIGNED != 0 {
        Err(Trap::OutsideModel)
    } else {
        Ok(())
    }
}

/// Raises any fault that using the save area would. Returns its address, and its length up to the
/// end of the last XMM register that this mode has.
fn check_save_area(step: &mut Step, access: Access) -> Outcome<(Pointer, usize)> {
    require_x87(&step.core.state)?;
    let at = step.pointer(0);
    step.require_alignment(at)?;
    let len = offset_of!(Fpu, xmm) + size_of::<u128>() * xmm_count(&step.core.state);
    // Some CPUs probe a later byte first, which decides the address that a page fault reports.
    step.locate(
        at.plus(step.profile.float.fxsave_first_touch.into()),
        1,
        access,
    )?;
    step.locate(at, len, access)?;
    Ok((at, len))
}

fn xmm_count(state: &CpuState) -> usize {
    if state.bitness() == 64 { 16 } else { 8 }
}

fn fxsave(step: &mut Step) -> Outcome {
    let (at, len) = check_save_area(step, Access::Write)?;
    let rules = &step.profile.float;
    let fpu = &step.core.state.fpu;
    let mut image = Fpu {
        mxcsr_mask: rules.mxcsr_mask,
        ..*fpu
    };
    let saves_pointers = pointers::are_saved(fpu, rules);
    if !saves_pointers {
        bytemuck::bytes_of_mut(&mut image)[OPCODE_AND_POINTERS].fill(0);
    } else if step.insn.mnemonic() == M::Fxsave {
        // Unlike FXSAVE64, it stores each pointer as a selector and a 32-bit offset.
        [image.last_instruction, image.last_operand] = pointers::far(fpu);
    }

    // Some CPUs leave fields of the area unwritten. Copy their old bytes into the image, so that
    // one write still stores all of it.
    let skipped = match rules.saved_pointers {
        SavedPointers::SkippedUnlessPending if !saves_pointers => OPCODE_AND_POINTERS,
        _ if rules.fxsave_skips_gaps => {
            offset_of!(Fpu, last_opcode)..offset_of!(Fpu, last_instruction)
        }
        _ => return step.write_bytes(at, &bytemuck::bytes_of(&image)[..len]),
    };
    let mut old = Fpu::default();
    step.read_bytes(
        at,
        &mut bytemuck::bytes_of_mut(&mut old)[..offset_of!(Fpu, xmm)],
    )?;
    bytemuck::bytes_of_mut(&mut image)[skipped.clone()]
        .copy_from_slice(&bytemuck::bytes_of(&old)[skipped]);
    if rules.fxsave_skips_gaps {
        // Also keep the six bytes of padding after each 80-bit register.
        for (register, old) in image.st.iter_mut().zip(old.st) {
            *register |= old & !status::REGISTER;
        }
    }
    step.write_bytes(at, &bytemuck::bytes_of(&image)[..len])
}

fn fxrstor(step: &mut Step) -> Outcome {
    let (at, len) = check_save_area(step, Access::Read)?;
    // Start from the current state, so that XMM8 to XMM15 are kept outside 64-bit mode.
    let mut image = step.core.state.fpu;
    step.read_bytes(at, &mut bytemuck::bytes_of_mut(&mut image)[..len])?;
    let rules = &step.profile.float;
    let fpu = &mut step.core.state.fpu;
    check_mxcsr(rules, image.mxcsr)?;

    fpu.mxcsr = image.mxcsr;
    fpu.xmm = image.xmm;
    fpu.st = image.st.map(|register| register & status::REGISTER);
    fpu.tags = image.tags & 0xff;
    status::load(fpu, image.control, image.status);
    // Earlier AMD CPUs load the pointers only if the new state has an exception pending.
    if rules.saved_pointers != SavedPointers::SkippedUnlessPending
        || pointers::are_saved(fpu, rules)
    {
        let words = [image.last_instruction, image.last_operand];
        let load = if step.insn.mnemonic() == M::Fxrstor {
            pointers::load_far
        } else {
            pointers::load_flat
        };
        load(fpu, rules, words, image.last_opcode);
    }
    Ok(())
}

//! EMMS, and the instructions that save and load MXCSR or all of the x87 and SSE state.
//!
//! [`Fpu`] has the layout of FXSAVE64's area, so its offsets are those in the guest's memory. CPUs
//! differ in which fields they store and load; the profile's [`FloatRules`] say what to imitate.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::Mnemonic as M;
use reprise_pc::cpu::{Fpu, xsave};
use reprise_pc::profile::float::{FloatRules, SavedPointers};

use super::host::mxcsr;
use super::registers::{require_mmx, require_unit};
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
    require_unit(step)?;
    step.set(0, step.core.state.fpu.mxcsr.into())
}

fn load_mxcsr(step: &mut Step) -> Outcome {
    require_unit(step)?;
    let value = step.get(0)? as u32;
    check_mxcsr(&step.profile.float, value)?;
    step.core.state.fpu.mxcsr = value;
    Ok(())
}

/// Raises #GP for a reserved bit. AMD's bit that allows misaligned operands is not emulated.
pub(super) fn check_mxcsr(rules: &FloatRules, value: u32) -> Outcome {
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
    step.require_alignment(at, 16)?;
    let len =
        offset_of!(Fpu, xmm) + size_of::<u128>() * xsave::vector_count(step.core.state.bitness());
    // Some CPUs probe a later byte first, which decides the address that a page fault reports.
    step.locate(
        at.plus(step.profile.float.fxsave_first_touch.into()),
        1,
        access,
    )?;
    step.locate(at, len, access)?;
    Ok((at, len))
}

/// Whether the instruction moves each x87 pointer as a selector and a 32-bit offset.
fn has_far_pointers(step: &Step) -> bool {
    let mnemonic = step.insn.mnemonic();
    matches!(mnemonic, M::Fxsave | M::Fxrstor | M::Xsave | M::Xrstor)
}

/// The state as this CPU saves it in the area at `at`.
///
/// Some CPUs leave fields of the area unwritten. The image has their old bytes, so that it can be
/// written whole.
pub(super) fn saved_image(step: &mut Step, at: Pointer) -> Outcome<Fpu> {
    let rules = &step.profile.float;
    let fpu = &step.core.state.fpu;
    let mut image = Fpu {
        mxcsr_mask: rules.mxcsr_mask,
        ..*fpu
    };
    let saves_pointers = pointers::are_saved(fpu, rules);
    if !saves_pointers {
        bytemuck::bytes_of_mut(&mut image)[OPCODE_AND_POINTERS].fill(0);
    } else if has_far_pointers(step) {
        [image.last_instruction, image.last_operand] = pointers::far(fpu);
    }

    let skipped = match rules.saved_pointers {
        SavedPointers::SkippedUnlessPending if !saves_pointers => OPCODE_AND_POINTERS,
        _ if rules.fxsave_skips_gaps => {
            offset_of!(Fpu, last_opcode)..offset_of!(Fpu, last_instruction)
        }
        _ => return Ok(image),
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
    Ok(image)
}

fn fxsave(step: &mut Step) -> Outcome {
    let (at, len) = check_save_area(step, Access::Write)?;
    let image = saved_image(step, at)?;
    step.write_bytes(at, &bytemuck::bytes_of(&image)[..len])
}

fn fxrstor(step: &mut Step) -> Outcome {
    let (at, len) = check_save_area(step, Access::Read)?;
    // Start from the current state, so that XMM8 to XMM15 are kept outside 64-bit mode.
    let mut image = step.core.state.fpu;
    step.read_bytes(at, &mut bytemuck::bytes_of_mut(&mut image)[..len])?;
    check_mxcsr(&step.profile.float, image.mxcsr)?;
    step.core.state.fpu.mxcsr = image.mxcsr;
    step.core.state.fpu.xmm = image.xmm;
    load_x87(step, &image);
    Ok(())
}

/// Loads the x87's part of a saved image.
pub(super) fn load_x87(step: &mut Step, image: &Fpu) {
    let load_pointers = match has_far_pointers(step) {
        true => pointers::load_far,
        false => pointers::load_flat,
    };
    let rules = &step.profile.float;
    let fpu = &mut step.core.state.fpu;
    fpu.st = image.st.map(|register| register & status::REGISTER);
    fpu.tags = image.tags & 0xff;
    status::load(fpu, image.control, image.status);
    // Earlier AMD CPUs load the pointers only if the new state has an exception pending.
    if rules.saved_pointers != SavedPointers::SkippedUnlessPending
        || pointers::are_saved(fpu, rules)
    {
        let words = [image.last_instruction, image.last_operand];
        load_pointers(fpu, rules, words, image.last_opcode);
    }
}

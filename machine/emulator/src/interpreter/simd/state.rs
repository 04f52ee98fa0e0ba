//! Saving and loading MXCSR, or all of the x87 and SSE state.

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

const OPCODE_AND_POINTERS: Range<usize> = offset_of!(Fpu, last_opcode)..offset_of!(Fpu, mxcsr);

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Emms => leave_mmx,
        M::Stmxcsr => store_mxcsr,
        M::Ldmxcsr => load_mxcsr,
        M::Fxsave | M::Fxsave64 => save,
        M::Fxrstor | M::Fxrstor64 => restore,
        _ => return None,
    })
}

fn leave_mmx(step: &mut Step) -> Outcome {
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

/// Checks the area, and returns it with the length of the part in use.
fn area(step: &mut Step, access: Access) -> Outcome<(Pointer, usize)> {
    require_x87(&step.core.state)?;
    let at = step.pointer(0);
    step.require_alignment(at)?;
    let len = offset_of!(Fpu, xmm) + size_of::<u128>() * visible_registers(&step.core.state);
    step.locate(
        at.plus(step.profile.float.fxsave_first_touch.into()),
        1,
        access,
    )?;
    step.locate(at, len, access)?;
    Ok((at, len))
}

fn visible_registers(state: &CpuState) -> usize {
    if state.bitness() == 64 { 16 } else { 8 }
}

fn save(step: &mut Step) -> Outcome {
    let (at, len) = area(step, Access::Write)?;
    let rules = &step.profile.float;
    let fpu = &step.core.state.fpu;
    let mut image = Fpu {
        mxcsr_mask: rules.mxcsr_mask,
        ..*fpu
    };
    let shown = pointers::are_saved(fpu, rules);
    if !shown {
        bytemuck::bytes_of_mut(&mut image)[OPCODE_AND_POINTERS].fill(0);
    } else if step.insn.mnemonic() == M::Fxsave {
        [image.last_instruction, image.last_operand] = pointers::far(fpu);
    }

    // Some CPUs skip fields. Merging what is there keeps the store in one piece.
    let skipped = match rules.saved_pointers {
        SavedPointers::SkippedUnlessPending if !shown => OPCODE_AND_POINTERS,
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
        for (register, old) in image.st.iter_mut().zip(old.st) {
            *register |= old & !status::REGISTER;
        }
    }
    step.write_bytes(at, &bytemuck::bytes_of(&image)[..len])
}

fn restore(step: &mut Step) -> Outcome {
    let (at, len) = area(step, Access::Read)?;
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

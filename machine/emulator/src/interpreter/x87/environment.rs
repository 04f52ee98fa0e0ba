//! FNSTENV and FLDENV, and FNSAVE and FRSTOR, which add the registers.
//!
//! The environment is seven fields of two or four bytes, by operand size. The CPU never leaves
//! protected mode, so real mode's layouts do not arise.

use iced_x86::Mnemonic as M;
use reprise_pc::cpu::Fpu;

use super::{initialize, pointers, require_ready, require_x87, status};
use crate::interpreter::Step;
use crate::mmu::Access;
use crate::trap::Outcome;

const FIELDS: usize = 7;
const REGISTER_SIZE: usize = 10;
const LARGEST: usize = 4 * FIELDS + 8 * REGISTER_SIZE;

/// The values of a register's two bits in the full tag word.
const VALID: u32 = 0;
const ZERO: u32 = 1;
const SPECIAL: u32 = 2;
const EMPTY: u32 = 3;

pub(super) fn store(step: &mut Step) -> Outcome {
    require_x87(&step.core.state)?;
    let (len, width) = layout(step, Access::Write)?;
    let fpu = &step.core.state.fpu;
    let padding = if step.profile.float.fstenv_pads_with_ones {
        0xffff_0000
    } else {
        0
    };
    let [instruction, operand] = pointers::far(fpu);
    let fields: [u32; FIELDS] = [
        padding | u32::from(fpu.control),
        padding | u32::from(fpu.status),
        padding | full_tags(fpu),
        instruction as u32,
        (instruction >> 32) as u32 | u32::from(fpu.last_opcode) << 16,
        operand as u32,
        padding | (operand >> 32) as u32,
    ];
    let mut image = [0; LARGEST];
    let (environment, registers) = image.split_at_mut(width * FIELDS);
    for (slot, field) in environment.chunks_mut(width).zip(fields) {
        slot.copy_from_slice(&field.to_le_bytes()[..width]);
    }
    for (slot, register) in registers.chunks_mut(REGISTER_SIZE).zip(fpu.st) {
        slot.copy_from_slice(&register.to_le_bytes()[..REGISTER_SIZE]);
    }
    step.write_bytes(step.pointer(0), &image[..len])?;

    let fpu = &mut step.core.state.fpu;
    match step.insn.mnemonic() {
        M::Fnsave => initialize(fpu),
        _ => status::load(fpu, fpu.control | status::EXCEPTIONS, fpu.status),
    }
    Ok(())
}

pub(super) fn load(step: &mut Step) -> Outcome {
    require_ready(&step.core.state)?;
    let (len, width) = layout(step, Access::Read)?;
    let mut image = [0; LARGEST];
    step.read_bytes(step.pointer(0), &mut image[..len])?;
    let (environment, registers) = image[..len].split_at(width * FIELDS);
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0, |high, &byte| high << 8 | u128::from(byte))
    };
    let [control, status, tags, instruction, code, operand, data] =
        std::array::from_fn(|i| number(&environment[i * width..][..width]) as u64);

    // The physical registers stay where they are while TOP changes.
    let fpu = &mut step.core.state.fpu;
    status::reset_top(fpu);
    status::load(fpu, control as u16, status as u16);
    let top = status::top(fpu);
    fpu.st.rotate_left(top);
    for (register, bytes) in fpu.st.iter_mut().zip(registers.chunks(REGISTER_SIZE)) {
        *register = number(bytes);
    }
    fpu.tags = (0..8)
        .map(|i| u16::from(tags as u32 >> (2 * i) & 3 != EMPTY) << i)
        .sum();
    let far = [instruction | code << 32, operand | data << 32];
    pointers::load_far(fpu, &step.profile.float, far, (code >> 16) as u16);
    Ok(())
}

/// Checks the image's ends in the CPU's order, and returns its size and that of each field.
fn layout(step: &mut Step, access: Access) -> Outcome<(usize, usize)> {
    let len = step.size(0);
    let width = len % (8 * REGISTER_SIZE) / FIELDS;
    let at = step.pointer(0);
    step.locate(at, width, access)?;
    if step.profile.float.fxsave_first_touch != 0 {
        step.locate(at.plus(len as u64 - 1), 1, access)?;
    }
    Ok((len, width))
}

/// The FPU knows only which registers are empty. It classifies the others when asked.
fn full_tags(fpu: &Fpu) -> u32 {
    let tag = |physical: usize| {
        let register = fpu.st[status::stack_index(fpu, physical)];
        match ((register >> 64) as u16 & 0x7fff, register as u64) {
            _ if fpu.tags >> physical & 1 == 0 => EMPTY,
            (0, 0) => ZERO,
            (1..0x7fff, significand) if significand >> 63 == 1 => VALID,
            _ => SPECIAL,
        }
    };
    (0..8).map(|physical| tag(physical) << (2 * physical)).sum()
}

//! Pushing, popping and stack frames.
//!
//! PUSHA, POPA and ENTER may fault with part of their work done, as they do on silicon. The stack
//! pointer moves last, so they can be restarted.

use iced_x86::Code;
use reprise_pc::cpu::bits::gpr::{RBP, RSP};
use reprise_pc::cpu::bits::seg;

use crate::interpreter::memory::Pointer;
use crate::interpreter::{Handler, Step, mask};
use crate::mmu::Access;
use crate::trap::Outcome;

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Code::*;
    Some(match code {
        Push_r16 | Push_rm16 | Push_imm16 | Pushw_imm8 => |step| push(step, 2),
        Push_r32 | Push_rm32 | Pushd_imm32 | Pushd_imm8 => |step| push(step, 4),
        Push_r64 | Push_rm64 | Pushq_imm32 | Pushq_imm8 => |step| push(step, 8),
        Pop_r16 | Pop_rm16 | Pop_r32 | Pop_rm32 | Pop_r64 | Pop_rm64 => pop,
        Pushaw => |step| push_all(step, 2),
        Pushad => |step| push_all(step, 4),
        Popaw => |step| pop_all(step, 2),
        Popad => |step| pop_all(step, 4),
        Enterw_imm16_imm8 => |step| enter(step, 2),
        Enterd_imm16_imm8 => |step| enter(step, 4),
        Enterq_imm16_imm8 => |step| enter(step, 8),
        Leavew => |step| leave(step, 2),
        Leaved => |step| leave(step, 4),
        Leaveq => |step| leave(step, 8),
        _ => return None,
    })
}

fn push(step: &mut Step, size: usize) -> Outcome {
    let value = step.get(0)?;
    step.push(size, value)
}

/// The destination's address is computed from the stack pointer as the pop leaves it.
fn pop(step: &mut Step) -> Outcome {
    let before = step.core.state.gpr[RSP];
    let value = step.pop(step.size(0))?;
    step.set(0, value)
        .inspect_err(|_| step.core.state.gpr[RSP] = before)
}

/// The place `slots` values of `size` bytes from the top of the stack.
fn slot(step: &Step, slots: i64, size: usize) -> Pointer {
    step.stack(slots * size as i64)
}

/// The place `delta` bytes from the frame pointer.
fn in_frame(step: &Step, delta: i64) -> Pointer {
    let offset = step.core.state.gpr[RBP].wrapping_add_signed(delta) & mask(step.stack_width());
    Pointer {
        segment: seg::SS,
        offset,
    }
}

fn push_all(step: &mut Step, size: usize) -> Outcome {
    for index in 0..8 {
        step.store(
            slot(step, -1 - index as i64, size),
            size,
            step.gpr(index, size),
        )?;
    }
    step.move_stack(-8 * size as i64);
    Ok(())
}

fn pop_all(step: &mut Step, size: usize) -> Outcome {
    for index in (0..8).rev() {
        let value = step.load(slot(step, 7 - index as i64, size), size)?;
        if index != RSP {
            step.set_gpr(index, size, value);
        }
    }
    step.move_stack(8 * size as i64);
    Ok(())
}

fn enter(step: &mut Step, size: usize) -> Outcome {
    let locals = i64::from(step.insn.immediate16());
    let level = i64::from(step.insn.immediate8_2nd() % 32);
    let frame = slot(step, -1, size);
    step.store(frame, size, step.gpr(RBP, size))?;
    for depth in 1..level {
        let outer = step.load(in_frame(step, -depth * size as i64), size)?;
        step.store(slot(step, -1 - depth, size), size, outer)?;
    }
    if level > 0 {
        step.store(slot(step, -1 - level, size), size, frame.offset)?;
    }
    // The new top of the stack must be writable, though nothing is written there.
    let growth = -(1 + level) * size as i64 - locals;
    step.locate(step.stack(growth), size, Access::Write)?;
    step.set_gpr(RBP, size.min(step.stack_width()), frame.offset);
    step.move_stack(growth);
    Ok(())
}

fn leave(step: &mut Step, size: usize) -> Outcome {
    let outer = step.load(in_frame(step, 0), size)?;
    step.set_gpr(RSP, step.stack_width(), in_frame(step, size as i64).offset);
    step.set_gpr(RBP, size, outer);
    Ok(())
}

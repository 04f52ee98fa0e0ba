//! Near jumps, calls and returns. A bad target faults at the branch, before anything has changed.

use iced_x86::{Code, Mnemonic, OpKind};
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::RCX;
use reprise_pc::cpu::bits::seg;

use crate::interpreter::{Handler, Step, mask};
use crate::mmu::Access;
use crate::trap::{Outcome, Trap};

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Code::*;
    Some(match code {
        _ if code.is_jcc_short_or_near() => |step| jump_if(step, step.condition_holds()),
        _ if code.is_jmp_short_or_near() || code.is_jmp_near_indirect() => {
            |step| jump_if(step, true)
        }
        _ if code.is_call_near() || code.is_call_near_indirect() => call,
        Retnw | Retnw_imm16 => |step| ret(step, 2),
        Retnd | Retnd_imm16 => |step| ret(step, 4),
        Retnq | Retnq_imm16 => |step| ret(step, 8),
        Loop_rel8_16_CX | Loope_rel8_16_CX | Loopne_rel8_16_CX => |step| count_down(step, 2),
        Loop_rel8_32_CX | Loope_rel8_32_CX | Loopne_rel8_32_CX => |step| count_down(step, 2),
        Loop_rel8_16_RCX | Loope_rel8_16_RCX | Loopne_rel8_16_RCX => |step| count_down(step, 8),
        Loop_rel8_64_RCX | Loope_rel8_64_RCX | Loopne_rel8_64_RCX => |step| count_down(step, 8),
        _ => match code.mnemonic() {
            Mnemonic::Loop | Mnemonic::Loope | Mnemonic::Loopne => |step| count_down(step, 4),
            Mnemonic::Jcxz => |step| jump_if(step, step.gpr(RCX, 2) == 0),
            Mnemonic::Jecxz => |step| jump_if(step, step.gpr(RCX, 4) == 0),
            Mnemonic::Jrcxz => |step| jump_if(step, step.gpr(RCX, 8) == 0),
            _ => return None,
        },
    })
}

fn checked(step: &Step, target: u64) -> Outcome<u64> {
    let state = &step.core.state;
    let valid = match state.bitness() {
        64 => VirtAddr(target).is_canonical(),
        _ => target <= state.segments[seg::CS].limit.into(),
    };
    if valid {
        Ok(target)
    } else {
        Err(Trap::Protection(0))
    }
}

fn target(step: &mut Step) -> Outcome<u64> {
    match step.insn.op0_kind() {
        OpKind::Register | OpKind::Memory => step.get(0),
        _ => Ok(step.insn.near_branch_target()),
    }
}

fn jump_if(step: &mut Step, taken: bool) -> Outcome {
    if taken {
        let target = target(step)?;
        step.next_rip = checked(step, target)?;
    }
    Ok(())
}

/// LOOP and its conditional forms, with a counter of `size` bytes.
fn count_down(step: &mut Step, size: usize) -> Outcome {
    let left = step.gpr(RCX, size).wrapping_sub(1) & mask(size);
    jump_if(step, left != 0 && step.condition_holds())?;
    step.set_gpr(RCX, size, left);
    Ok(())
}

fn call(step: &mut Step) -> Outcome {
    let target = target(step)?;
    let growth = i64::from(step.insn.stack_pointer_increment());
    // A bad stack is reported before a bad target.
    let slot = step.locate(step.stack(growth), -growth as usize, Access::Write)?;
    checked(step, target)?;
    step.write_located(&slot, &step.next_rip.to_le_bytes()[..-growth as usize]);
    step.note_call(&slot, -growth as usize);
    step.move_stack(growth);
    step.next_rip = target;
    Ok(())
}

fn ret(step: &mut Step, size: usize) -> Outcome {
    let slot = step.locate(step.stack(0), size, Access::Read)?;
    let target = step.load_located(&slot, size);
    step.next_rip = checked(step, target)?;
    step.note_return(&slot, size);
    step.move_stack(step.insn.stack_pointer_increment().into());
    Ok(())
}

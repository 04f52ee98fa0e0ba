//! Moving data, with no effect on the flags.

use iced_x86::{Code, Mnemonic, OpKind, Register};
use reprise_pc::cpu::Vendor;
use reprise_pc::cpu::bits::gpr::{RAX, RDX};
use reprise_pc::profile::flags::Quirk;

use crate::interpreter::operands::sign_extend;
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Mnemonic::*;
    Some(match code.mnemonic() {
        Mov if moves_system_register(code) => return None,
        Mov | Movzx => |step| convert(step, |value, _| value),
        Movsxd if code == Code::Movsxd_r16_rm16 => movsxd_word,
        Movsx | Movsxd => |step| convert(step, |value, size| sign_extend(value, size) as u64),
        Movbe => |step| convert(step, swap_bytes),
        Lea => |step| step.set(0, step.pointer(1).offset),
        Xchg => xchg,
        Bswap => bswap,
        Xlatb => xlat,
        Cbw => |step| widen(step, 1),
        Cwde => |step| widen(step, 2),
        Cdqe => |step| widen(step, 4),
        Cwd => |step| spread_sign(step, 2),
        Cdq => |step| spread_sign(step, 4),
        Cqo => |step| spread_sign(step, 8),
        Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovg | Cmovge | Cmovl | Cmovle | Cmovne
        | Cmovno | Cmovnp | Cmovns | Cmovo | Cmovp | Cmovs => cmov,
        Seta | Setae | Setb | Setbe | Sete | Setg | Setge | Setl | Setle | Setne | Setno
        | Setnp | Setns | Seto | Setp | Sets => |step| step.set(0, step.condition_holds().into()),
        _ => return None,
    })
}

fn moves_system_register(code: Code) -> bool {
    use Code::*;
    matches!(code, Mov_rm16_Sreg | Mov_r32m16_Sreg | Mov_r64m16_Sreg)
        || matches!(code, Mov_Sreg_rm16 | Mov_Sreg_r32m16 | Mov_Sreg_r64m16)
        || matches!(
            code,
            Mov_r32_cr | Mov_r64_cr | Mov_r32_dr | Mov_r64_dr | Mov_r32_tr
        )
        || matches!(
            code,
            Mov_cr_r32 | Mov_cr_r64 | Mov_dr_r32 | Mov_dr_r64 | Mov_tr_r32
        )
}

fn swap_bytes(value: u64, size: usize) -> u64 {
    value.swap_bytes() >> (64 - 8 * size)
}

/// Moves the second operand to the first, through a function of its value and size.
fn convert(step: &mut Step, conversion: impl Fn(u64, usize) -> u64) -> Outcome {
    let value = conversion(step.get(1)?, step.size(1));
    step.set(0, value)
}

/// AMD's CPUs read four bytes, though they use only two.
fn movsxd_word(step: &mut Step) -> Outcome {
    let overreads = step.profile.vendor == Vendor::Amd && step.insn.op1_kind() == OpKind::Memory;
    let value = if overreads {
        step.load(step.pointer(1), 4)?
    } else {
        step.get(1)?
    };
    step.set(0, value)
}

/// Whatever the condition, the source can fault and a 32-bit destination loses its upper half.
fn cmov(step: &mut Step) -> Outcome {
    let old = step.get(0)?;
    let new = step.get(1)?;
    step.set(0, if step.condition_holds() { new } else { old })
}

/// Only the first operand can be memory, so its address is used before the register changes.
fn xchg(step: &mut Step) -> Outcome {
    let first = step.get_for_update(0)?;
    let second = step.get(1)?;
    step.set(0, second)?;
    step.set(1, first)
}

fn bswap(step: &mut Step) -> Outcome {
    let index = step.insn.op0_register().number();
    match step.size(0) {
        2 if !step.profile.flags.has(Quirk::SwapWidens) => step.set_gpr(index, 2, 0),
        size => step.set_gpr(
            index,
            size.max(4),
            swap_bytes(step.gpr(index, 8), size.max(4)),
        ),
    }
    Ok(())
}

fn xlat(step: &mut Step) -> Outcome {
    let value = step.get(0)?;
    step.set_register(Register::AL, value);
    Ok(())
}

fn widen(step: &mut Step, from: usize) -> Outcome {
    step.set_gpr(RAX, 2 * from, sign_extend(step.gpr(RAX, from), from) as u64);
    Ok(())
}

fn spread_sign(step: &mut Step, size: usize) -> Outcome {
    step.set_gpr(
        RDX,
        size,
        (sign_extend(step.gpr(RAX, size), size) >> 63) as u64,
    );
    Ok(())
}

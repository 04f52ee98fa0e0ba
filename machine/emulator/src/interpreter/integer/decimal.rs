//! Binary-coded decimal, which 64-bit mode lacks. Each function takes AX and gives its new value.
//!
//! [`Effect::inner`] holds the flags of the addition or subtraction that makes the adjustment.

use iced_x86::Code;
use reprise_pc::cpu::bits::gpr::RAX;
use reprise_pc::cpu::bits::rflags::{AF, CF};
use reprise_pc::profile::flags::Case;

use super::arithmetic::{add, subtract};
use super::flags::{Effect, describe, flag_if};
use crate::interpreter::{Handler, Step};
use crate::trap::{Outcome, Trap};

type Adder = fn(u64, u64, bool, usize) -> Effect;

pub(super) fn handler(code: Code) -> Option<Handler> {
    Some(match code {
        Code::Aaa => |step| adjust(step, aaa, step.arithmetic_flags()),
        Code::Aas => |step| adjust(step, aas, step.arithmetic_flags()),
        Code::Daa => |step| adjust(step, daa, step.arithmetic_flags()),
        Code::Das => |step| adjust(step, das, step.arithmetic_flags()),
        Code::Aad_imm8 => |step| adjust(step, aad, step.insn.immediate(0)),
        Code::Aam_imm8 => |step| match step.insn.immediate(0) {
            0 => Err(Trap::Divide),
            base => adjust(step, aam, base),
        },
        _ => return None,
    })
}

pub(crate) fn aaa(ax: u64, flags: u64) -> Effect {
    unpacked(Case::Aaa, add, ax, flags)
}

pub(crate) fn aas(ax: u64, flags: u64) -> Effect {
    unpacked(Case::Aas, subtract, ax, flags)
}

pub(crate) fn daa(ax: u64, flags: u64) -> Effect {
    packed(Case::Daa, add, ax, flags)
}

pub(crate) fn das(ax: u64, flags: u64) -> Effect {
    packed(Case::Das, subtract, ax, flags)
}

pub(crate) fn aad(ax: u64, base: u64) -> Effect {
    let sum = add(ax, (ax >> 8) * base, false, 1);
    Effect {
        inner: sum.flags,
        ..Effect::new(Case::Aad, sum.value, describe(sum.value, 1))
    }
}

pub(crate) fn aam(ax: u64, base: u64) -> Effect {
    let high = (ax & 0xff) / base;
    let low = (ax & 0xff) % base;
    Effect::new(Case::Aam, high << 8 | low, describe(low, 1))
}

fn low_digit_carries(ax: u64, flags: u64) -> bool {
    ax & 0xf > 9 || flags & AF != 0
}

fn unpacked(case: Case, adder: Adder, ax: u64, flags: u64) -> Effect {
    let carry = low_digit_carries(ax, flags);
    let adjusted = adder(ax, if carry { 0x106 } else { 0 }, false, 2);
    let value = adjusted.value & 0xff0f;
    Effect {
        inner: adjusted.flags,
        ..Effect::new(case, value, describe(value, 1) | flag_if(AF | CF, carry))
    }
}

fn packed(case: Case, adder: Adder, ax: u64, flags: u64) -> Effect {
    let low = low_digit_carries(ax, flags);
    let high = ax & 0xff > 0x99 || flags & CF != 0;
    let adjusted = adder(ax, 0x06 * u64::from(low) + 0x60 * u64::from(high), false, 1);
    let flags =
        describe(adjusted.value, 1) | flag_if(AF, low) | flag_if(CF, high) | adjusted.flags & CF;
    Effect {
        inner: adjusted.flags,
        ..Effect::new(case, ax & 0xff00 | adjusted.value, flags)
    }
}

fn adjust(step: &mut Step, operation: fn(u64, u64) -> Effect, argument: u64) -> Outcome {
    let effect = operation(step.gpr(RAX, 2), argument);
    step.set_gpr(RAX, 2, effect.value);
    step.take_flags(effect);
    Ok(())
}

//! The VEX-encoded bit manipulation of BMI1 and BMI2.

use iced_x86::{Code, Mnemonic};
use reprise_pc::cpu::bits::rflags::CF;
use reprise_pc::profile::flags::Case;

use super::flags::{Effect, describe, flag_if};
use super::shift::masked_count;
use crate::interpreter::operands::sign_extend;
use crate::interpreter::{Handler, Step, mask};
use crate::trap::Outcome;

pub(super) fn handler(code: Code) -> Option<Handler> {
    Some(match code.mnemonic() {
        Mnemonic::Andn => |step| binary(step, andn),
        Mnemonic::Bextr
            if matches!(
                code,
                Code::VEX_Bextr_r32_rm32_r32 | Code::VEX_Bextr_r64_rm64_r64
            ) =>
        {
            |step| binary(step, bextr)
        }
        Mnemonic::Bzhi => |step| binary(step, bzhi),
        Mnemonic::Blsi => |step| unary(step, blsi),
        Mnemonic::Blsmsk => |step| unary(step, blsmsk),
        Mnemonic::Blsr => |step| unary(step, blsr),
        Mnemonic::Pdep => |step| flagless(step, |source, places, _| pdep(source, places)),
        Mnemonic::Pext => |step| flagless(step, |source, places, _| pext(source, places)),
        Mnemonic::Shlx => |step| flagless(step, |value, by, size| value << masked_count(by, size)),
        Mnemonic::Shrx => |step| flagless(step, |value, by, size| value >> masked_count(by, size)),
        Mnemonic::Sarx => |step| flagless(step, sarx),
        Mnemonic::Rorx => |step| flagless(step, rorx),
        _ => return None,
    })
}

pub(crate) fn andn(inverted: u64, source: u64, size: usize) -> Effect {
    effect(Case::Andn, !inverted & source, false, size)
}

pub(crate) fn bextr(source: u64, control: u64, size: usize) -> Effect {
    let [start, len, ..] = control.to_le_bytes();
    effect(
        Case::Bextr,
        low_bits(source.unbounded_shr(start.into()), len),
        false,
        size,
    )
}

pub(crate) fn bzhi(source: u64, control: u64, size: usize) -> Effect {
    let len = control as u8;
    effect(
        Case::Bzhi,
        low_bits(source, len),
        usize::from(len) >= 8 * size,
        size,
    )
}

pub(crate) fn blsi(source: u64, size: usize) -> Effect {
    effect(
        Case::LowestBit,
        source & source.wrapping_neg(),
        source != 0,
        size,
    )
}

pub(crate) fn blsmsk(source: u64, size: usize) -> Effect {
    effect(
        Case::LowestBit,
        source ^ source.wrapping_sub(1),
        source == 0,
        size,
    )
}

pub(crate) fn blsr(source: u64, size: usize) -> Effect {
    effect(
        Case::LowestBit,
        source & source.wrapping_sub(1),
        source == 0,
        size,
    )
}

fn effect(case: Case, value: u64, carry: bool, size: usize) -> Effect {
    Effect::new(
        case,
        value & mask(size),
        describe(value, size) | flag_if(CF, carry),
    )
}

fn low_bits(value: u64, len: u8) -> u64 {
    value & !u64::MAX.unbounded_shl(len.into())
}

/// The positions of the set bits, each with its rank among them.
fn ranked(places: u64) -> impl Iterator<Item = (usize, u32)> {
    (0..64)
        .filter(move |place| places >> place & 1 != 0)
        .enumerate()
}

fn pdep(source: u64, places: u64) -> u64 {
    ranked(places)
        .map(|(rank, place)| (source >> rank & 1) << place)
        .sum()
}

fn pext(source: u64, places: u64) -> u64 {
    ranked(places)
        .map(|(rank, place)| (source >> place & 1) << rank)
        .sum()
}

fn sarx(value: u64, by: u64, size: usize) -> u64 {
    (sign_extend(value, size) >> masked_count(by, size)) as u64
}

fn rorx(value: u64, by: u64, size: usize) -> u64 {
    let by = by as u32;
    if size == 8 {
        value.rotate_right(by)
    } else {
        (value as u32).rotate_right(by).into()
    }
}

fn unary(step: &mut Step, operation: impl Fn(u64, usize) -> Effect) -> Outcome {
    let effect = operation(step.get(1)?, step.size(0));
    step.take_effect(effect)
}

fn binary(step: &mut Step, operation: impl Fn(u64, u64, usize) -> Effect) -> Outcome {
    let effect = operation(step.get(1)?, step.get(2)?, step.size(0));
    step.take_effect(effect)
}

fn flagless(step: &mut Step, operation: impl Fn(u64, u64, usize) -> u64) -> Outcome {
    let value = operation(step.get(1)?, step.get(2)?, step.size(0));
    step.set(0, value)
}

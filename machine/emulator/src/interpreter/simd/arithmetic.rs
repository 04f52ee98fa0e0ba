//! Integer arithmetic, logic, comparisons and shifts, lane by lane.

use bytemuck::Pod;
use iced_x86::Mnemonic as M;
use reprise_pc::cpu::bits::rflags;

use super::lanes::{build, lane};
use super::registers::{Operands, by_half, combine, set, transfer};
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Pand | M::Andps | M::Andpd => |s| combine(s, |v| v.a & v.b),
        M::Pandn | M::Andnps | M::Andnpd => |s| combine(s, |v| !v.a & v.b),
        M::Por | M::Orps | M::Orpd => |s| combine(s, |v| v.a | v.b),
        M::Pxor | M::Xorps | M::Xorpd => |s| combine(s, |v| v.a ^ v.b),
        M::Ptest => |s| test(s, u128::MAX),
        M::Vtestps => |s| test(s, build(|_| i32::MIN)),
        M::Vtestpd => |s| test(s, build(|_| i64::MIN)),

        M::Paddb => |s| zip(s, u8::wrapping_add),
        M::Paddw => |s| zip(s, u16::wrapping_add),
        M::Paddd => |s| zip(s, u32::wrapping_add),
        M::Paddq => |s| zip(s, u64::wrapping_add),
        M::Paddsb => |s| zip(s, i8::saturating_add),
        M::Paddsw => |s| zip(s, i16::saturating_add),
        M::Paddusb => |s| zip(s, u8::saturating_add),
        M::Paddusw => |s| zip(s, u16::saturating_add),
        M::Psubb => |s| zip(s, u8::wrapping_sub),
        M::Psubw => |s| zip(s, u16::wrapping_sub),
        M::Psubd => |s| zip(s, u32::wrapping_sub),
        M::Psubq => |s| zip(s, u64::wrapping_sub),
        M::Psubsb => |s| zip(s, i8::saturating_sub),
        M::Psubsw => |s| zip(s, i16::saturating_sub),
        M::Psubusb => |s| zip(s, u8::saturating_sub),
        M::Psubusw => |s| zip(s, u16::saturating_sub),
        M::Pavgb => |s| zip(s, |a: u8, b| (a | b) - ((a ^ b) >> 1)),
        M::Pavgw => |s| zip(s, |a: u16, b| (a | b) - ((a ^ b) >> 1)),

        M::Phaddw => |s| horizontal(s, u16::wrapping_add),
        M::Phaddd => |s| horizontal(s, u32::wrapping_add),
        M::Phaddsw => |s| horizontal(s, i16::saturating_add),
        M::Phsubw => |s| horizontal(s, u16::wrapping_sub),
        M::Phsubd => |s| horizontal(s, u32::wrapping_sub),
        M::Phsubsw => |s| horizontal(s, i16::saturating_sub),

        M::Pmullw => |s| zip(s, u16::wrapping_mul),
        M::Pmulld => |s| zip(s, u32::wrapping_mul),
        M::Pmulhw => |s| zip(s, |a, b| (product(a, b) >> 16) as i16),
        M::Pmulhuw => |s| zip(s, |a: u16, b| ((u32::from(a) * u32::from(b)) >> 16) as u16),
        M::Pmulhrsw => |s| zip(s, |a, b| ((product(a, b) + (1 << 14)) >> 15) as i16),
        M::Pmuludq => |s| zip(s, |a: u64, b| u64::from(a as u32) * u64::from(b as u32)),
        M::Pmuldq => |s| zip(s, |a: i64, b| i64::from(a as i32) * i64::from(b as i32)),
        M::Pmaddwd => |s| combine(s, multiply_add_words),
        M::Pmaddubsw => |s| combine(s, multiply_add_bytes),

        M::Pminub => |s| zip(s, u8::min),
        M::Pminuw => |s| zip(s, u16::min),
        M::Pminud => |s| zip(s, u32::min),
        M::Pminsb => |s| zip(s, i8::min),
        M::Pminsw => |s| zip(s, i16::min),
        M::Pminsd => |s| zip(s, i32::min),
        M::Pmaxub => |s| zip(s, u8::max),
        M::Pmaxuw => |s| zip(s, u16::max),
        M::Pmaxud => |s| zip(s, u32::max),
        M::Pmaxsb => |s| zip(s, i8::max),
        M::Pmaxsw => |s| zip(s, i16::max),
        M::Pmaxsd => |s| zip(s, i32::max),
        M::Phminposuw => |s| transfer(s, least_word),

        M::Pabsb => |s| zip(s, |_, b: i8| b.wrapping_abs()),
        M::Pabsw => |s| zip(s, |_, b: i16| b.wrapping_abs()),
        M::Pabsd => |s| zip(s, |_, b: i32| b.wrapping_abs()),
        M::Psignb => |s| zip(s, |a: i8, b| a.wrapping_mul(b.signum())),
        M::Psignw => |s| zip(s, |a: i16, b| a.wrapping_mul(b.signum())),
        M::Psignd => |s| zip(s, |a: i32, b| a.wrapping_mul(b.signum())),
        M::Psadbw => |s| combine(s, |v| build(|i| u64::from(distance(v, 8 * i, 8 * i, 8)))),
        M::Mpsadbw => |s| combine(s, sliding_distances),

        M::Pcmpeqb => |s| zip(s, |a, b| -i8::from(a == b)),
        M::Pcmpeqw => |s| zip(s, |a, b| -i16::from(a == b)),
        M::Pcmpeqd => |s| zip(s, |a, b| -i32::from(a == b)),
        M::Pcmpeqq => |s| zip(s, |a, b| -i64::from(a == b)),
        M::Pcmpgtb => |s| zip(s, |a, b| -i8::from(a > b)),
        M::Pcmpgtw => |s| zip(s, |a, b| -i16::from(a > b)),
        M::Pcmpgtd => |s| zip(s, |a, b| -i32::from(a > b)),
        M::Pcmpgtq => |s| zip(s, |a, b| -i64::from(a > b)),

        M::Psllw => |s| shift(s, u16::unbounded_shl),
        M::Pslld => |s| shift(s, u32::unbounded_shl),
        M::Psllq => |s| shift(s, u64::unbounded_shl),
        M::Pslldq => |s| shift(s, |a: u128, bytes| a.unbounded_shl(8 * bytes)),
        M::Psrlw => |s| shift(s, u16::unbounded_shr),
        M::Psrld => |s| shift(s, u32::unbounded_shr),
        M::Psrlq => |s| shift(s, u64::unbounded_shr),
        M::Psrldq => |s| shift(s, |a: u128, bytes| a.unbounded_shr(8 * bytes)),
        M::Psraw => |s| shift(s, i16::unbounded_shr),
        M::Psrad => |s| shift(s, i32::unbounded_shr),
        M::Vpsllvd => |s| zip(s, u32::unbounded_shl),
        M::Vpsllvq => |s| zip(s, |a: u64, b| a.unbounded_shl(b.min(64) as u32)),
        M::Vpsrlvd => |s| zip(s, u32::unbounded_shr),
        M::Vpsrlvq => |s| zip(s, |a: u64, b| a.unbounded_shr(b.min(64) as u32)),
        M::Vpsravd => |s| zip(s, |a: i32, b| a.unbounded_shr(b as u32)),
        _ => return None,
    })
}

fn zip<T: Pod>(step: &mut Step, operation: impl Fn(T, T) -> T) -> Outcome {
    combine(step, |v| build(|i| operation(lane(v.a, i), lane(v.b, i))))
}

/// Combines neighbouring lanes.
fn horizontal<T: Pod>(step: &mut Step, operation: impl Fn(T, T) -> T) -> Outcome {
    combine(step, |v| {
        build(|i| operation(v.joined(2 * i), v.joined(2 * i + 1)))
    })
}

/// Shifts every lane by one count, which is 64 bits wide and does not wrap.
fn shift<T: Pod>(step: &mut Step, operation: impl Fn(T, u32) -> T) -> Outcome {
    let operands = Operands::read(step)?;
    let count = (operands[0].b as u64).min(64) as u32;
    let shifted = |half: usize| build(|i| operation(lane(operands[half].a, i), count));
    set(step, by_half(&step.insn, shifted))
}

/// Looks only at these bits of each half.
fn test(step: &mut Step, bits: u128) -> Outcome {
    let operands = Operands::read(step)?;
    let unless_any = |flag, select: fn(&Operands) -> u128| {
        let is_any_set = operands.iter().any(|v| select(v) & bits != 0);
        if is_any_set { 0 } else { flag }
    };
    let flags = unless_any(rflags::ZF, |v| v.a & v.b) | unless_any(rflags::CF, |v| !v.a & v.b);
    step.core.state.set_flags(rflags::ARITHMETIC, flags);
    Ok(())
}

fn product(a: i16, b: i16) -> i32 {
    i32::from(a) * i32::from(b)
}

fn multiply_add_words(v: Operands) -> u128 {
    let term = |i| product(lane(v.a, i), lane(v.b, i));
    build(|i| term(2 * i).wrapping_add(term(2 * i + 1)))
}

fn multiply_add_bytes(v: Operands) -> u128 {
    let term = |i| i16::from(lane::<u8>(v.a, i)) * i16::from(lane::<i8>(v.b, i));
    build(|i| term(2 * i).saturating_add(term(2 * i + 1)))
}

/// The least word, with its first position in the word above.
fn least_word(vector: u128) -> u128 {
    let first_least = (0..8).min_by_key(|&i| lane::<u16>(vector, i)).unwrap_or(0);
    (first_least as u128) << 16 | u128::from(lane::<u16>(vector, first_least))
}

/// The sum of the absolute differences between `len` bytes of each operand.
fn distance(v: Operands, from_a: usize, from_b: usize, len: usize) -> u16 {
    (0..len)
        .map(|i| u16::from(lane::<u8>(v.a, from_a + i).abs_diff(lane(v.b, from_b + i))))
        .sum()
}

fn sliding_distances(v: Operands) -> u128 {
    let choice = v.field(v.half, 3);
    build(|i| distance(v, (choice & 4) + i, 4 * (choice & 3), 4))
}

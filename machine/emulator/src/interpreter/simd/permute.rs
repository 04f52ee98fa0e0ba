//! The rearrangements that only AVX has, most of which move lanes between halves.

use bytemuck::Pod;
use iced_x86::{Mnemonic as M, OpKind};
use reprise_pc::cpu::xsave;

use super::lanes::{any_lane, build, count, lane};
use super::registers::{Vector, by_half, combine, get, require_unit, set};
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Vpbroadcastb => broadcast::<u8>,
        M::Vpbroadcastw => broadcast::<u16>,
        M::Vpbroadcastd | M::Vbroadcastss => broadcast::<u32>,
        M::Vpbroadcastq | M::Vbroadcastsd => broadcast::<u64>,
        M::Vbroadcasti128 | M::Vbroadcastf128 => broadcast::<u128>,

        M::Vinserti128 | M::Vinsertf128 => insert_half,
        M::Vextracti128 | M::Vextractf128 => extract_half,
        M::Vperm2i128 | M::Vperm2f128 => choose_halves,
        M::Vpermd | M::Vpermps => permute_doublewords,
        M::Vpermq | M::Vpermpd => permute_quadwords,
        M::Vpermilps => |s| permute_within_halves::<u32>(s, |index| index & 3),
        M::Vpermilpd => |s| permute_within_halves::<u64>(s, |index| index >> 1 & 1),

        M::Vzeroupper | M::Vzeroall => zero_registers,
        _ => return None,
    })
}

/// Reads the `N` operands that follow the destination.
fn sources<const N: usize>(step: &mut Step) -> Outcome<[Vector; N]> {
    require_unit(step)?;
    let mut sources = [[0; 2]; N];
    for (operand, source) in (1..).zip(&mut sources) {
        *source = get(step, operand)?;
    }
    Ok(sources)
}

/// Completes the instruction with a value for each lane, numbered across both halves.
fn set_lanes<T: Pod>(step: &mut Step, value: impl Fn(usize) -> T) -> Outcome {
    let half = |half| build(|i| value(half * count::<T>() + i));
    set(step, by_half(&step.insn, half))
}

fn broadcast<T: Pod>(step: &mut Step) -> Outcome {
    let [source] = sources(step)?;
    set_lanes(step, |_| any_lane::<T>(source, 0))
}

fn insert_half(step: &mut Step) -> Outcome {
    let [mut result, [inserted, _]] = sources(step)?;
    result[usize::from(step.insn.immediate8() & 1)] = inserted;
    set(step, result)
}

fn extract_half(step: &mut Step) -> Outcome {
    let [source] = sources(step)?;
    set(step, [source[usize::from(step.insn.immediate8() & 1)], 0])
}

fn choose_halves(step: &mut Step) -> Outcome {
    const ZEROES: usize = 8;
    let sources = sources::<2>(step)?;
    let immediate = usize::from(step.insn.immediate8());
    set_lanes(step, |half| match immediate >> (4 * half) {
        choice if choice & ZEROES != 0 => 0,
        choice => sources.as_flattened()[choice & 3],
    })
}

fn permute_doublewords(step: &mut Step) -> Outcome {
    let [indexes, source] = sources(step)?;
    set_lanes::<u32>(step, |i| {
        any_lane(source, any_lane::<u32>(indexes, i) as usize)
    })
}

fn permute_quadwords(step: &mut Step) -> Outcome {
    let [source] = sources(step)?;
    let immediate = usize::from(step.insn.immediate8());
    set_lanes::<u64>(step, |i| any_lane(source, immediate >> (2 * i)))
}

/// The indexes are in the immediate, or else `choose` finds each in a lane of the last operand.
fn permute_within_halves<T: Pod>(step: &mut Step, choose: fn(usize) -> usize) -> Outcome {
    let is_fixed = step.insn.op2_kind() == OpKind::Immediate8;
    combine(step, |v| {
        build::<T>(|i| match is_fixed {
            true => lane(v.b, v.lane_field::<T>(i)),
            false => lane(v.a, choose(lane::<u8>(v.b, size_of::<T>() * i).into())),
        })
    })
}

fn zero_registers(step: &mut Step) -> Outcome {
    require_unit(step)?;
    let state = &mut step.core.state;
    let count = xsave::vector_count(state.bitness());
    state.fpu.upper[..count].fill(0);
    if step.insn.mnemonic() == M::Vzeroall {
        state.fpu.xmm[..count].fill(0);
    }
    Ok(())
}

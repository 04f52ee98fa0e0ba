//! Moves of whole vectors, of their halves and of single lanes.

use bytemuck::Pod;
use iced_x86::{Mnemonic as M, OpKind};

use super::lanes::{all_signs, build, lane, low, with_lane};
use super::registers::{Operands, combine, get, require_unit, set, transfer};
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Movaps | M::Movapd | M::Movdqa | M::Movups | M::Movupd | M::Movdqu | M::Lddqu => copy,
        M::Movntps
        | M::Movntpd
        | M::Movntdq
        | M::Movntdqa
        | M::Movntq
        | M::Movq2dq
        | M::Movdq2q => copy,
        M::Movd => |s| transfer(s, |b| low(b, 4)),
        M::Movq => |s| transfer(s, |b| low(b, 8)),
        M::Movss => scalar::<u32>,
        M::Movsd => scalar::<u64>,
        M::Movlps | M::Movlpd => |s| half(s, 0),
        M::Movhps | M::Movhpd | M::Movlhps => |s| half(s, 1),
        M::Movhlps => |s| combine(s, |v| with_lane::<u64>(v.a, 0, lane(v.b, 1))),

        M::Pmovmskb => move_signs::<u8>,
        M::Movmskps => move_signs::<u32>,
        M::Movmskpd => move_signs::<u64>,

        M::Pextrb => extract::<u8>,
        M::Pextrw => extract::<u16>,
        M::Pextrd | M::Extractps => extract::<u32>,
        M::Pextrq => extract::<u64>,
        M::Pinsrb => insert::<u8>,
        M::Pinsrw => insert::<u16>,
        M::Pinsrd => insert::<u32>,
        M::Pinsrq => insert::<u64>,
        M::Insertps => insert_and_clear,

        M::Pmovzxbw => extend::<u8, u16>,
        M::Pmovzxbd => extend::<u8, u32>,
        M::Pmovzxbq => extend::<u8, u64>,
        M::Pmovzxwd => extend::<u16, u32>,
        M::Pmovzxwq => extend::<u16, u64>,
        M::Pmovzxdq => extend::<u32, u64>,
        M::Pmovsxbw => extend::<i8, i16>,
        M::Pmovsxbd => extend::<i8, i32>,
        M::Pmovsxbq => extend::<i8, i64>,
        M::Pmovsxwd => extend::<i16, i32>,
        M::Pmovsxwq => extend::<i16, i64>,
        M::Pmovsxdq => extend::<i32, i64>,
        _ => return None,
    })
}

fn copy(step: &mut Step) -> Outcome {
    transfer(step, |b| b)
}

/// A load clears the other lanes, and a move between registers keeps them.
fn scalar<T: Pod>(step: &mut Step) -> Outcome {
    if step.insn.op_kinds().any(|kind| kind == OpKind::Memory) {
        copy(step)
    } else {
        combine(step, |v| with_lane::<T>(v.a, 0, lane(v.b, 0)))
    }
}

/// Stores or loads one half of a register.
fn half(step: &mut Step, which: usize) -> Outcome {
    if step.insn.op0_kind() == OpKind::Memory {
        transfer(step, |b| lane::<u64>(b, which).into())
    } else {
        combine(step, |v| with_lane(v.a, which, v.b as u64))
    }
}

fn move_signs<T>(step: &mut Step) -> Outcome {
    require_unit(step)?;
    let signs = all_signs::<T>(get(step, 1)?);
    set(step, [signs.into(), 0])
}

fn extract<T: Pod + Into<u128>>(step: &mut Step) -> Outcome {
    let index = usize::from(step.insn.immediate8()) % (step.size(1) / size_of::<T>());
    transfer(step, |b| lane::<T>(b, index).into())
}

fn insert<T: Pod>(step: &mut Step) -> Outcome {
    let index = |v: Operands| usize::from(v.immediate) % (v.width / size_of::<T>());
    combine(step, |v| with_lane::<T>(v.a, index(v), lane(v.b, 0)))
}

fn insert_and_clear(step: &mut Step) -> Outcome {
    let from_memory = step.insn.op_kinds().any(|kind| kind == OpKind::Memory);
    combine(step, |v| {
        let value: u32 = lane(v.b, if from_memory { 0 } else { v.field(3, 2) });
        let inserted = with_lane(v.a, v.field(2, 2), value);
        build(|i| {
            if v.field(i, 1) == 0 {
                lane(inserted, i)
            } else {
                0u32
            }
        })
    })
}

fn extend<Narrow: Pod, Wide: Pod + From<Narrow>>(step: &mut Step) -> Outcome {
    transfer(step, |b| build(|i| Wide::from(lane(b, i))))
}

//! Rearranging lanes: shuffles, blends, packs and unpacks.

use bytemuck::Pod;
use iced_x86::{Mnemonic as M, Register};

use super::lanes::{blend, build, count, lane, signs};
use super::registers::{Operands, combine, get_register};
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;
use crate::vex;

const LOW: usize = 0;
const HIGH: usize = 1;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Pshufb => |s| combine(s, look_up_bytes),
        M::Pshufw | M::Pshuflw => shuffle_words::<LOW>,
        M::Pshufhw => shuffle_words::<HIGH>,
        M::Pshufd => |s| permute::<u32>(s, |v, i| v.field(i, 2)),
        M::Movsldup => |s| permute::<u32>(s, |_, i| i & !1),
        M::Movshdup => |s| permute::<u32>(s, |_, i| i | 1),
        M::Movddup => |s| permute::<u64>(s, |_, _| 0),
        M::Shufps => shuffle_both::<u32>,
        M::Shufpd => shuffle_both::<u64>,
        M::Palignr => |s| combine(s, align),

        M::Pblendw => blend_by_immediate::<u16>,
        M::Blendps | M::Vpblendd => blend_by_immediate::<u32>,
        M::Blendpd => blend_by_immediate::<u64>,
        M::Pblendvb => blend_by_mask::<u8>,
        M::Blendvps => blend_by_mask::<u32>,
        M::Blendvpd => blend_by_mask::<u64>,

        M::Punpcklbw => interleave::<u8, LOW>,
        M::Punpcklwd => interleave::<u16, LOW>,
        M::Punpckldq | M::Unpcklps => interleave::<u32, LOW>,
        M::Punpcklqdq | M::Unpcklpd => interleave::<u64, LOW>,
        M::Punpckhbw => interleave::<u8, HIGH>,
        M::Punpckhwd => interleave::<u16, HIGH>,
        M::Punpckhdq | M::Unpckhps => interleave::<u32, HIGH>,
        M::Punpckhqdq | M::Unpckhpd => interleave::<u64, HIGH>,

        M::Packsswb => |s| pack(s, |wide: i16| wide.clamp(-0x80, 0x7f) as i8),
        M::Packuswb => |s| pack(s, |wide: i16| wide.clamp(0, 0xff) as u8),
        M::Packssdw => |s| pack(s, |wide: i32| wide.clamp(-0x8000, 0x7fff) as i16),
        M::Packusdw => |s| pack(s, |wide: i32| wide.clamp(0, 0xffff) as u16),
        _ => return None,
    })
}

/// Fills each lane from the lane of the source that `origin` names.
fn permute<T: Pod>(step: &mut Step, origin: impl Fn(Operands, usize) -> usize) -> Outcome {
    combine(step, |v| build(|i| lane::<T>(v.b, origin(v, i))))
}

fn shuffle_words<const HALF: usize>(step: &mut Step) -> Outcome {
    permute::<u16>(step, |v, i| {
        if i / 4 == HALF {
            4 * HALF + v.field(i % 4, 2)
        } else {
            i
        }
    })
}

/// Picks the low half's lanes from the destination, and the high half's from the source.
fn shuffle_both<T: Pod>(step: &mut Step) -> Outcome {
    let half = count::<T>() / 2;
    combine(step, |v| {
        build(|i| lane::<T>(if i < half { v.a } else { v.b }, v.lane_field::<T>(i)))
    })
}

fn look_up_bytes(v: Operands) -> u128 {
    build(|i| match lane::<u8>(v.b, i) {
        0x80.. => 0u8,
        index => lane(v.a, usize::from(index) & (v.width - 1)),
    })
}

fn align(v: Operands) -> u128 {
    let source_first = Operands {
        a: v.b,
        b: v.a,
        ..v
    };
    build(|i| source_first.joined::<u8>(usize::from(v.immediate) + i))
}

fn blend_by_immediate<T: Pod>(step: &mut Step) -> Outcome {
    combine(step, |v| {
        let choice = v.immediate >> (v.half * count::<T>() % 8);
        blend::<T>(v.a, v.b, choice.into())
    })
}

fn blend_by_mask<T: Pod>(step: &mut Step) -> Outcome {
    let register = match vex::is_vex(&step.insn) {
        true => step.insn.op3_register(),
        false => Register::XMM0,
    };
    let mask = get_register(&step.core.state.fpu, register);
    combine(step, |v| blend::<T>(v.a, v.b, signs::<T>(mask[v.half])))
}

fn interleave<T: Pod, const HALF: usize>(step: &mut Step) -> Outcome {
    combine(step, |v| {
        let first = HALF * v.width / size_of::<T>() / 2;
        build(|i| lane::<T>([v.a, v.b][i % 2], first + i / 2))
    })
}

fn pack<Wide: Pod, Narrow: Pod>(step: &mut Step, saturate: impl Fn(Wide) -> Narrow) -> Outcome {
    combine(step, |v| build(|i| saturate(v.joined(i))))
}

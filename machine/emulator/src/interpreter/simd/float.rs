//! Floating-point arithmetic, comparisons and conversions.

use bytemuck::Pod;
use iced_x86::{Mnemonic as M, OpKind};
use reprise_pc::cpu::bits::rflags;
use reprise_pc::profile::float::FloatRules;

use super::exceptions::{evaluate, evaluate_under, raise};
use super::host::{Arguments, Operation, host, mxcsr, verbatim};
use super::lanes::{blend, build, lane, low};
use super::registers::{Operands, Vector, by_half, combine, enter_mmx, get, require_unit, set};
use crate::interpreter::{Handler, Step};
use crate::mmu::Access;
use crate::trap::Outcome;
use crate::vex;

/// The comparisons of one format, in the order of the immediate that selects them: SSE's eight, and
/// then those that AVX adds.
macro_rules! predicates {
    ($format:literal) => {
        predicates!($format: 0 1 2 3 4 5 6 7;
            8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($format:literal: $($sse:literal)+; $($avx:literal)+) => {
        &[
            $(host!([concat!("cmp", $format, " xmm0, xmm1, ", $sse)]),)+
            $(host!([concat!("vcmp", $format, " xmm0, xmm0, xmm1, ", $avx)]),)+
        ]
    };
}

macro_rules! from_integer {
    ($mnemonic:literal) => {
        |s| {
            let narrow = host!(["movd eax, xmm1", concat!($mnemonic, " xmm0, eax")]);
            by_size(
                s,
                s.insn.op_count() - 1,
                narrow,
                host!(["movq rax, xmm1", concat!($mnemonic, " xmm0, rax")]),
            )
        }
    };
}

macro_rules! to_integer {
    ($mnemonic:literal) => {
        |s| {
            let narrow = host!([concat!($mnemonic, " eax, xmm1"), "movd xmm0, eax"]);
            by_size(
                s,
                0,
                narrow,
                host!([concat!($mnemonic, " rax, xmm1"), "movq xmm0, rax"]),
            )
        }
    };
}

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Cmpss => |s| compare(s, predicates!("ss")),
        M::Cmpsd => |s| compare(s, predicates!("sd")),
        M::Cmpps => |s| compare(s, predicates!("ps")),
        M::Cmppd => |s| compare(s, predicates!("pd")),
        M::Comiss => |s| order(s, host!(["comiss xmm0, xmm1", "lahf", "movd xmm0, eax"])),
        M::Comisd => |s| order(s, host!(["comisd xmm0, xmm1", "lahf", "movd xmm0, eax"])),
        M::Ucomiss => |s| order(s, host!(["ucomiss xmm0, xmm1", "lahf", "movd xmm0, eax"])),
        M::Ucomisd => |s| order(s, host!(["ucomisd xmm0, xmm1", "lahf", "movd xmm0, eax"])),

        M::Cvtsi2ss => from_integer!("cvtsi2ss"),
        M::Cvtsi2sd => from_integer!("cvtsi2sd"),
        M::Cvtss2si => to_integer!("cvtss2si"),
        M::Cvtsd2si => to_integer!("cvtsd2si"),
        M::Cvttss2si => to_integer!("cvttss2si"),
        M::Cvttsd2si => to_integer!("cvttsd2si"),
        M::Cvtpi2ps => |s| compute(s, host!(["cvtdq2ps xmm1, xmm1", "movsd xmm0, xmm1"])),
        M::Cvtpi2pd => |s| compute(s, host!("cvtdq2pd")),
        M::Cvtps2pi => |s| compute(s, host!("cvtps2dq")),
        M::Cvtpd2pi => |s| compute(s, host!("cvtpd2dq")),
        M::Cvttps2pi => |s| compute(s, host!("cvttps2dq")),
        M::Cvttpd2pi => |s| compute(s, host!("cvttpd2dq")),

        M::Vcvtph2ps => |s| compute(s, host!("vcvtph2ps")),

        // An immediate of 4 defers to MXCSR.
        M::Vcvtps2ph => |s| to_half_precision(s, host!(["vcvtps2ph xmm0, xmm1, 4"])),
        M::Roundss => |s| round(s, host!(["roundss xmm0, xmm1, 4"])),
        M::Roundsd => |s| round(s, host!(["roundsd xmm0, xmm1, 4"])),
        M::Roundps => |s| round(s, host!(["roundps xmm0, xmm1, 4"])),
        M::Roundpd => |s| round(s, host!(["roundpd xmm0, xmm1, 4"])),

        M::Dpps => |s| {
            let add: (M, Operation) = (M::Haddps, host!("haddps"));
            dot_product::<u32>(
                s,
                host!(["dpps xmm0, xmm1, 0xff"]),
                &[(M::Mulps, host!("mulps")), add, add],
            )
        },
        M::Dppd => |s| {
            let add: (M, Operation) = (M::Haddpd, host!("haddpd"));
            dot_product::<u64>(
                s,
                host!(["dppd xmm0, xmm1, 0xff"]),
                &[(M::Mulpd, host!("mulpd")), add],
            )
        },

        M::Rcpss => |s| estimate(s, 1, FloatRules::reciprocal),
        M::Rcpps => |s| estimate(s, 4, FloatRules::reciprocal),
        M::Rsqrtss => |s| estimate(s, 1, FloatRules::reciprocal_root),
        M::Rsqrtps => |s| estimate(s, 4, FloatRules::reciprocal_root),
        _ => {
            return verbatim!(mnemonic, compute, " xmm0, xmm1";
                Addss Addsd Addps Addpd Subss Subsd Subps Subpd
                Addsubps Addsubpd Haddps Haddpd Hsubps Hsubpd
                Mulss Mulsd Mulps Mulpd Divss Divsd Divps Divpd Sqrtss Sqrtsd Sqrtps Sqrtpd
                Minss Minsd Minps Minpd Maxss Maxsd Maxps Maxpd
                Cvtss2sd Cvtsd2ss Cvtps2pd Cvtpd2ps
                Cvtdq2ps Cvtdq2pd Cvtps2dq Cvtpd2dq Cvttps2dq Cvttpd2dq
            );
        }
    })
}

fn result(step: &mut Step, operation: Operation) -> Outcome<Vector> {
    let operands = Operands::read(step)?;
    // Lanes of a register that the memory form would not load must raise nothing.
    let size = step.insn.memory_size().size() / vex::halves(&step.insn);
    // This happens even if the conversion then traps.
    enter_mmx(step);
    let mnemonic = vex::base_mnemonic(step.insn.code());
    let arguments = operands.map(|v| [v.a, low(v.b, size), 0]);
    evaluate(step, mnemonic, operation, arguments)
}

fn compute(step: &mut Step, operation: Operation) -> Outcome {
    let result = result(step, operation)?;
    set_narrowed(step, result)
}

/// A conversion that narrows 256 bits has made half of its result from each half.
fn set_narrowed(step: &mut Step, [low, high]: Vector) -> Outcome {
    match step.insn.op0_register().is_ymm() {
        true => set(step, [low, high]),
        false => set(step, [low | high << 64, 0]),
    }
}

/// Chooses a conversion by the size of its integer operand.
fn by_size(step: &mut Step, operand: u32, narrow: Operation, wide: Operation) -> Outcome {
    compute(
        step,
        if step.size(operand) == 4 {
            narrow
        } else {
            wide
        },
    )
}

fn compare(step: &mut Step, predicates: &[Operation; 32]) -> Outcome {
    let count = if vex::is_vex(&step.insn) { 32 } else { 8 };
    compute(
        step,
        predicates[usize::from(step.insn.immediate8() % count)],
    )
}

/// Compares into the flags, which `operation` returns where LAHF puts them.
fn order(step: &mut Step, operation: Operation) -> Outcome {
    let flags = result(step, operation)?[0] as u64 >> 8;
    step.core.state.set_flags(
        rflags::ARITHMETIC,
        flags & (rflags::ZF | rflags::PF | rflags::CF),
    );
    Ok(())
}

/// The guest's MXCSR, with the rounding mode that the immediate asks for, if it asks for one.
fn immediate_rounding(step: &Step) -> u32 {
    const DEFERS: u32 = 1 << 2;
    let control = step.core.state.fpu.mxcsr;
    match u32::from(step.insn.immediate8()) {
        immediate if immediate & DEFERS != 0 => control,
        immediate => control & !mxcsr::ROUNDING | (immediate & 3) << mxcsr::ROUNDING_SHIFT,
    }
}

fn round(step: &mut Step, operation: Operation) -> Outcome {
    const QUIET: u8 = 1 << 3;
    let control = immediate_rounding(step);
    // A half that the instruction lacks is zero, and raises nothing.
    let halves = Operands::read(step)?.map(|v| operation([v.a, v.b, 0], control));
    let mut flags = halves[0].1 | halves[1].1;
    if step.insn.immediate8() & QUIET != 0 {
        flags &= !mxcsr::INEXACT;
    }
    raise(&mut step.core.state, flags)?;
    set(step, by_half(&step.insn, |half| halves[half].0))
}

fn to_half_precision(step: &mut Step, operation: Operation) -> Outcome {
    require_unit(step)?;
    if step.insn.op0_kind() == OpKind::Memory {
        step.locate(step.pointer(0), step.size(0), Access::Write)?;
    }
    let arguments = get(step, 1)?.map(|half| [0, half, 0]);
    let control = immediate_rounding(step);
    let result = evaluate_under(control, step, M::Vcvtps2ph, operation, arguments)?;
    set_narrowed(step, result)
}

/// `whole` multiplies all lanes and spreads the sum over all. It does so in `stages`, each of which
/// can trap.
fn dot_product<T: Pod>(step: &mut Step, whole: Operation, stages: &[(M, Operation)]) -> Outcome {
    let operands = Operands::read(step)?;
    let only = |vector, nibble| blend::<T>(0, vector, operands[0].field(nibble, 4) as u32);
    let mut arguments: [Arguments; 2] = operands.map(|v| [only(v.a, 1), only(v.b, 1), 0]);
    let control = step.core.state.fpu.mxcsr;
    let result = by_half(&step.insn, |half| {
        only(whole(arguments[half], control).0, 0)
    });
    for &(mnemonic, stage) in stages {
        arguments = evaluate(step, mnemonic, stage, arguments)?.map(|half| [half, half, 0]);
    }
    set(step, result)
}

fn estimate(step: &mut Step, lanes: usize, function: fn(&FloatRules, u32) -> u32) -> Outcome {
    let rules = &step.profile.float;
    combine(step, |v| {
        build(|i| {
            if i < lanes {
                function(rules, lane(v.b, i))
            } else {
                lane(v.a, i)
            }
        })
    })
}

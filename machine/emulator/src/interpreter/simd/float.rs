//! Floating-point arithmetic, comparisons and conversions.

use bytemuck::Pod;
use iced_x86::Mnemonic as M;
use reprise_pc::cpu::bits::rflags;
use reprise_pc::profile::float::FloatRules;

use super::exceptions::{evaluate, raise};
use super::host::{Operation, host, mxcsr};
use super::lanes::{blend, build, lane, low};
use super::registers::{Operands, combine, enter_mmx, set};
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

/// A table of the instructions that the host runs under the same name.
macro_rules! verbatim {
    ($mnemonic:expr; $($name:ident)+) => {
        match $mnemonic {
            $(M::$name =>
                Some(|s| compute(s, host!([concat!(stringify!($name), " xmm0, xmm1")]))),)+
            _ => None,
        }
    };
}

/// The comparisons of one format, in the order of the immediate that selects them.
macro_rules! predicates {
    ($format:literal) => {
        predicates!($format: "eq" "lt" "le" "unord" "neq" "nlt" "nle" "ord")
    };
    ($format:literal: $($predicate:literal)+) => {
        &[$(host!([concat!("cmp", $predicate, $format, " xmm0, xmm1")])),+]
    };
}

macro_rules! from_integer {
    ($mnemonic:literal) => {
        |s| {
            let narrow = host!(["movd eax, xmm1", concat!($mnemonic, " xmm0, eax")]);
            by_size(
                s,
                1,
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

        // An immediate of 4 defers to MXCSR.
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
            return verbatim!(mnemonic;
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

fn result(step: &mut Step, operation: Operation) -> Outcome<u128> {
    let Operands { a, b, .. } = Operands::read(step)?;
    // Lanes of a register that the memory form would not load must raise nothing.
    let b = low(b, step.insn.memory_size().size());
    // This happens even if the conversion then traps.
    enter_mmx(step);
    evaluate(&mut step.core.state, step.insn.mnemonic(), operation, a, b)
}

fn compute(step: &mut Step, operation: Operation) -> Outcome {
    let result = result(step, operation)?;
    set(step, result)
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

fn compare(step: &mut Step, predicates: &[Operation; 8]) -> Outcome {
    compute(step, predicates[usize::from(step.insn.immediate8() & 7)])
}

/// Compares into the flags, which `operation` returns where LAHF puts them.
fn order(step: &mut Step, operation: Operation) -> Outcome {
    let flags = result(step, operation)? as u64 >> 8;
    step.core.state.set_flags(
        rflags::ARITHMETIC,
        flags & (rflags::ZF | rflags::PF | rflags::CF),
    );
    Ok(())
}

fn round(step: &mut Step, operation: Operation) -> Outcome {
    let v = Operands::read(step)?;
    let own_mode = v.field(2, 1) == 0;
    let quiet = v.field(3, 1) != 0;
    let mut control = step.core.state.fpu.mxcsr;
    if own_mode {
        control = control & !mxcsr::ROUNDING | (v.field(0, 2) as u32) << mxcsr::ROUNDING_SHIFT;
    }
    let (result, flags) = operation(v.a, v.b, control);
    raise(
        &mut step.core.state,
        if quiet {
            flags & !mxcsr::INEXACT
        } else {
            flags
        },
    )?;
    set(step, result)
}

/// `whole` multiplies all lanes and spreads the sum over all. It does so in `stages`, each of which
/// can trap.
fn dot_product<T: Pod>(step: &mut Step, whole: Operation, stages: &[(M, Operation)]) -> Outcome {
    let v = Operands::read(step)?;
    let only = |vector, nibble| blend::<T>(0, vector, v.field(nibble, 4) as u32);
    let mut a = only(v.a, 1);
    let mut b = only(v.b, 1);
    let state = &mut step.core.state;
    let (result, _) = whole(a, b, state.fpu.mxcsr);
    for &(mnemonic, stage) in stages {
        a = evaluate(state, mnemonic, stage, a, b)?;
        b = a;
    }
    set(step, only(result, 0))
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

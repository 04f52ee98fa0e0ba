//! The instructions that are measured in 64-bit mode, each beside the function that models it.

use reprise_pc::profile::flags::{Case, Quirk};

use super::native::{Registers, native};
use super::samples::samples;
use super::{Observation, quirks};
use crate::interpreter::integer::flags::Effect;
use crate::interpreter::integer::shift::{Shift, masked_count};
use crate::interpreter::integer::{arithmetic, bits, bmi, multiply};

struct Probe {
    size: usize,
    samples: usize,
    native: fn(Registers) -> Registers,
    /// `None` if the instruction would fault.
    model: fn(Registers, usize) -> Option<Effect>,
}

/// Spells a piece of an instruction, given the size of its operands.
#[rustfmt::skip]
macro_rules! spell {
    (a 1) => { "al" };  (a 2) => { "ax" }; (a 4) => { "eax" }; (a 8) => { "rax" };
    (b 1) => { "sil" }; (b 2) => { "si" }; (b 4) => { "esi" }; (b 8) => { "rsi" };
    (c 4) => { "ecx" }; (c 8) => { "rcx" };
    (top 1) => { "byte ptr [rsp]" };  (top 2) => { "word ptr [rsp]" };
    (top 4) => { "dword ptr [rsp]" }; (top 8) => { "qword ptr [rsp]" };
    ($text:literal $size:tt) => { $text };
}

/// Each line gives the operand sizes, the number of samples for each, an instruction and its model.
macro_rules! probes {
    ($([$($size:tt)+] $samples:literal $text:tt $model:expr;)+) => {
        [$($(Probe { size: $size, samples: $samples, native: probes!($size $text), model: $model },)+)+]
    };
    ($size:tt ($($piece:tt)+)) => { native!($(spell!($piece $size)),+) };
}

pub(super) fn observe(rounds: usize, report: &mut dyn FnMut(Observation)) {
    let groups: [(bool, &[Probe]); 5] = [
        (true, BASE),
        (true, SHIFTS),
        (is_x86_feature_detected!("lzcnt"), LZCNT),
        (is_x86_feature_detected!("bmi1"), BMI1),
        (is_x86_feature_detected!("bmi2"), BMI2),
    ];
    for probe in groups
        .into_iter()
        .filter(|(present, _)| *present)
        .flat_map(|(_, probes)| probes)
    {
        for sample in samples(probe.size).take(rounds * probe.samples) {
            if let Some(predicted) = (probe.model)(sample, probe.size) {
                let Registers { a, flags, .. } = (probe.native)(sample);
                let value = a & u64::MAX >> (64 - 8 * probe.size);
                report(Observation {
                    predicted,
                    old_flags: sample.flags,
                    flags,
                    value,
                });
            }
        }
    }
}

const BASE: &[Probe] = &probes! {
    [1 8] 6 ("and " a "," b) |r, size| Some(arithmetic::logic(r.a & r.b, size));
    [2 4] 6 ("or " a "," b) |r, size| Some(arithmetic::logic(r.a | r.b, size));
    [1 4] 6 ("xor " a "," b) |r, size| Some(arithmetic::logic(r.a ^ r.b, size));
    [2 8] 6 ("test " a "," b) |r, size| giving(r.a, arithmetic::logic(r.a & r.b, size));
    [1 2 4 8] 12 ("mul " b) |r, size| Some(multiply::mul(r.a, r.b, size).0);
    [1 2 4 8] 12 ("imul " b) |r, size| Some(multiply::imul(r.a, r.b, size).0);
    [2 4 8] 8 ("imul " a "," b) |r, size| Some(multiply::imul(r.a, r.b, size).0);
    [2 4 8] 8 ("imul " a "," b ",7") |r, size| Some(multiply::imul(7, r.b, size).0);
    [1] 16 ("div " b) |r, size| Some(multiply::div(0, r.a, r.b, size)?.0);
    [1] 16 ("idiv " b) |r, size| Some(multiply::idiv(0, r.a, r.b, size)?.0);
    [2 4 8] 16 ("div " b) |r, size| Some(multiply::div(r.d, r.a, r.b, size)?.0);
    [2 4 8] 16 ("idiv " b) |r, size| Some(multiply::idiv(r.d, r.a, r.b, size)?.0);
    [2 4 8] 8 ("bt " a "," b) |r, size| bit_test(r, size, |word, _| word);
    [2 8] 8 ("bts " a "," b) |r, size| bit_test(r, size, |word, bit| word | bit);
    [4] 8 ("btr " a "," b) |r, size| bit_test(r, size, |word, bit| word & !bit);
    [8] 8 ("btc " a "," b) |r, size| bit_test(r, size, |word, bit| word ^ bit);
    [2 4 8] 24 ("bsf " a "," b) |r, size| scan(r, bits::bsf(r.b, size));
    [2 4 8] 24 ("bsr " a "," b) |r, size| scan(r, bits::bsr(r.b, size));
};

const SHIFTS: &[Probe] = &probes! {
    [1 2 4 8] 26 ("shl " a ",cl") |r, size| Some(shift(r, size, r.c).shl());
    [1 2 4 8] 26 ("shr " a ",cl") |r, size| Some(shift(r, size, r.c).shr());
    [1 2 4 8] 13 ("sar " a ",cl") |r, size| Some(shift(r, size, r.c).sar());
    [1 8] 6 ("shl " a ",1") |r, size| Some(shift(r, size, 1).shl());
    [2 4] 6 ("shl " a ",3") |r, size| Some(shift(r, size, 3).shl());
    [1 8] 6 ("shr " a ",3") |r, size| Some(shift(r, size, 3).shr());
    [1 2 4 8] 13 ("rol " a ",cl") |r, size| Some(shift(r, size, r.c).rol(Case::Rotate));
    [1 2 4 8] 13 ("ror " a ",cl") |r, size| Some(shift(r, size, r.c).ror(Case::Rotate));
    [1 2 4 8] 6 ("rol " a ",8") |r, size| Some(shift(r, size, 8).rol(Case::RotateRegister));
    [1 2 4 8] 6 ("ror " a ",9") |r, size| Some(shift(r, size, 9).ror(Case::RotateRegister));
    [1 2 4 8] 6 ("push rax; rol " top ",8; pop rax") |r, size| Some(shift(r, size, 8).rol(Case::RotateMemory));
    [1 2 4 8] 6 ("push rax; ror " top ",9; pop rax") |r, size| Some(shift(r, size, 9).ror(Case::RotateMemory));
    [1 2 4 8] 26 ("rcl " a ",cl") |r, size| Some(shift(r, size, r.c).rcl());
    [1 2 4 8] 26 ("rcr " a ",cl") |r, size| Some(shift(r, size, r.c).rcr());
    [1 4] 6 ("rcl " a ",3") |r, size| Some(shift(r, size, 3).rcl());
    [2 8] 6 ("rcr " a ",3") |r, size| Some(shift(r, size, 3).rcr());
    [4 8] 13 ("shld " a "," b ",cl") |r, size| Some(shift(r, size, r.c).shld(r.b, 0));
    [4 8] 13 ("shrd " a "," b ",cl") |r, size| Some(shift(r, size, r.c).shrd(r.b, 0));
    [2] 104 ("shld " a "," b ",cl") |r, size| Some(shift(r, size, r.c).shld(r.b, refill(r)));
    [2] 104 ("shrd " a "," b ",cl") |r, size| Some(shift(r, size, r.c).shrd(r.b, refill(r)));
    [2 8] 6 ("shld " a "," b ",3") |r, size| Some(shift(r, size, 3).shld(r.b, 0));
    [2 4] 6 ("shrd " a "," b ",3") |r, size| Some(shift(r, size, 3).shrd(r.b, 0));
};

const LZCNT: &[Probe] = &probes! {
    [2 4 8] 12 ("lzcnt " a "," b) |r, size| Some(bits::lzcnt(r.b, size));
};

const BMI1: &[Probe] = &probes! {
    [2 4 8] 12 ("tzcnt " a "," b) |r, size| Some(bits::tzcnt(r.b, size));
    [4 8] 12 ("andn " a "," a "," b) |r, size| Some(bmi::andn(r.a, r.b, size));
    [4 8] 12 ("mov ch,cl; mov cl,3; bextr " a "," b "," c) |r, size| Some(bmi::bextr(r.b, r.c << 8 | 3, size));
    [4 8] 8 ("blsi " a "," b) |r, size| Some(bmi::blsi(r.b, size));
    [4 8] 8 ("blsmsk " a "," b) |r, size| Some(bmi::blsmsk(r.b, size));
    [4 8] 8 ("blsr " a "," b) |r, size| Some(bmi::blsr(r.b, size));
};

const BMI2: &[Probe] = &probes! {
    [4 8] 39 ("bzhi " a "," b "," c) |r, size| Some(bmi::bzhi(r.b, r.c, size));
};

fn giving(value: u64, effect: Effect) -> Option<Effect> {
    Some(Effect { value, ..effect })
}

fn bit_test(r: Registers, size: usize, change: fn(u64, u64) -> u64) -> Option<Effect> {
    let effect = bits::bt(r.a, r.b, size, r.flags);
    giving(change(r.a, effect.value), effect)
}

fn scan(r: Registers, effect: Effect) -> Option<Effect> {
    giving(if r.b == 0 { r.a } else { effect.value }, effect)
}

fn shift(r: Registers, size: usize, count: u64) -> Shift {
    Shift {
        value: r.a,
        size,
        count: masked_count(count, size),
        flags: r.flags,
    }
}

fn refill(r: Registers) -> u64 {
    if quirks::holds(Quirk::DoubleRepeatsSource) {
        r.b
    } else {
        r.a
    }
}

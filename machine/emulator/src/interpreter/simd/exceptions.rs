//! SSE's floating-point exceptions, worked out from runs on the host in which all are masked.
//!
//! An instruction checks its operands in all lanes, then computes, then checks its results. If
//! either check finds an unmasked exception, it sets the flags found so far, writes nothing and
//! traps.

use iced_x86::Mnemonic as M;
use reprise_pc::cpu::CpuState;
use reprise_pc::cpu::bits::cr4;

use super::host::Operation;
use super::host::mxcsr::{self, DENORMAL, DIVIDE_BY_ZERO, INEXACT, INVALID, OVERFLOW, UNDERFLOW};
use crate::trap::{Outcome, Trap};

const OF_OPERANDS: u32 = INVALID | DENORMAL | DIVIDE_BY_ZERO;
const OF_RANGE: u32 = OVERFLOW | UNDERFLOW;

/// Runs `operation`, which does what `mnemonic` does, under the guest's MXCSR.
pub(super) fn evaluate(
    state: &mut CpuState,
    mnemonic: M,
    operation: Operation,
    a: u128,
    b: u128,
) -> Outcome<u128> {
    let mut control = state.fpu.mxcsr;
    let unmasked = mxcsr::unmasked(control);
    // Unmasked, underflow is any tiny result, even an exact one. Flushing reports the same results.
    if unmasked & UNDERFLOW != 0 {
        control |= mxcsr::FLUSH_TO_ZERO;
    }
    let (result, mut flags) = operation(a, b, control);
    // A result that traps is not replaced by an infinity or a zero, so it may well be exact.
    let only_traps = flags & OF_RANGE != 0 && flags & OF_RANGE & !unmasked == 0;
    if only_traps && is_exact(mnemonic, a, b, control) {
        flags &= !INEXACT;
    }
    raise(state, flags).map(|()| result)
}

/// Records `flags` in MXCSR, and traps if one is unmasked.
pub(super) fn raise(state: &mut CpuState, flags: u32) -> Outcome {
    let trapping = flags & mxcsr::unmasked(state.fpu.mxcsr);
    state.fpu.mxcsr |= if trapping & OF_OPERANDS != 0 {
        flags & OF_OPERANDS
    } else {
        flags
    };
    match trapping {
        0 => Ok(()),
        _ if state.cr4 & cr4::OSXMMEXCPT == 0 => Err(Trap::InvalidOpcode),
        _ => Err(Trap::Simd),
    }
}

/// Whether no lane's result would need rounding if exponents had no bounds.
#[cold]
fn is_exact(mnemonic: M, a: u128, b: u128, control: u32) -> bool {
    let (format, lanes) = match mnemonic {
        M::Addss | M::Subss | M::Mulss | M::Divss => (SINGLE, 1),
        M::Addps | M::Subps | M::Mulps | M::Divps | M::Addsubps | M::Haddps | M::Hsubps => {
            (SINGLE, 4)
        }
        M::Addsd | M::Subsd | M::Mulsd | M::Divsd | M::Cvtsd2ss => (DOUBLE, 1),
        _ => (DOUBLE, 2),
    };
    let number = |vector: u128, i| format.decode(vector >> (i * format.bits), control);
    let exact = |i: u32| {
        let (x, y) = match mnemonic {
            M::Cvtsd2ss | M::Cvtpd2ps => return Some(SINGLE.holds(number(b, i)?.odd)),
            M::Haddps | M::Haddpd | M::Hsubps | M::Hsubpd => {
                let vector = if 2 * i < lanes { a } else { b };
                let first = 2 * i % lanes;
                (number(vector, first)?, number(vector, first + 1)?)
            }
            _ => (number(a, i)?, number(b, i)?),
        };
        let sign = match mnemonic {
            M::Mulss | M::Mulps | M::Mulsd | M::Mulpd => return Some(format.holds(x.odd * y.odd)),
            M::Divss | M::Divps | M::Divsd | M::Divpd => return Some(x.odd % y.odd == 0),
            M::Subss | M::Subps | M::Subsd | M::Subpd | M::Hsubps | M::Hsubpd => -1,
            M::Addsubps | M::Addsubpd if i.is_multiple_of(2) => -1,
            _ => 1,
        };
        // Terms that lie further apart than this are as inexact together.
        let aligned =
            |term: Number| term.odd << (term.exponent - x.exponent.min(y.exponent)).min(64);
        Some(format.holds(aligned(x) + sign * aligned(y)))
    };
    (0..lanes).all(|i| exact(i).unwrap_or(true))
}

/// The value `odd` x 2^`exponent`, up to a scale that is the same throughout a format.
#[derive(Clone, Copy)]
struct Number {
    odd: i128,
    exponent: u32,
}

#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    precision: u32,
}

const SINGLE: Format = Format {
    bits: 32,
    precision: 24,
};
const DOUBLE: Format = Format {
    bits: 64,
    precision: 53,
};

impl Format {
    /// Reads the lowest lane. Zeros, infinities and NaNs, which never cause rounding, are `None`.
    fn decode(self, vector: u128, control: u32) -> Option<Number> {
        let one = 1 << (self.precision - 1);
        let special = (1 << (self.bits - self.precision)) - 1;
        let fraction = (vector % one) as i128;
        let biased = (vector / one) as u32 & special;
        let significand = match biased {
            0 if fraction == 0 || control & mxcsr::DENORMALS_ARE_ZERO != 0 => return None,
            0 => fraction,
            _ if biased == special => return None,
            _ => fraction + one as i128,
        };
        let sign = if vector >> (self.bits - 1) & 1 == 0 {
            1
        } else {
            -1
        };
        let zeros = significand.trailing_zeros();
        Some(Number {
            odd: sign * (significand >> zeros),
            exponent: biased.max(1) + zeros,
        })
    }

    fn holds(self, integer: i128) -> bool {
        integer == 0 || integer.unsigned_abs().ilog2() - integer.trailing_zeros() < self.precision
    }
}

//! SSE's floating-point exceptions, worked out from runs on the host in which all are masked.
//!
//! An instruction checks its operands in all lanes, then computes, then checks its results. If
//! either check finds an unmasked exception, it sets the flags found so far, writes nothing and
//! traps.

use iced_x86::Mnemonic as M;
use reprise_pc::cpu::CpuState;
use reprise_pc::cpu::bits::cr4;

use super::exact::is_exact;
use super::host::mxcsr::{self, DENORMAL, DIVIDE_BY_ZERO, INEXACT, INVALID, OVERFLOW, UNDERFLOW};
use super::host::{Arguments, Operation};
use super::lanes::lane;
use super::registers::Vector;
use crate::interpreter::Step;
use crate::trap::{Outcome, Trap};
use crate::vex;

const OF_OPERANDS: u32 = INVALID | DENORMAL | DIVIDE_BY_ZERO;
const OF_RANGE: u32 = OVERFLOW | UNDERFLOW;

/// Runs `operation`, which does what `mnemonic` does, on each half and under the guest's MXCSR.
pub(super) fn evaluate(
    step: &mut Step,
    mnemonic: M,
    operation: Operation,
    arguments: [Arguments; 2],
) -> Outcome<Vector> {
    let control = step.core.state.fpu.mxcsr;
    evaluate_under(control, step, mnemonic, operation, arguments)
}

/// The same, with the rounding mode of `control`.
pub(super) fn evaluate_under(
    mut control: u32,
    step: &mut Step,
    mnemonic: M,
    operation: Operation,
    arguments: [Arguments; 2],
) -> Outcome<Vector> {
    let unmasked = mxcsr::unmasked(control);
    // Unmasked, underflow is any tiny result, even an exact one. Flushing reports the same results.
    if unmasked & UNDERFLOW != 0 {
        control |= mxcsr::FLUSH_TO_ZERO;
    }
    let mut result = [0; 2];
    let mut all_flags = 0;
    for half in 0..vex::halves(&step.insn) {
        let (value, mut flags) = operation(arguments[half], control);
        if mnemonic == M::Vcvtps2ph && unmasked & UNDERFLOW != 0 && has_tiny_half(value) {
            flags |= UNDERFLOW;
        }
        // A result that traps is not replaced by an infinity or a zero, so it may well be exact.
        let only_traps = flags & OF_RANGE != 0 && flags & OF_RANGE & !unmasked == 0;
        if only_traps && is_exact(mnemonic, arguments[half], control) {
            flags &= !INEXACT;
        }
        result[half] = value;
        all_flags |= flags;
    }
    raise(&mut step.core.state, all_flags).map(|()| result)
}

/// Half-precision results are never flushed, so the host does not report one that is tiny and exact.
fn has_tiny_half(halves: u128) -> bool {
    const LEAST_NORMAL: u16 = 0x400;
    (0..4).any(|i| (1..LEAST_NORMAL).contains(&(lane::<u16>(halves, i) & 0x7fff)))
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

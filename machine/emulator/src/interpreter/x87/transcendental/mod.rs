//! FSIN and its kin in integer arithmetic, so that every host gets the same results.
//!
//! Traces depend on each bit of these results, so they must never change. They are within one unit
//! in the last place of silicon's. The host still handles the operands whose results the
//! architecture fixes, such as NaNs and empty registers.

mod functions;
mod number;
#[cfg(test)]
mod tests;

use iced_x86::Mnemonic as M;
use number::{Number, Operand};
use reprise_pc::cpu::Fpu;

use super::status::{self, C0, C1, C2, C3, DENORMAL};
use super::{opcode, pointers, require_ready};
use crate::interpreter::Step;
use crate::mmu::Access;
use crate::trap::Outcome;

pub(crate) fn is_transcendental(mnemonic: M) -> bool {
    is_trigonometric(mnemonic) || is_binary(mnemonic) || mnemonic == M::F2xm1
}

fn is_trigonometric(mnemonic: M) -> bool {
    matches!(mnemonic, M::Fsin | M::Fcos | M::Fsincos | M::Fptan)
}

/// These take ST(1) too, and pop the stack.
fn is_binary(mnemonic: M) -> bool {
    matches!(mnemonic, M::Fpatan | M::Fyl2x | M::Fyl2xp1)
}

pub(super) fn compute(step: &mut Step) -> Outcome {
    require_ready(&step.core.state)?;
    let mnemonic = step.insn.mnemonic();
    let state = &mut step.core.state;
    let Some(results) = evaluate(mnemonic, &state.fpu) else {
        return compute_on_host(step);
    };
    apply(mnemonic, &mut state.fpu, results);
    pointers::note(state, &step.profile.float, opcode(&step.bytes), None);
    Ok(())
}

/// Keeps the condition codes that the instruction leaves undefined.
fn compute_on_host(step: &mut Step) -> Outcome {
    let undefined = match is_trigonometric(step.insn.mnemonic()) {
        true => C0 | C3,
        false => C0 | C2 | C3,
    };
    let kept = step.core.state.fpu.status & undefined;
    super::compute(step, Access::Read)?;
    let status = &mut step.core.state.fpu.status;
    *status = *status & !undefined | kept;
    Ok(())
}

/// Returns the result and any second one to push, or `None` if the operands are the host's.
fn evaluate(mnemonic: M, fpu: &Fpu) -> Option<(Number, Option<Number>)> {
    let operand = |index| match status::is_full(fpu, index) {
        true => Operand::decode(fpu.st[index]),
        false => None,
    };
    let finite = |index| operand(index)?.finite();
    let has_room = !status::is_full(fpu, 7);
    let sine_and_cosine = || functions::sine_and_cosine(finite(0)?);
    Some(match mnemonic {
        M::Fsin => (sine_and_cosine()?[0], None),
        M::Fcos => (sine_and_cosine()?[1], None),
        M::Fsincos | M::Fptan => {
            let [sine, cosine] = sine_and_cosine().filter(|_| has_room)?;
            match mnemonic {
                M::Fsincos => (sine, Some(cosine)),
                _ => (sine / cosine, Some(Number::ONE)),
            }
        }
        M::Fpatan => (functions::angle(operand(1)?, operand(0)?)?, None),
        M::F2xm1 => (functions::power_of_two_minus_one(finite(0)?), None),
        M::Fyl2x => (finite(1)? * functions::log2(finite(0)?)?, None),
        _ => (finite(1)? * functions::log2_of_one_plus(finite(0)?), None),
    })
}

fn apply(mnemonic: M, fpu: &mut Fpu, (result, pushed): (Number, Option<Number>)) {
    let operands = &fpu.st[..1 + usize::from(is_binary(mnemonic))];
    let has_denormal = operands.iter().any(|&it| number::is_denormal(it));
    fpu.status &= !(C1 | C2);
    fpu.status |= if has_denormal { DENORMAL } else { 0 };
    // An unmasked denormal operand withholds the result.
    if status::pending(fpu) == 0 {
        if is_binary(mnemonic) {
            status::pop(fpu);
        }
        let (value, flags) = result.round(fpu.control);
        fpu.st[0] = value;
        fpu.status |= flags;
        if let Some(pushed) = pushed {
            status::push(fpu, pushed.round(fpu.control).0);
        }
    }
    status::load(fpu, fpu.control, fpu.status);
}

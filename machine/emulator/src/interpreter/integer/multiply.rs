//! Multiplication and division.

use iced_x86::{Code, Mnemonic};
use reprise_pc::cpu::bits::gpr::{RAX, RDX};
use reprise_pc::cpu::bits::rflags::{CF, OF};
use reprise_pc::profile::flags::Case;

use super::flags::{Effect, describe, flag_if};
use crate::interpreter::operands::sign_extend;
use crate::interpreter::{Handler, Step, mask};
use crate::trap::{Outcome, Trap};

/// The effect on the accumulator, and the upper half of a product or the remainder.
pub(crate) type Wide = (Effect, u64);

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Code::{Imul_rm8, Imul_rm16, Imul_rm32, Imul_rm64};
    Some(match code.mnemonic() {
        Mnemonic::Mul => |step| widening(step, mul),
        _ if matches!(code, Imul_rm8 | Imul_rm16 | Imul_rm32 | Imul_rm64) => {
            |step| widening(step, imul)
        }
        Mnemonic::Imul => truncating,
        Mnemonic::Mulx => mulx,
        Mnemonic::Div => |step| divide(step, div),
        Mnemonic::Idiv => |step| divide(step, idiv),
        _ => return None,
    })
}

pub(crate) fn mul(a: u64, b: u64, size: usize) -> Wide {
    let product = u128::from(a) * u128::from(b);
    split(Case::Mul, product, product > mask(size).into(), size)
}

pub(crate) fn imul(a: u64, b: u64, size: usize) -> Wide {
    let product = i128::from(sign_extend(a, size)) * i128::from(sign_extend(b, size));
    split(
        Case::Imul,
        product as u128,
        product != sign_extend(product as u64, size).into(),
        size,
    )
}

fn split(case: Case, product: u128, overflow: bool, size: usize) -> Wide {
    let low = product as u64 & mask(size);
    let high = (product >> (8 * size)) as u64 & mask(size);
    (
        Effect::new(case, low, describe(low, size) | flag_if(CF | OF, overflow)),
        high,
    )
}

/// `None` if there is no quotient that fits.
pub(crate) fn div(high: u64, low: u64, divisor: u64, size: usize) -> Option<Wide> {
    let dividend = u128::from(high) << (8 * size) | u128::from(low);
    let quotient = (high < divisor).then(|| (dividend / u128::from(divisor)) as u64)?;
    let remainder = (dividend as u64).wrapping_sub(quotient.wrapping_mul(divisor));
    Some((
        Effect::new(Case::Div, quotient, describe(quotient, size)),
        remainder,
    ))
}

pub(crate) fn idiv(high: u64, low: u64, divisor: u64, size: usize) -> Option<Wide> {
    let dividend = i128::from(sign_extend(high, size)) << (8 * size) | i128::from(low);
    let divisor = sign_extend(divisor, size);
    let exact = dividend.checked_div(divisor.into())?;
    let quotient = exact as u64 & mask(size);
    let remainder = (dividend - exact * i128::from(divisor)) as u64 & mask(size);
    let effect = Effect::new(Case::Idiv, quotient, describe(quotient, size));
    (exact == sign_extend(quotient, size).into()).then_some((effect, remainder))
}

fn widening(step: &mut Step, operation: impl Fn(u64, u64, usize) -> Wide) -> Outcome {
    let size = step.size(0);
    let product = operation(step.gpr(RAX, size), step.get(0)?, size);
    accumulate(step, product, size);
    Ok(())
}

/// IMUL with two or three operands, of which the last two are the factors.
fn truncating(step: &mut Step) -> Outcome {
    let last = step.insn.op_count() - 1;
    let (effect, _) = imul(step.get(last - 1)?, step.get(last)?, step.size(0));
    step.take_effect(effect)
}

fn mulx(step: &mut Step) -> Outcome {
    let size = step.size(0);
    let (low, high) = mul(step.gpr(RDX, size), step.get(2)?, size);
    step.set(1, low.value)?;
    step.set(0, high)
}

fn divide(step: &mut Step, operation: impl Fn(u64, u64, u64, usize) -> Option<Wide>) -> Outcome {
    let size = step.size(0);
    let high = if size == 1 {
        step.gpr(RAX, 2) >> 8
    } else {
        step.gpr(RDX, size)
    };
    let result = operation(high, step.gpr(RAX, size), step.get(0)?, size).ok_or(Trap::Divide)?;
    accumulate(step, result, size);
    Ok(())
}

/// Puts a result in AH:AL or in rDX:rAX.
fn accumulate(step: &mut Step, (low, high): Wide, size: usize) {
    if size == 1 {
        step.set_gpr(RAX, 2, high << 8 | low.value);
    } else {
        step.set_gpr(RAX, size, low.value);
        step.set_gpr(RDX, size, high);
    }
    step.take_flags(low);
}

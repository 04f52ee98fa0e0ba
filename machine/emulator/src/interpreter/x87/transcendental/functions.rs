//! The functions themselves, by Taylor series after a reduction of the argument. Each is right to
//! about 80 bits.

use std::sync::LazyLock;

use super::number::{Number, Operand};

const ONE: Number = Number::ONE;
const PI: Number = Number::new(0xc90f_daa2_2168_c234_c4c6_628b_80dc_1cd1, -126);
const LN_2: Number = Number::new(0xb172_17f7_d1cf_79ab_c9e3_b398_03f2_f6af, -128);
const LOG2_E: Number = Number::new(0xb8aa_3b29_5c17_f0bb_be87_fed0_691d_3e89, -127);
/// Roughly.
const ROOT_2: Number = Number::new(181, -7);

/// 1/`n`, for `n` from 1 to 64.
fn reciprocal(n: usize) -> Number {
    static TABLE: LazyLock<[Number; 64]> =
        LazyLock::new(|| std::array::from_fn(|i| ONE / Number::new(i as u128 + 1, 0)));
    TABLE[n - 1]
}

/// 1 + z/3 + z^2/5 and so on, to this many terms.
fn odd_series(z: Number, terms: usize) -> Number {
    let add_term = |sum, i| reciprocal(2 * i + 1) + z * sum;
    ONE + z * (1..terms).rev().fold(Number::new(0, 0), add_term)
}

/// `None` if the argument is out of the instructions' range.
pub(super) fn sine_and_cosine(x: Number) -> Option<[Number; 2]> {
    // Silicon reduces by a pi of 66 bits, and so must we to agree with it on large arguments.
    const UNIT: i32 = -65;
    const HALF_PI: u128 = PI.significand >> 62;
    let (quadrant, reduced) = match x.log2() {
        63.. => return None,
        ..-1 => (0, x.with_sign(false)),
        _ => {
            let whole = x.significand >> (UNIT - x.exponent);
            let quadrant = (whole + HALF_PI / 2) / HALF_PI;
            let rest = whole.wrapping_sub(quadrant.wrapping_mul(HALF_PI)) as i128;
            let reduced = Number::new(rest.unsigned_abs(), UNIT).with_sign(rest < 0);
            (quadrant % 4, reduced)
        }
    };
    let square = reduced * reduced;
    let series = |first: usize| {
        let add_term = |sum, n| ONE - square * reciprocal(n) * reciprocal(n + 1) * sum;
        (first..26).step_by(2).rev().fold(ONE, add_term)
    };
    let [sine, cosine] = match (quadrant, reduced * series(2), series(1)) {
        (0, sine, cosine) => [sine, cosine],
        (1, sine, cosine) => [cosine, -sine],
        (2, sine, cosine) => [-sine, -cosine],
        (_, sine, cosine) => [-cosine, sine],
    };
    Some([if x.is_negative { -sine } else { sine }, cosine])
}

/// The angle of the point (`x`, `y`), or `None` if that is exactly zero.
pub(super) fn angle(y: Operand, x: Operand) -> Option<Number> {
    /// Far beyond the range of a register.
    const FAR: i32 = 1 << 17;
    let stand_in = |operand, zero: i32| match operand {
        Operand::Zero { is_negative } => ONE.scaled(zero).with_sign(is_negative),
        Operand::Finite(number) => number,
        Operand::Infinite { is_negative } => ONE.scaled(FAR).with_sign(is_negative),
    };
    // With both zero, the angle is that of the x axis.
    let [y, x] = [stand_in(y, -2 * FAR), stand_in(x, -FAR)];
    if !x.is_negative && y.log2() - x.log2() < -FAR / 2 {
        return None;
    }
    let [height, width] = [y, x].map(|it| it.with_sign(false));
    let acute = match height.exceeds(width) {
        true => PI.scaled(-1) - arctangent(width / height),
        false => arctangent(height / width),
    };
    let size = if x.is_negative { PI - acute } else { acute };
    Some(size.with_sign(y.is_negative))
}

/// For an argument between 0 and 1.
fn arctangent(t: Number) -> Number {
    let series = |t: Number| t * odd_series(-(t * t), 32);
    match t.exceeds(ROOT_2 - ONE) {
        true => PI.scaled(-2) + series((t - ONE) / (t + ONE)),
        false => series(t),
    }
}

pub(super) fn power_of_two_minus_one(x: Number) -> Number {
    match (x.exceeds(ONE), ONE.exceeds(x)) {
        // The result is undefined, and silicon leaves the argument.
        (true, _) => x,
        (false, false) if x.is_negative => x.scaled(-1),
        (false, false) => x,
        (false, true) => {
            let z = x * LN_2;
            let add_term = |sum, n| ONE + z * reciprocal(n) * sum;
            z * (2..24).rev().fold(ONE, add_term)
        }
    }
}

/// `None` unless the logarithm exists and is not zero.
pub(super) fn log2(x: Number) -> Option<Number> {
    let power = x.log2() + i32::from(x.scaled(-x.log2()).exceeds(ROOT_2));
    let whole = Number::new(power.unsigned_abs().into(), 0).with_sign(power < 0);
    let rest = x.with_sign(false).scaled(-power) - ONE;
    let result = whole + log2_near_one(rest);
    (!x.is_negative && result.significand != 0).then_some(result)
}

pub(super) fn log2_of_one_plus(x: Number) -> Number {
    match x.log2() {
        ..-2 => log2_near_one(x),
        // Where there is no logarithm, the result is undefined.
        _ => log2(ONE + x)
            .filter(|_| ONE.exceeds(x) || !x.is_negative)
            .unwrap_or(x),
    }
}

/// The logarithm of 1 + `x`, for an `x` between -0.3 and 0.42.
fn log2_near_one(x: Number) -> Number {
    let s = x / (ONE.scaled(1) + x);
    (s * odd_series(s * s, 17) * LOG2_E).scaled(1)
}

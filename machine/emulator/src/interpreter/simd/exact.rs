//! Whether a result that overflows or underflows would be exact if exponents had no bounds. It
//! matters only when such an exception is unmasked.

use iced_x86::Mnemonic as M;

use super::host::{Arguments, mxcsr};

/// Whether no lane's result would need rounding.
#[cold]
pub(super) fn is_exact(mnemonic: M, arguments: Arguments, control: u32) -> bool {
    let name = format!("{mnemonic:?}");
    let (format, lanes) = match (mnemonic, &name[name.len() - 2..]) {
        (M::Cvtsd2ss, _) | (_, "sd") => (DOUBLE, 1),
        (M::Cvtpd2ps, _) | (_, "pd") => (DOUBLE, 2),
        (_, "ss") => (SINGLE, 1),
        _ => (SINGLE, 4),
    };
    let [a, b, _] = arguments;
    let number = |vector: u128, i| format.decode(vector >> (i * format.bits), control);
    let exact = |i: u32| {
        let (x, y) = match mnemonic {
            M::Cvtsd2ss | M::Cvtpd2ps => return Some(SINGLE.holds(number(b, i)?)),
            M::Vcvtps2ph => return Some(HALF.holds(number(b, i)?)),
            _ if name.starts_with("Vf") => fused_terms(&name, arguments.map(|it| number(it, i)))?,
            M::Haddps | M::Haddpd | M::Hsubps | M::Hsubpd => {
                let vector = if 2 * i < lanes { a } else { b };
                let first = 2 * i % lanes;
                (number(vector, first)?, number(vector, first + 1)?)
            }
            _ => (number(a, i)?, number(b, i)?),
        };
        Some(match mnemonic {
            M::Mulss | M::Mulps | M::Mulsd | M::Mulpd => format.holds(x.times(y)),
            M::Divss | M::Divps | M::Divsd | M::Divpd => y.odd == 0 || x.odd % y.odd == 0,
            _ if subtracts(&name, i) => format.holds_sum(x, y.negated()),
            _ => format.holds_sum(x, y),
        })
    };
    (0..lanes).all(|i| exact(i).unwrap_or(true))
}

/// The product and the addend. The digits in the name give the order of the operands.
fn fused_terms(name: &str, [a, b, c]: [Option<Number>; 3]) -> Option<(Number, Number)> {
    let [x, y, addend] = match name {
        _ if name.contains("132") => [a?, c?, b?],
        _ if name.contains("213") => [b?, a?, c?],
        _ => [b?, c?, a?],
    };
    match name.starts_with("Vfn") {
        true => Some((x.times(y).negated(), addend)),
        false => Some((x.times(y), addend)),
    }
}

fn subtracts(name: &str, lane: u32) -> bool {
    let name = name.to_ascii_lowercase();
    if name.contains("addsub") {
        lane.is_multiple_of(2)
    } else if name.contains("subadd") {
        !lane.is_multiple_of(2)
    } else {
        name.contains("sub")
    }
}

/// The value `odd` x 2^`exponent`, where `odd` may also be zero.
#[derive(Clone, Copy)]
struct Number {
    odd: i128,
    exponent: i32,
}

impl Number {
    fn times(self, other: Self) -> Self {
        Self {
            odd: self.odd * other.odd,
            exponent: self.exponent + other.exponent,
        }
    }

    fn negated(self) -> Self {
        Self {
            odd: -self.odd,
            ..self
        }
    }
}

#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    precision: u32,
}

const HALF: Format = Format {
    bits: 16,
    precision: 11,
};
const SINGLE: Format = Format {
    bits: 32,
    precision: 24,
};
const DOUBLE: Format = Format {
    bits: 64,
    precision: 53,
};

impl Format {
    /// Reads the lowest lane. Infinities and NaNs, which never cause rounding, are `None`.
    fn decode(self, vector: u128, control: u32) -> Option<Number> {
        let one = 1 << (self.precision - 1);
        let special = (1 << (self.bits - self.precision)) - 1;
        let fraction = (vector % one) as i128;
        let biased = (vector / one) as i32 & special;
        let significand = match biased {
            0 if control & mxcsr::DENORMALS_ARE_ZERO != 0 => 0,
            0 => fraction,
            _ if biased == special => return None,
            _ => fraction + one as i128,
        };
        let zeros = significand.trailing_zeros();
        let number = Number {
            odd: significand.unbounded_shr(zeros),
            exponent: biased.max(1) - special / 2 - (self.precision - 1) as i32 + zeros as i32,
        };
        let is_negative = vector >> (self.bits - 1) & 1 != 0;
        Some(if is_negative {
            number.negated()
        } else {
            number
        })
    }

    fn holds(self, Number { odd, .. }: Number) -> bool {
        odd == 0 || odd.unsigned_abs().ilog2() - odd.trailing_zeros() < self.precision
    }

    fn holds_sum(self, x: Number, y: Number) -> bool {
        /// A term with more bits than this is beyond the reach of any other.
        const WIDEST: u32 = 120;
        let [low, high] = if x.exponent < y.exponent {
            [x, y]
        } else {
            [y, x]
        };
        if low.odd == 0 || high.odd == 0 {
            return self.holds(low) && self.holds(high);
        }
        let distance = high.exponent.abs_diff(low.exponent);
        high.odd.unsigned_abs().ilog2() + distance < WIDEST
            && self.holds(Number {
                odd: low.odd + (high.odd << distance),
                ..low
            })
    }
}

//! Floating-point numbers with 128 bits of precision, and the way to and from the x87's 64.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::interpreter::x87::status::{C1, INEXACT, OVERFLOW, UNDERFLOW};

const BIAS: i32 = 16383;
/// The biased exponent of infinities and NaNs.
const SPECIAL: i32 = 0x7fff;
const INTEGER_BIT: u64 = 1 << 63;
/// What an unmasked overflow or underflow moves the exponent by.
const WRAP: i32 = 24576;

/// The value `significand` x 2^`exponent`. The significand has its top bit set, or is zero.
/// Arithmetic drops the bits that do not fit.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub is_negative: bool,
    pub significand: u128,
    pub exponent: i32,
}

/// The value of a register, other than a NaN or an unsupported encoding.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Zero { is_negative: bool },
    Finite(Number),
    Infinite { is_negative: bool },
}

fn biased_exponent(register: u128) -> i32 {
    (register >> 64) as i32 & SPECIAL
}

pub(super) fn is_denormal(register: u128) -> bool {
    biased_exponent(register) == 0 && register as u64 != 0
}

impl Operand {
    pub fn decode(register: u128) -> Option<Self> {
        let is_negative = register >> 79 & 1 != 0;
        match (biased_exponent(register), register as u64) {
            (0, 0) => Some(Self::Zero { is_negative }),
            (SPECIAL, INTEGER_BIT) => Some(Self::Infinite { is_negative }),
            (SPECIAL, _) | (1.., ..INTEGER_BIT) => None,
            (biased, significand) => {
                let size = Number::new(significand.into(), biased.max(1) - BIAS - 63);
                Some(Self::Finite(size.with_sign(is_negative)))
            }
        }
    }

    pub fn finite(self) -> Option<Number> {
        match self {
            Self::Finite(number) => Some(number),
            _ => None,
        }
    }
}

impl Number {
    pub const ONE: Self = Self::new(1, 0);

    pub const fn new(significand: u128, exponent: i32) -> Self {
        let zeros = significand.leading_zeros();
        Self {
            is_negative: false,
            significand: significand.unbounded_shl(zeros),
            // Zero is below every other number.
            exponent: match significand {
                0 => i32::MIN / 4,
                _ => exponent - zeros as i32,
            },
        }
    }

    pub const fn with_sign(self, is_negative: bool) -> Self {
        Self {
            is_negative,
            ..self
        }
    }

    /// Multiplies by this power of two.
    pub const fn scaled(self, power: i32) -> Self {
        Self {
            exponent: self.exponent + power,
            ..self
        }
    }

    /// The base-2 logarithm of its size, rounded down.
    pub const fn log2(self) -> i32 {
        self.exponent + 127
    }

    /// Compares sizes, whatever the signs.
    pub fn exceeds(self, other: Self) -> bool {
        (self.exponent, self.significand) > (other.exponent, other.significand)
    }

    /// Returns the register's value under this control word, and the bits for the status word. As on
    /// silicon, every result counts as inexact.
    pub fn round(self, control: u16) -> (u128, u16) {
        let mut biased = self.log2() + BIAS;
        let mut flags = INEXACT;
        if biased < 1 {
            flags |= UNDERFLOW;
            biased += if control & UNDERFLOW == 0 { WRAP } else { 0 };
        }
        let dropped = 64 + (1 - biased).max(0) as u32;
        let mut significand = self.significand.unbounded_shr(dropped);
        let rest = self.significand - significand.unbounded_shl(dropped);
        let rounds_away = |is_past_half: bool| match control >> 10 & 3 {
            0 => is_past_half,
            1 => self.is_negative,
            2 => !self.is_negative,
            _ => false,
        };
        if rest != 0 && rounds_away(rest.unbounded_shr(dropped - 1) != 0) {
            significand += 1;
            flags |= C1;
        }
        if significand >> 64 != 0 {
            significand >>= 1;
            biased += 1;
        }
        // A denormal may have been rounded up to the least normal number.
        biased = biased.max((significand >> 63) as i32);
        if biased >= SPECIAL {
            flags |= OVERFLOW;
            (biased, significand, flags) = match control & OVERFLOW {
                0 => (biased - WRAP, significand, flags),
                _ if rounds_away(true) => (SPECIAL, INTEGER_BIT.into(), flags | C1),
                _ => (SPECIAL - 1, u64::MAX.into(), flags & !C1),
            };
        }
        let head = u128::from(self.is_negative) << 15 | biased as u128;
        (head << 64 | significand, flags)
    }
}

impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        self.with_sign(!self.is_negative)
    }
}

impl Add for Number {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let [large, small] = match other.exceeds(self) {
            true => [other, self],
            false => [self, other],
        };
        // Halving both leaves room for a carry.
        let first = large.significand >> 1;
        let distance = large.exponent.abs_diff(small.exponent);
        let second = (small.significand >> 1).unbounded_shr(distance);
        let sum = match large.is_negative == small.is_negative {
            true => first + second,
            false => first - second,
        };
        Self::new(sum, large.exponent + 1).with_sign(large.is_negative)
    }
}

impl Sub for Number {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let halves = |it: Self| [it.significand & u128::from(u64::MAX), it.significand >> 64];
        let [a_low, a_high] = halves(self);
        let [b_low, b_high] = halves(other);
        let product = a_high * b_high + ((a_high * b_low) >> 64) + ((a_low * b_high) >> 64);
        let size = Self::new(product, self.exponent + other.exponent + 128);
        size.with_sign(self.is_negative != other.is_negative)
    }
}

impl Div for Number {
    type Output = Self;

    /// The divisor must not be zero.
    fn div(self, divisor: Self) -> Self {
        let rough = u128::MAX / (divisor.significand >> 64);
        let rough = Self::new(rough, -divisor.exponent - 192).with_sign(divisor.is_negative);
        // One step of Newton's method doubles the 63 bits that are right.
        self * (rough + rough * (Self::ONE - divisor * rough))
    }
}

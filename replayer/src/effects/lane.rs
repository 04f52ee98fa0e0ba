//! Values as rows of bytes that each know what they were made from.

use super::{Byte, How};

/// One byte of a value on its way through an instruction.
#[derive(Clone)]
pub(super) struct Lane {
    /// True of operands, and of what only moves their bits.
    pub value: u8,
    pub how: How,
    pub from: Vec<Byte>,
}

pub(super) type Value = Vec<Lane>;

impl Lane {
    pub const ZERO: Self = Self::constant(0);

    pub const fn constant(value: u8) -> Self {
        Self {
            value,
            how: How::Constant,
            from: Vec::new(),
        }
    }

    pub fn copy(byte: Byte) -> Self {
        Self {
            value: byte.value,
            how: How::Copied,
            from: vec![byte],
        }
    }

    pub fn mixed<'a>(how: How, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut mixed = Self { how, ..Self::ZERO };
        for part in parts.into_iter().filter(|part| !part.from.is_empty()) {
            mixed.how = mixed.how.max(part.how);
            for byte in &part.from {
                if !mixed.from.contains(byte) {
                    mixed.from.push(*byte);
                }
            }
        }
        if mixed.from.is_empty() {
            Self::ZERO
        } else {
            mixed
        }
    }
}

pub(super) fn constant(value: u64, size: usize) -> Value {
    value
        .to_le_bytes()
        .into_iter()
        .take(size)
        .map(Lane::constant)
        .collect()
}

pub(super) fn zero_extend(mut value: Value, size: usize) -> Value {
    value.resize(size, Lane::ZERO);
    value
}

/// The zeros above a positive number count as constants, so that they blur nothing that they merge
/// with.
pub(super) fn sign_extend(mut value: Value, size: usize) -> Value {
    let sign = value.last().filter(|top| top.value >= 0x80);
    let fill = sign.map_or(Lane::ZERO, |top| Lane {
        value: 0xff,
        ..Lane::mixed(How::Computed, [top])
    });
    value.resize(size, fill);
    value
}

/// `size` bytes of `value`, from this bit on. Zeros lie on both sides of it.
pub(super) fn bits(value: &[Lane], first: i64, size: usize) -> Value {
    let zero = Lane::ZERO;
    let shift = first.rem_euclid(8);
    let lane = |index: i64| {
        usize::try_from(index)
            .ok()
            .and_then(|index| value.get(index))
            .unwrap_or(&zero)
    };
    let straddle = |low: &Lane, high: &Lane| Lane {
        value: (u16::from_le_bytes([low.value, high.value]) >> shift) as u8,
        ..Lane::mixed(How::Computed, [low, high])
    };
    let pick = |index| {
        if shift == 0 {
            lane(index).clone()
        } else {
            straddle(lane(index), lane(index + 1))
        }
    };
    (first.div_euclid(8)..).take(size).map(pick).collect()
}

/// For AND and OR, where an operand's byte that is `decisive` leaves the other no say.
pub(super) fn bitwise(left: &[Lane], right: &[Lane], decisive: Option<u8>) -> Value {
    let combine = |(left, right): (&Lane, &Lane)| {
        let deciding = || {
            [left, right]
                .into_iter()
                .filter(|lane| Some(lane.value) == decisive)
        };
        match deciding().next() {
            None => Lane::mixed(How::Adjusted, [left, right]),
            Some(_) if deciding().any(|lane| lane.from.is_empty()) => Lane::ZERO,
            Some(_) => Lane::mixed(How::Adjusted, deciding()),
        }
    };
    left.iter().zip(right).map(combine).collect()
}

/// A carry is followed only into a byte that is made of nothing else, so that an offset blurs no
/// address.
pub(super) fn sum(terms: &[Value], result: &[Byte]) -> Value {
    let mut sum = Value::new();
    for (index, byte) in result.iter().enumerate() {
        let column: Vec<_> = terms.iter().filter_map(|term| term.get(index)).collect();
        let only_carry = byte.value != 0 && column.iter().all(|lane| lane.value == 0);
        let lane = match sum.last().filter(|_| only_carry) {
            Some(below) => Lane::mixed(How::Computed, column.into_iter().chain([below])),
            None => Lane::mixed(How::Adjusted, column),
        };
        sum.push(lane);
    }
    sum
}

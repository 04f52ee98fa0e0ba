//! A vector seen as lanes of some type, numbered from the least significant.

use bytemuck::Pod;

use super::registers::Vector;

/// How many lanes of `T` an XMM register has.
pub(super) const fn count<T>() -> usize {
    size_of::<u128>() / size_of::<T>()
}

pub(super) fn lane<T: Pod>(vector: u128, index: usize) -> T {
    bytemuck::cast_slice(&[vector])[index]
}

pub(super) fn with_lane<T: Pod>(vector: u128, index: usize, value: T) -> u128 {
    let mut vector = [vector];
    bytemuck::cast_slice_mut(&mut vector)[index] = value;
    vector[0]
}

/// The vector that has `value(index)` in each lane.
pub(super) fn build<T: Pod>(value: impl Fn(usize) -> T) -> u128 {
    let mut vector = [0];
    for (index, lane) in bytemuck::cast_slice_mut(&mut vector).iter_mut().enumerate() {
        *lane = value(index);
    }
    vector[0]
}

/// The low `bytes` bytes, from 1 to 16.
pub(super) const fn low(vector: u128, bytes: usize) -> u128 {
    vector & u128::MAX >> (128 - 8 * bytes)
}

/// The top bit of each lane of `T`, packed together.
pub(super) fn signs<T>(vector: u128) -> u32 {
    let sign = |index: usize| (vector >> (8 * size_of::<T>() * (index + 1) - 1)) as u32 & 1;
    (0..count::<T>()).map(|index| sign(index) << index).sum()
}

/// The top bit of each lane of `T` in both halves.
pub(super) fn all_signs<T>([low, high]: Vector) -> u32 {
    signs::<T>(high) << count::<T>() | signs::<T>(low)
}

/// A lane of either half. The index wraps around.
pub(super) fn any_lane<T: Pod>(vector: Vector, index: usize) -> T {
    bytemuck::cast_slice(&vector)[index % (2 * count::<T>())]
}

/// Takes from `b` the lanes whose bit is set in `choice`, and the rest from `a`.
pub(super) fn blend<T: Pod>(a: u128, b: u128, choice: u32) -> u128 {
    build(|index| lane::<T>(if choice >> index & 1 == 0 { a } else { b }, index))
}

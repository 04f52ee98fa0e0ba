//! The steps of an AES round (FIPS 197). The state's columns are a vector's 32-bit lanes.

use crate::interpreter::simd::lanes::{build, lane};

/// The S-box and its inverse.
const BOXES: [[u8; 256]; 2] = {
    const OFFSET: u8 = 0x63;
    let mut boxes = [[OFFSET; 256], [0; 256]];
    // 3 generates the field, and 0xf6 is its inverse: so `y` is always the inverse of `x`.
    let mut x = 1;
    let mut y = 1u8;
    loop {
        let image =
            y ^ y.rotate_left(1) ^ y.rotate_left(2) ^ y.rotate_left(3) ^ y.rotate_left(4) ^ OFFSET;
        boxes[0][x as usize] = image;
        boxes[1][image as usize] = x;
        x = multiply(x, 3);
        y = multiply(y, 0xf6);
        if x == 1 {
            break boxes;
        }
    }
};

/// The product in AES's field of 256 elements.
const fn multiply(mut a: u8, mut b: u8) -> u8 {
    let mut product = 0;
    while b != 0 {
        product ^= a * (b & 1);
        a = a << 1 ^ ((a >> 7) * 0x1b);
        b >>= 1;
    }
    product
}

/// ShiftRows and SubBytes.
pub(super) fn scramble(state: u128) -> u128 {
    substitute(build(|i| lane::<u8>(state, 5 * i % 16)), &BOXES[0])
}

pub(super) fn unscramble(state: u128) -> u128 {
    substitute(build(|i| lane::<u8>(state, 13 * i % 16)), &BOXES[1])
}

/// MixColumns.
pub(super) fn mix(state: u128) -> u128 {
    multiply_columns(state, [2, 3, 1, 1])
}

pub(super) fn unmix(state: u128) -> u128 {
    multiply_columns(state, [14, 11, 13, 9])
}

pub(super) fn assist_key_schedule(key: u128, round_constant: u8) -> u128 {
    let substituted = substitute(key, &BOXES[0]);
    build(|i| {
        let word: u32 = lane(substituted, i | 1);
        if i % 2 == 0 {
            word
        } else {
            word.rotate_right(8) ^ u32::from(round_constant)
        }
    })
}

fn substitute(state: u128, table: &[u8; 256]) -> u128 {
    build(|i| table[usize::from(lane::<u8>(state, i))])
}

/// Multiplies each column by the circulant matrix that has this first row.
fn multiply_columns(state: u128, row: [u8; 4]) -> u128 {
    build(|i| {
        (0..4).fold(0, |sum, k| {
            sum ^ multiply(lane(state, i & !3 | ((i + k) % 4)), row[k])
        })
    })
}

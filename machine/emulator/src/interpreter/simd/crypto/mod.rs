//! Ciphers, hashes and checksums.

mod aes;
mod sha;

use iced_x86::Mnemonic as M;

use super::lanes::lane;
use super::registers::{Operands, combine};
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Aesenc => |s| combine(s, |v| aes::mix(aes::scramble(v.a)) ^ v.b),
        M::Aesenclast => |s| combine(s, |v| aes::scramble(v.a) ^ v.b),
        M::Aesdec => |s| combine(s, |v| aes::unmix(aes::unscramble(v.a)) ^ v.b),
        M::Aesdeclast => |s| combine(s, |v| aes::unscramble(v.a) ^ v.b),
        M::Aesimc => |s| combine(s, |v| aes::unmix(v.b)),
        M::Aeskeygenassist => |s| combine(s, |v| aes::assist_key_schedule(v.b, v.immediate)),

        M::Sha1rnds4 => |s| combine(s, |v| sha::sha1_rounds(v.a, v.b, v.field(0, 2))),
        M::Sha1nexte => |s| combine(s, |v| sha::sha1_next_e(v.a, v.b)),
        M::Sha1msg1 => |s| combine(s, |v| sha::sha1_begin_schedule(v.a, v.b)),
        M::Sha1msg2 => |s| combine(s, |v| sha::sha1_end_schedule(v.a, v.b)),
        M::Sha256rnds2 => |s| {
            let message = s.core.state.fpu.xmm[0];
            combine(s, |v| sha::sha256_rounds(v.a, v.b, message))
        },
        M::Sha256msg1 => |s| combine(s, |v| sha::sha256_begin_schedule(v.a, v.b)),
        M::Sha256msg2 => |s| combine(s, |v| sha::sha256_end_schedule(v.a, v.b)),

        M::Pclmulqdq => |s| combine(s, multiply_without_carries),
        M::Crc32 => crc32,
        _ => return None,
    })
}

fn multiply_without_carries(v: Operands) -> u128 {
    let a: u64 = lane(v.a, v.field(0, 1));
    let b: u64 = lane(v.b, v.field(4, 1));
    (0..64)
        .filter(|bit| b >> bit & 1 != 0)
        .fold(0, |product, bit| product ^ u128::from(a) << bit)
}

fn crc32(step: &mut Step) -> Outcome {
    /// Castagnoli's polynomial, reflected.
    const POLYNOMIAL: u64 = 0x82f6_3b78;
    let dividend = step.get(1)? ^ u64::from(step.get(0)? as u32);
    let remainder =
        (0..8 * step.size(1)).fold(dividend, |rest, _| rest >> 1 ^ ((rest & 1) * POLYNOMIAL));
    step.set(0, remainder)
}

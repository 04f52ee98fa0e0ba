//! MMX, SSE up to 4.2, AVX and AVX2, with the other instructions that share their registers.
//!
//! Operations work on a `u128`. An MMX instruction uses its low half, and a 256-bit instruction runs
//! the operation twice. Each family is a table from mnemonic to handler, so one row serves an
//! instruction's MMX, SSE and [AVX](crate::vex) forms alike.

mod arithmetic;
mod cache;
mod crypto;
mod exact;
mod exceptions;
mod float;
mod fused;
mod host;
mod lanes;
mod masked;
mod moves;
mod permute;
mod registers;
mod shuffle;
mod state;
#[cfg(test)]
mod tests;
mod text;
mod xsave;

use iced_x86::{Code, CpuidFeature as F};

pub(crate) use registers::demands_alignment;

use super::Handler;
use crate::vex;

const FEATURES: [F; 20] = [
    F::MMX,
    F::SSE,
    F::SSE2,
    F::SSE3,
    F::SSSE3,
    F::SSE4_1,
    F::SSE4_2,
    F::AVX,
    F::AVX2,
    F::FMA,
    F::F16C,
    F::AES,
    F::PCLMULQDQ,
    F::SHA,
    F::FXSR,
    F::XSAVE,
    F::CLFSH,
    F::PREFETCHW,
    F::PREFETCHWT1,
    F::PREFETCHITI,
];

pub(super) fn handler(code: Code) -> Option<Handler> {
    // A mnemonic is not enough: MOVSD and CMPSD are string instructions too.
    let is_ours = |feature: &F| FEATURES.contains(feature);
    if !code.cpuid_features().iter().all(is_ours) {
        return None;
    }
    let families = [
        arithmetic::handler,
        cache::handler,
        crypto::handler,
        float::handler,
        fused::handler,
        masked::handler,
        moves::handler,
        permute::handler,
        shuffle::handler,
        state::handler,
        text::handler,
        xsave::handler,
    ];
    let mnemonic = vex::base_mnemonic(code);
    families.iter().find_map(|family| family(mnemonic))
}

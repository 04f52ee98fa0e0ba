//! MMX, and SSE up to 4.2, with the AES, carry-less and SHA instructions that share their
//! registers.
//!
//! A vector is a `u128`, of which an MMX instruction uses the low half. Each family is a table from
//! mnemonic to handler, so one row serves an instruction's MMX and SSE forms alike.

mod arithmetic;
mod cache;
mod crypto;
mod exceptions;
mod float;
mod host;
mod lanes;
mod moves;
mod registers;
mod shuffle;
mod state;
#[cfg(test)]
mod tests;
mod text;

use iced_x86::{Code, CpuidFeature as F, EncodingKind};

use super::Handler;

const FEATURES: [F; 15] = [
    F::MMX,
    F::SSE,
    F::SSE2,
    F::SSE3,
    F::SSSE3,
    F::SSE4_1,
    F::SSE4_2,
    F::AES,
    F::PCLMULQDQ,
    F::SHA,
    F::FXSR,
    F::CLFSH,
    F::PREFETCHW,
    F::PREFETCHWT1,
    F::PREFETCHITI,
];

pub(super) fn handler(code: Code) -> Option<Handler> {
    // A mnemonic is not enough: MOVSD and CMPSD are string instructions too.
    let is_ours = |feature: &F| FEATURES.contains(feature);
    if code.encoding() != EncodingKind::Legacy || !code.cpuid_features().iter().all(is_ours) {
        return None;
    }
    let families = [
        arithmetic::handler,
        cache::handler,
        crypto::handler,
        float::handler,
        moves::handler,
        shuffle::handler,
        state::handler,
        text::handler,
    ];
    families.iter().find_map(|family| family(code.mnemonic()))
}

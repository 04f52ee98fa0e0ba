//! How AVX's instructions relate to SSE's.
//!
//! Most of them are an SSE instruction with a V before its name. It then takes a source apart from
//! its destination, and runs once for each 128-bit half. The interpreter and the rules of data flow
//! both use this, so that each has one table for SSE and AVX.

use std::sync::LazyLock;

use iced_x86::{Code, EncodingKind, Instruction, Mnemonic, OpCodeOperandKind};
use rustc_hash::FxHashMap;

/// The name that an instruction has in SSE, or its own if it is no such instruction.
pub fn base_mnemonic(code: Code) -> Mnemonic {
    static WITHOUT_V: LazyLock<Vec<Mnemonic>> = LazyLock::new(|| {
        let name = |mnemonic| format!("{mnemonic:?}").to_ascii_lowercase();
        let named = FxHashMap::from_iter(Mnemonic::values().map(|it| (name(it), it)));
        let base = |mnemonic| named.get(name(mnemonic).strip_prefix('v')?).copied();
        Vec::from_iter(Mnemonic::values().map(|it| base(it).unwrap_or(it)))
    });
    match code.encoding() {
        EncodingKind::VEX => WITHOUT_V[code.mnemonic() as usize],
        _ => code.mnemonic(),
    }
}

#[inline]
pub fn is_vex(insn: &Instruction) -> bool {
    insn.encoding() == EncodingKind::VEX
}

/// The number of 128-bit halves that a vector instruction works on.
#[inline]
pub fn halves(insn: &Instruction) -> usize {
    1 + usize::from(is_vex(insn) && insn.op_code().l() == 1)
}

/// The operand that takes the place of the old value of SSE's destination. The other source
/// follows it.
#[inline]
pub fn first_source(insn: &Instruction) -> u32 {
    use OpCodeOperandKind::{xmm_vvvv, ymm_vvvv};
    let is_extra = |kind: &OpCodeOperandKind| matches!(kind, xmm_vvvv | ymm_vvvv);
    u32::from(is_vex(insn) && insn.op_code().op_kinds().iter().any(is_extra))
}

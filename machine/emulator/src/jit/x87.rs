//! Moving the guest's x87 registers into the host's, and back.

use std::mem::offset_of;

use dynasmrt::{DynasmApi, DynasmLabelApi, dynasm};
use reprise_pc::cpu::Fpu;

use super::context::at;
use super::runtime::{Assembler, CALLED, store_vectors};
use crate::interpreter::x87::status::EXCEPTIONS;

/// Whether no x87 instruction can raise an exception.
pub(super) fn is_masked(fpu: &Fpu) -> bool {
    fpu.control & EXCEPTIONS == EXCEPTIONS
}

/// The vector registers must be live. It sets ZF, unless an exception is unmasked. Clobbers RAX.
pub(super) fn assemble_load(a: &mut Assembler) {
    dynasm!(a
        ; movzx eax, WORD [rsp + CALLED + at!(core.state.fpu.control)]
        ; not eax
        ; test al, EXCEPTIONS as i8
        ; jnz >refuse
    );
    // FXRSTOR loads these too.
    store_vectors(a);
    dynasm!(a
        ; fxrstor64 [rsp + CALLED + at!(core.state.fpu)]
        ; mov BYTE [rsp + CALLED + at!(x87_live)], 1
        ; cmp eax, eax
        ; refuse:
        ; ret
    );
}

/// Within a subroutine, brings the state up to date. Clobbers the flags.
pub(super) fn store(a: &mut Assembler) {
    const PUSHED: i32 = CALLED + 8;
    let [area, state] = [at!(x87_area), at!(core.state.fpu)].map(|at| PUSHED + at);
    dynasm!(a
        ; cmp BYTE [rsp + CALLED + at!(x87_live)], 0
        ; je >idle
        ; push rax
        ; fxsave64 [rsp + area]
        // The tags follow the status word.
        ; mov eax, [rsp + area + offset_of!(Fpu, status) as i32]
        ; mov [rsp + state + offset_of!(Fpu, status) as i32], eax
    );
    for offset in (offset_of!(Fpu, st) as i32..offset_of!(Fpu, xmm) as i32).step_by(8) {
        dynasm!(a; mov rax, [rsp + area + offset]; mov [rsp + state + offset], rax);
    }
    dynasm!(a; pop rax; idle:);
}

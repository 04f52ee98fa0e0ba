//! Running one x87 instruction on the host's FPU, in the guest's state.
//!
//! Exceptions stay unmasked as the guest has them, since that changes results. The host takes no
//! signal all the same: an exception is delivered by the next instruction that waits, and only
//! FXSAVE and FNINIT follow, which do not.

use std::arch::{asm, naked_asm};

use reprise_pc::cpu::Fpu;
use reprise_pc::cpu::bits::rflags;

use super::status;

const STUB_SIZE: usize = 4;

/// For each 11-bit opcode, that instruction and a return.
#[unsafe(naked)]
unsafe extern "sysv64" fn stubs() {
    naked_asm!(
        ".set .Lx87_opcode, 0",
        ".rept 0x800",
        ".byte 0xd8 + (.Lx87_opcode >> 8), .Lx87_opcode & 0xff",
        "ret",
        "int3",
        ".set .Lx87_opcode, .Lx87_opcode + 1",
        ".endr",
    )
}

/// Runs `opcode` on the stack, status and tags of `fpu`, with `operand` for its memory operand.
/// Takes and returns the arithmetic flags.
///
/// # Safety
/// `opcode` must be a valid instruction and no control instruction, and no exception may be
/// pending.
pub(super) unsafe fn run(opcode: u16, fpu: &mut Fpu, operand: &mut [u8; 16], flags: u64) -> u64 {
    const MOD: u16 = 0xc0;
    const MOD_AND_RM: u16 = 0xc7;
    const AT_RDI: u16 = 0x07;
    let opcode = if opcode & MOD == MOD {
        opcode
    } else {
        opcode & !MOD_AND_RM | AT_RDI
    };
    let stub = stubs as *const () as usize + STUB_SIZE * usize::from(opcode);

    let control = fpu.control;
    let status = fpu.status & !status::SUMMARY;
    let tags = fpu.tags;
    let mut area = Fpu {
        control,
        status,
        tags,
        st: fpu.st,
        ..Fpu::default()
    };
    let mut flags = flags & rflags::ARITHMETIC;
    // SAFETY: the stub touches at most ten bytes at RDI, and raises nothing as the caller has
    // promised. The area is aligned and large enough, and its MXCSR is the default that Rust runs
    // under. FNINIT leaves the empty stack and default control word that the ABI demands.
    unsafe {
        asm!(
            "fxrstor64 [rsi]",
            "push rax",
            "popfq",
            "call rdx",
            "pushfq",
            "pop rax",
            "fxsave64 [rsi]",
            "fninit",
            inout("rax") flags,
            in("rdx") stub,
            in("rsi") &raw mut area,
            in("rdi") operand.as_mut_ptr(),
            clobber_abi("sysv64"),
        );
    }
    fpu.status = area.status;
    fpu.tags = area.tags;
    fpu.st = area.st;
    flags
}

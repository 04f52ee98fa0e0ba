//! The allow-list: the instructions that may run on the host as themselves.
//!
//! Each touches nothing but its operands, the arithmetic flags, RAX, RBX, RCX, RDX, the vector
//! registers and MXCSR's flags. None can fault once its memory operand has been checked, division
//! aside.

use iced_x86::{Code, CodeSize, CpuidFeature, Instruction, Mnemonic, OpKind};
use reprise_pc::profile::Profile;

use crate::jit::context::Vectors;
use crate::{host, interpreter, vex};

/// The vector unit that an instruction needs, if it is allowed and the host computes what the
/// profile's CPU did.
pub(super) fn unit(insn: &Instruction, profile: &Profile) -> Option<Vectors> {
    use CpuidFeature as F;
    let host = host::measurement();
    let registers = || {
        (0..insn.op_count())
            .filter(|&n| insn.op_kind(n) == OpKind::Register)
            .map(|n| insn.op_register(n))
    };
    let feature = insn.cpuid_features()[0];
    let extra = interpreter::decode::extra(feature);
    if !extra.is_none_or(|extra| host.profile.extras.contains(&extra))
        || !interpreter::implements(insn.code())
        || !registers().all(|r| r.is_gpr() || r.is_xmm() || r.is_ymm())
    {
        return None;
    }
    let is_allowed = match vex::base_mnemonic(insn.code()) {
        // In 32-bit code these leave the last eight registers alone.
        Mnemonic::Vzeroupper | Mnemonic::Vzeroall => insn.code_size() == CodeSize::Code64,
        // AMD's CPUs read four bytes for the 16-bit MOVSXD, and Intel's two.
        mnemonic if registers().all(|register| register.is_gpr()) => {
            let is_allowed = is_integer(mnemonic) && insn.code() != Code::Movsxd_r16_rm16;
            return is_allowed.then_some(Vectors::None);
        }
        // Its memory operand is implicit.
        Mnemonic::Maskmovdqu => false,
        Mnemonic::Rcpps | Mnemonic::Rcpss | Mnemonic::Rsqrtps | Mnemonic::Rsqrtss => {
            host.has_estimates_of(&profile.float)
        }
        _ => matches!(
            feature,
            F::SSE
                | F::SSE2
                | F::SSE3
                | F::SSSE3
                | F::SSE4_1
                | F::SSE4_2
                | F::AVX
                | F::AVX2
                | F::FMA
                | F::F16C
                | F::AES
                | F::PCLMULQDQ
                | F::SHA
        ),
    };
    is_allowed.then_some(match vex::is_vex(insn) {
        true => Vectors::Avx,
        false => Vectors::Sse,
    })
}

#[rustfmt::skip]
fn is_integer(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic,
        Mov | Movzx | Movsx | Movsxd | Movbe | Movnti | Xchg | Xadd
        | Cmpxchg | Cmpxchg8b | Cmpxchg16b | Bswap
        | Cbw | Cwde | Cdqe | Cwd | Cdq | Cqo
        | Add | Adc | Sub | Sbb | Cmp | Inc | Dec | Neg | And | Or | Xor | Not
        | Test | Mul | Imul | Div | Idiv
        | Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd
        | Bt | Bts | Btr | Btc | Bsf | Bsr | Popcnt | Lzcnt | Tzcnt | Crc32 | Clc | Stc | Cmc
        | Lahf | Sahf
        | Adcx | Adox | Andn | Bextr | Blsi | Blsmsk | Blsr | Bzhi
        | Mulx | Pdep | Pext | Rorx | Sarx | Shlx | Shrx
        | Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovg | Cmovge | Cmovl
        | Cmovle | Cmovne | Cmovno | Cmovnp | Cmovns | Cmovo | Cmovp | Cmovs
        | Seta | Setae | Setb | Setbe | Sete | Setg | Setge | Setl
        | Setle | Setne | Setno | Setnp | Setns | Seto | Setp | Sets
    )
}

/// Whether the instruction reads or writes RAX without naming it.
pub(super) fn implies_rax(insn: &Instruction) -> bool {
    use Mnemonic::*;
    match vex::base_mnemonic(insn.code()) {
        Imul => insn.op_count() == 1,
        Mul | Div | Idiv | Cbw | Cwde | Cdqe | Cwd | Cdq | Cqo | Cmpxchg | Cmpxchg8b
        | Cmpxchg16b | Lahf | Sahf => true,
        Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 => true,
        _ => false,
    }
}

/// The alignment that the memory operand needs on the host.
pub(super) fn alignment(insn: &Instruction) -> usize {
    // XCHG always locks, and a host may punish a lock that spans cache lines.
    match insn.mnemonic() == Mnemonic::Xchg || interpreter::demands_alignment(insn) {
        true => insn.memory_size().size(),
        false => 1,
    }
}

/// Whether it moves only those lanes of its memory operand that a mask chooses.
pub(super) fn is_masked(insn: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        insn.mnemonic(),
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq
    )
}

/// Whether it tests a bit of memory by a number in a register, which can reach far beyond its
/// operand.
pub(super) fn is_bit_string(insn: &Instruction) -> bool {
    matches!(
        insn.mnemonic(),
        Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc
    ) && (insn.op0_kind(), insn.op1_kind()) == (OpKind::Memory, OpKind::Register)
}

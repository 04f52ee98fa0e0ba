//! Which instructions the CPU model offers to user mode, and which of them the host can judge.

use iced_x86::{Code, CpuidFeature, Mnemonic, OpCodeOperandKind};
use reprise_pc::cpu::Vendor;
use reprise_pc::profile::{Extra, Profile};

use crate::machine::Mode;

pub fn comparable(profile: &Profile, mode: Mode) -> impl Iterator<Item = Code> {
    Code::values().filter(move |&code| offered(profile, mode, code) && !incomparable(code))
}

fn offered(profile: &Profile, mode: Mode, code: Code) -> bool {
    let info = code.op_code();
    let decoded = match (mode, profile.vendor) {
        (Mode::Long, Vendor::Intel) => info.mode64() && info.intel_decoder64(),
        (Mode::Long, Vendor::Amd) => info.mode64() && info.amd_decoder64(),
        (Mode::Compat, Vendor::Intel) => info.mode32() && info.intel_decoder32(),
        (Mode::Compat, Vendor::Amd) => info.mode32() && info.amd_decoder32(),
    };
    // A form with FWAIT is two instructions, and one that needs a decoder option is another CPU's.
    let real = info.is_instruction() && !info.fwait() && info.decoder_option() == 0;
    let in_model = code
        .cpuid_features()
        .iter()
        .all(|&feature| has(profile, feature))
        || matches!(code.mnemonic(), Mnemonic::Rdsspd | Mnemonic::Rdsspq);
    decoded && real && in_model && info.cpl3() && !info.is_privileged()
}

fn has(profile: &Profile, feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    let extra = match feature {
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CMPXCHG16B
        | POPCNT | CPUID | TSC | SYSCALL | SEP | FSGSBASE | FPU | FPU287 | FPU387 | FXSR | MMX
        | SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | CLFSH => return true,
        // Hints, which every CPU runs whether or not it takes them.
        PAUSE | MULTIBYTENOP | PREFETCHW | CET_IBT | CLDEMOTE => return true,
        AVX | AVX2 | FMA | F16C | XSAVE => return true,
        ADX => Extra::Adx,
        AES => Extra::Aes,
        BMI1 => Extra::Bmi1,
        BMI2 => Extra::Bmi2,
        LZCNT => Extra::Lzcnt,
        MOVBE => Extra::Movbe,
        PCLMULQDQ => Extra::Pclmulqdq,
        SHA => Extra::Sha,
        _ => return false,
    };
    profile.extras.contains(&extra)
}

fn incomparable(code: Code) -> bool {
    use Mnemonic::*;
    use OpCodeOperandKind as Kind;
    match code.mnemonic() {
        // They tell of the host, not of the model.
        Cpuid | Xgetbv | Rdtsc | Smsw | Sgdt | Sidt | Sldt | Str => true,
        // They enter the host's kernel.
        Syscall | Sysenter | Int | Int1 | Int3 | Into => true,
        // They read the host's descriptor tables.
        Lar | Lsl | Verr | Verw | Lds | Les | Lfs | Lgs | Lss | Retf | Iret | Iretd | Iretq => true,
        Jmp => code.is_jmp_far() || code.is_jmp_far_indirect(),
        Call => code.is_call_far() || code.is_call_far_indirect(),
        Mov | Pop => matches!(
            code.op_code().op0_kind(),
            Kind::seg_reg | Kind::es | Kind::ss | Kind::ds | Kind::fs | Kind::gs
        ),
        // The test's own thread lives on the segment bases.
        Rdfsbase | Wrfsbase | Wrgsbase => true,
        _ => false,
    }
}

/// The sets that a sequence may draw from. Most instructions are vector ones, but most of the JIT's
/// cleverness is spent on the others.
pub fn pools(codes: &[Code]) -> Vec<Vec<Code>> {
    use CpuidFeature::*;
    let uses = |code: Code, features: &[CpuidFeature]| features.contains(&code.cpuid_features()[0]);
    let is_x87 = |code| uses(code, &[FPU, FPU287, FPU387]);
    let is_vector = |code: Code| {
        uses(code, &[MMX, SSE, SSE2, SSE3, SSSE3, SSE4_1, SSE4_2, FXSR])
            || uses(code, &[AVX, AVX2, FMA, F16C, AES, PCLMULQDQ, SHA])
    };
    let ends_early = |code: Code| {
        matches!(
            code.mnemonic(),
            Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2
        )
    };
    let mixes = [
        (false, false),
        (false, false),
        (false, true),
        (true, false),
        (true, true),
    ];
    let pools = mixes.map(|(x87, vector)| {
        let wanted = |&code: &Code| {
            // Only a single case can keep XSAVE's header from the rest of the code.
            let fits = !ends_early(code) && !uses(code, &[XSAVE]);
            fits && (x87 || !is_x87(code)) && (vector || !is_vector(code))
        };
        codes.iter().copied().filter(wanted).collect::<Vec<_>>()
    });
    pools.into_iter().filter(|pool| !pool.is_empty()).collect()
}

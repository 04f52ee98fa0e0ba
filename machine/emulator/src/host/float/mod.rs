//! What the host's x87 and SSE units do where the architecture lets them choose.

use std::arch::asm;
use std::arch::x86_64::{_mm_cvtss_f32, _mm_rcp_ss, _mm_rsqrt_ss, _mm_set_ss};
use std::hint::black_box;

use bytemuck::Zeroable;
use reprise_pc::cpu::Fpu;
use reprise_pc::profile::float::{
    C1Rule, Estimate, FloatRules, Function, PointerWidth, SavedPointers, Tracked, Transcendentals,
};

/// What memory holds before the CPU stores to it.
const UNTOUCHED: u8 = 0xa5;
const UNTOUCHED_POINTER: u64 = u64::from_ne_bytes([UNTOUCHED; 8]);
const DIVIDE_BY_ZERO: u16 = 1 << 2;

/// What a probe left behind.
#[derive(Zeroable)]
#[repr(C)]
struct Observed {
    /// From FXSAVE64, whose unused end lies in the upper halves.
    saved: Fpu,
    /// From FNSTENV.
    environment: [u32; 7],
}

/// Loads the [`Fpu`] at `$start`, runs some instructions that may read it at RSI, and stores the
/// state.
macro_rules! probe {
    ($start:expr $(, $line:literal)*) => {{
        let start: Fpu = $start;
        let mut observed = Observed::zeroed();
        bytemuck::bytes_of_mut(&mut observed.saved).fill(UNTOUCHED);
        // SAFETY: both areas are aligned and large enough, and the MXCSR loaded is the default.
        // Only a probe's last instruction raises an exception, and nothing waits until FNINIT has
        // cleared it.
        unsafe {
            asm!(
                "fxrstor64 [rsi]",
                $($line,)*
                "fxsave64 [rdi]",
                "fnstenv [rdi + {environment}]",
                "fninit",
                environment = const std::mem::offset_of!(Observed, environment),
                in("rsi") &raw const start,
                in("rdi") &raw mut observed,
                clobber_abi("sysv64"),
            );
        }
        observed
    }};
}

pub(super) fn measure(misfits: &mut Vec<&'static str>) -> FloatRules {
    let mut rules = FloatRules {
        transcendentals: Transcendentals::Native(transcendentals()),
        in_use: super::in_use::measure(),
        ..FloatRules::default()
    };
    let fits = [
        (
            Function::Reciprocal.instruction(),
            estimate(Function::Reciprocal).map(|found| rules.reciprocal = found),
        ),
        (
            Function::ReciprocalRoot.instruction(),
            estimate(Function::ReciprocalRoot).map(|found| rules.reciprocal_root = found),
        ),
        ("the layout of x87 and SSE state", layout(&mut rules)),
        ("the x87's pointers", pointers(&mut rules)),
        (
            "the x87's condition codes",
            c1().map(|found| rules.c1 = found),
        ),
    ];
    misfits.extend(
        fits.into_iter()
            .filter(|(_, fit)| fit.is_none())
            .map(|(name, _)| name),
    );
    rules
}

fn estimate(function: Function) -> Option<Estimate> {
    let native = |bits: u32| {
        // SAFETY: every x86-64 CPU has SSE.
        let result = unsafe {
            let operand = _mm_set_ss(f32::from_bits(black_box(bits)));
            _mm_cvtss_f32(match function {
                Function::Reciprocal => _mm_rcp_ss(operand),
                Function::ReciprocalRoot => _mm_rsqrt_ss(operand),
            })
        };
        result.to_bits()
    };
    // Every sign and exponent, with the extreme fractions, and then a scattering of all operands.
    let edges = (0..1 << 9).flat_map(|top: u32| [top << 23, top << 23 | 0x7f_ffff]);
    let mut checks = edges.chain((0..2048).map(|i| (scatter(i) >> 32) as u32));
    let results: Vec<u32> = function.samples().map(native).collect();
    let candidate = Estimate::from_results(function, &results).unwrap_or_default();
    checks
        .all(|bits| candidate.of(function, bits) == native(bits))
        .then_some(candidate)
}

/// Which byte of its area FXSAVE touches first. Only a page fault tells.
fn first_touched() -> Option<u16> {
    // SAFETY: the first page is never mapped.
    let save_to_null = || unsafe { asm!("fxsave64 [{}]", in(reg) 0usize, options(nostack)) };
    super::signal::until_signal(&save_to_null)?
        .address
        .try_into()
        .ok()
}

fn layout(rules: &mut FloatRules) -> Option<()> {
    let Observed { saved, environment } = probe!(Fpu::default());
    let gaps = saved.st.map(|register| (register >> 80) as u64);
    rules.fxsave_skips_gaps = gaps == [UNTOUCHED_POINTER >> 16; 8];
    let padding = [0, 1, 2, 6].map(|field| environment[field] >> 16);
    rules.fstenv_pads_with_ones = padding == [0xffff; 4];
    rules.mxcsr_mask = FloatRules::MXCSR_MASKS
        .into_iter()
        .find(|&mask| mask == saved.mxcsr_mask)?;
    rules.fxsave_first_touch =
        first_touched().filter(|&offset| offset < FloatRules::FXSAVE_SIZE)?;
    let fits = (rules.fxsave_skips_gaps || gaps == [0; 8])
        && (rules.fstenv_pads_with_ones || padding == [0; 4])
        && bytemuck::bytes_of(&saved.upper)
            .iter()
            .all(|&byte| byte == UNTOUCHED);
    fits.then_some(())
}

fn pointers(rules: &mut FloatRules) -> Option<()> {
    // The divisor is the zero in the last XMM register's place.
    let divide = |start: Fpu| attempts(|| probe!(start, "fld1", "fdiv dword ptr [rsi + 400]"));
    let trapping = Fpu {
        control: Fpu::default().control & !DIVIDE_BY_ZERO,
        ..Fpu::default()
    };
    let masked = divide(Fpu::default());
    let unmasked = divide(trapping);
    let tracked = |field: fn(&Observed) -> u32| match (field(&masked) != 0, field(&unmasked) != 0) {
        (true, true) => Some(Tracked::Always),
        (false, true) => Some(Tracked::OnException),
        (false, false) => Some(Tracked::Never),
        (true, false) => None,
    };
    rules.last_opcode = tracked(|observed| observed.environment[4] >> 16)?;
    rules.last_operand = tracked(|observed| observed.environment[5])?;
    rules.keeps_selectors = masked.environment[4] as u16 != 0;
    rules.saved_pointers = match (
        masked.saved.last_instruction,
        unmasked.saved.last_instruction,
    ) {
        (_, UNTOUCHED_POINTER) => return None,
        (0, 0) => SavedPointers::Zero,
        (0, _) => SavedPointers::ZeroUnlessPending,
        (UNTOUCHED_POINTER, _) => SavedPointers::SkippedUnlessPending,
        (_, 0) => return None,
        _ => SavedPointers::Always,
    };
    if rules.saved_pointers != SavedPointers::Zero {
        rules.pointer_widths = pointer_widths(Fpu {
            status: DIVIDE_BY_ZERO | 0x8080,
            ..trapping
        })?;
    }
    Some(())
}

/// The best of a few. Some CPUs forget the pointers if the host's kernel switches tasks meanwhile.
fn attempts(probe: impl Fn() -> Observed) -> Observed {
    let filled = |observed: &Observed| {
        observed
            .environment
            .iter()
            .filter(|&&field| field as u16 != 0)
            .count()
    };
    (0..4)
        .map(|_| probe())
        .max_by_key(filled)
        .expect("there are several")
}

/// Reloads pointers with an exception pending, when every CPU saves them.
fn pointer_widths(pending: Fpu) -> Option<[PointerWidth; 2]> {
    let trials = [1 << 47, 1 << 56, u64::MAX].map(|pointer| {
        let saved = probe!(Fpu {
            last_instruction: pointer,
            last_operand: pointer,
            ..pending
        })
        .saved;
        (pointer, [saved.last_instruction, saved.last_operand])
    });
    let width = |which: usize| {
        let fits = |width: &PointerWidth| {
            trials
                .iter()
                .all(|(given, kept)| width.keep(*given) == kept[which])
        };
        PointerWidth::ALL.into_iter().find(fits)
    };
    Some([width(0)?, width(1)?])
}

fn c1() -> Option<C1Rule> {
    const C1: u16 = 1 << 9;
    let two_zeros = Fpu {
        status: C1,
        tags: 0b11,
        ..Fpu::default()
    };
    let results = [
        probe!(two_zeros, "fcomi st, st(1)"),
        probe!(two_zeros, "fadd st, st(1)"),
    ];
    match results.map(|observed| observed.saved.status & C1 != 0) {
        [false, false] => Some(C1Rule::ClearedByFcomi),
        [true, false] => Some(C1Rule::KeptByFcomi),
        [true, true] => Some(C1Rule::IgnoresRounding),
        [false, true] => None,
    }
}

fn transcendentals() -> u64 {
    let mut fingerprint = 0;
    for seed in 1..=64 {
        // Two numbers between 1/64 and 1/4, which is within every function's domain, and one up to
        // 256.
        let number =
            |seed, exponent: u64| u128::from(exponent) << 64 | u128::from(scatter(seed) | 1 << 63);
        let mut small = Fpu {
            status: 6 << 11,
            tags: 0xc0,
            ..Fpu::default()
        };
        small.st[..2].copy_from_slice(&[number(seed, 0x3ff9 + seed % 4), number(!seed, 0x3ffc)]);
        let mut large = small;
        large.st[0] = number(seed, 0x3ffd + seed % 10);
        let results = [
            probe!(large, "fsin"),
            probe!(large, "fcos"),
            probe!(large, "fsincos"),
            probe!(large, "fptan"),
            probe!(large, "fpatan"),
            probe!(large, "fyl2x"),
            probe!(small, "fyl2xp1"),
            probe!(small, "f2xm1"),
        ];
        for Observed { saved, .. } in &results {
            for word in [saved.status.into(), saved.st[0] as u64, saved.st[1] as u64] {
                fingerprint = scatter(fingerprint ^ word).rotate_left(29);
            }
        }
    }
    fingerprint
}

/// Spreads consecutive numbers evenly, by the golden ratio.
fn scatter(index: u64) -> u64 {
    index.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

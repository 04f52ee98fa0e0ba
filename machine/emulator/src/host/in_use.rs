//! Which components the host's XSAVE says are in use.
//!
//! The answer reaches a guest's memory, and no shim can reach the XSAVE in glibc's lazy binding.
//! So it must follow from the state alone. A VM exit makes the host save and load the guest's state
//! as a context switch does, so each probe is also made across a sleep.

use std::arch::asm;

use reprise_pc::cpu::bits::xcr0::{ALL, AVX, SSE, X87};
use reprise_pc::cpu::{Fpu, xsave};
use reprise_pc::model::Level;
use reprise_pc::profile::float::InUse;

#[repr(C, align(64))]
struct Area([u8; xsave::SIZE]);

/// Loads the components of `$start` that are `$present`, runs an instruction, and returns the header
/// that XSAVE then stores.
macro_rules! probe {
    ($start:expr, $present:expr, $instruction:literal) => {
        |sleeps: bool| {
            let mut area = Area([0; xsave::SIZE]);
            xsave::write(&mut area.0, &$start, ALL);
            area.0[xsave::HEADER] = $present as u8;
            let initial = Fpu::default().mxcsr;
            let nap = libc::timespec {
                tv_sec: 0,
                tv_nsec: 1,
            };
            let call = if sleeps { libc::SYS_nanosleep } else { libc::SYS_getpid };
            // SAFETY: the host has AVX2, and the area is aligned and holds all three components.
            // The default x87 state and MXCSR are put back.
            unsafe {
                asm!(
                    "xrstor64 [r8]",
                    $instruction,
                    "mov rax, r9",
                    "syscall",
                    "mov eax, {all}",
                    "xsave64 [r8]",
                    "fninit",
                    "ldmxcsr [r10]",
                    "vzeroupper",
                    all = const ALL,
                    in("rax") ALL,
                    in("rdx") 0,
                    in("rdi") &raw const nap,
                    in("rsi") 0,
                    in("r8") &raw mut area,
                    in("r9") call,
                    in("r10") &raw const initial,
                    clobber_abi("sysv64"),
                );
            }
            u64::from(area.0[xsave::HEADER])
        }
    };
}

pub(super) fn measure() -> InUse {
    if super::level() < Level::V3 {
        return InUse::Unknown;
    }
    let initial = Fpu::default();
    let flagged = Fpu {
        mxcsr: initial.mxcsr | 1,
        ..initial
    };
    let full = Fpu {
        st: [1; 8],
        xmm: [1; 16],
        upper: [1; 16],
        ..initial
    };
    // Each has the components that then differ from their initial values.
    let probes: [(&dyn Fn(bool) -> u64, u64); 8] = [
        (&probe!(initial, 0, "nop"), 0),
        (&probe!(initial, ALL, "nop"), 0),
        (&probe!(initial, 0, "vpaddb ymm1, ymm2, ymm2"), 0),
        (&probe!(initial, 0, "paddb xmm1, xmm2"), 0),
        (&probe!(flagged, ALL, "nop"), SSE),
        (&probe!(full, AVX, "nop"), AVX),
        (&probe!(full, ALL, "vzeroupper"), X87 | SSE),
        (&probe!(full, ALL, "vzeroall"), X87),
    ];
    let fits = |expected: fn(u64) -> u64| {
        let all_fit = |sleeps| {
            let mut probes = probes.iter();
            probes.all(|&(probe, changed)| probe(sleeps) == expected(changed))
        };
        all_fit(false) && all_fit(true)
    };
    if fits(|_| ALL) {
        InUse::Always
    } else if fits(|changed| changed) {
        InUse::WhenChanged
    } else {
        InUse::Unknown
    }
}

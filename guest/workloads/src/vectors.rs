//! AVX, XSAVE, and the instructions whose results differ between CPUs.

use core::arch::asm;
use core::arch::x86_64::__cpuid;

use crate::linux::{self, Context, Result};

#[repr(C, align(64))]
struct Area([u64; 104]);

/// In words of an XSAVE area.
const HEADER: usize = 64;
const YMM0_UPPER: usize = 72;

fn has_avx() -> bool {
    const ENABLED_AVX: u32 = 1 << 27 | 1 << 28;
    __cpuid(1).ecx & ENABLED_AVX == ENABLED_AVX
}

/// Runs XSAVE in user mode across sleeps, as glibc's lazy binding may. Then it loops with its only
/// progress in the upper half of a YMM register.
pub fn avx(milliseconds: usize) -> Result {
    extern "C" fn report(_: i32, _: usize, context: &Context) {
        // SAFETY: with AVX, a signal's frame has a whole XSAVE area.
        let sum = unsafe { context.fpu.as_ptr().add(YMM0_UPPER).read() };
        say!("summed {sum:x} with AVX");
        linux::exit(Ok(()));
    }
    if !has_avx() {
        return crate::loops::sse(milliseconds);
    }
    let mut headers = 0;
    for round in 0..16u32 {
        let mut area = Area([0; _]);
        // SAFETY: the CPU has AVX2.
        unsafe {
            asm!("vzeroall", "vmovd xmm1, {:e}", "vpbroadcastd ymm1, xmm1", in(reg) round & 1,
                clobber_abi("C"));
        }
        linux::sleep(round as usize & 2)?;
        // SAFETY: the area is aligned, and holds these three components.
        unsafe { asm!("xsave [{}]", in(reg) &raw mut area, in("eax") 7, in("edx") 0) };
        headers = headers << 4 | area.0[HEADER];
    }
    say!("saved {headers:x}");

    linux::every(milliseconds, report)?;
    // SAFETY: it touches no memory.
    unsafe {
        asm!(
            "vzeroall",
            "vpcmpeqq xmm1, xmm1, xmm1",
            "vinserti128 ymm1, ymm0, xmm1, 1",
            "2: vpsubq ymm0, ymm0, ymm1",
            "jmp 2b",
            options(noreturn)
        )
    }
}

/// Prints a hash of FSIN, FYL2X and RSQRTPS of this many numbers.
pub fn transcendentals(count: usize) -> Result {
    let mut hash = 0u64;
    for number in 1..=count as u32 {
        let mut results = [0u64; 6];
        // SAFETY: it writes only the results, and leaves the x87's stack empty.
        unsafe {
            asm!(
                "fild dword ptr [{number}]",
                "fld st(0)",
                "fsin",
                "fld st(0)",
                "fstp tbyte ptr [{results}]",
                "fxch",
                "fyl2x",
                "fstp tbyte ptr [{results} + 16]",
                "cvtsi2ss xmm0, dword ptr [{number}]",
                "shufps xmm0, xmm0, 0",
                "rsqrtps xmm0, xmm0",
                "movups [{results} + 32], xmm0",
                number = in(reg) &raw const number,
                results = in(reg) &raw mut results,
                clobber_abi("C"),
            );
        }
        hash = results
            .iter()
            .fold(hash, |hash, word| crate::work::scramble(hash ^ word));
    }
    say!("computed {hash:x}");
    Ok(())
}

//! Loops that make no system call, so that on KVM only a landmark can interrupt them.

use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::linux::{self, Context, Result};

static COUNT: AtomicU64 = AtomicU64::new(0);
static PLACES: AtomicU64 = AtomicU64::new(0);

/// Counts a signal, and adds where it landed to a hash.
extern "C" fn note(_: i32, _: usize, context: &Context) {
    let earlier = PLACES.load(Relaxed).wrapping_mul(31);
    PLACES.store(earlier ^ context.rip ^ context.rax, Relaxed);
    COUNT.fetch_add(1, Relaxed);
}

/// Its only progress is a counter in memory.
pub fn counter(milliseconds: usize) -> Result {
    extern "C" fn report(_: i32, _: usize, _: &Context) {
        say!("counted {}", COUNT.load(Relaxed));
        linux::exit(Ok(()));
    }
    linux::every(milliseconds, report)?;
    // SAFETY: it writes only the counter.
    unsafe { asm!("2: inc qword ptr [{}]", "jmp 2b", in(reg) COUNT.as_ptr(), options(noreturn)) }
}

extern "C" fn report_sums(_: i32, _: usize, context: &Context) {
    let st0 = context.fpu[4];
    let xmm0 = context.fpu[20];
    say!("summed {xmm0:x} {st0:x}");
    linux::exit(Ok(()));
}

/// Its only progress is in an SSE register.
pub fn sse(milliseconds: usize) -> Result {
    linux::every(milliseconds, report_sums)?;
    // SAFETY: it touches no memory.
    unsafe {
        asm!("2: addsd xmm0, xmm1", "jmp 2b", in("xmm0") 0.0, in("xmm1") 1.0, options(noreturn))
    }
}

/// Its only progress is in an x87 register. It takes a tenth of the time, being slow to replay.
pub fn x87(milliseconds: usize) -> Result {
    linux::every(milliseconds.div_ceil(10), report_sums)?;
    // SAFETY: it touches no memory.
    unsafe {
        asm!(
            "fld1",
            "fldz",
            "2: fadd st, st(1)",
            "jmp 2b",
            options(noreturn)
        )
    }
}

/// Takes signals from a timer while it computes.
pub fn signals(milliseconds: usize) -> Result {
    const SIGNALS: usize = 4;
    linux::every(milliseconds.div_ceil(SIGNALS), note)?;
    let mut state = 1u64;
    while COUNT.load(Relaxed) < SIGNALS as u64 {
        state = crate::work::scramble(state);
    }
    let _interrupted = call!(pause);
    say!("signalled {:x} {state:x}", PLACES.load(Relaxed));
    Ok(())
}

/// Spends nearly all its time inside one REP MOVSB.
pub fn long_copy(milliseconds: usize) -> Result {
    const SIZE: usize = 1 << 20;
    let buffer = linux::map(SIZE + 1)?;
    buffer.fill(1);
    linux::every(milliseconds, note)?;
    let mut copies = 0u32;
    while COUNT.load(Relaxed) == 0 {
        copies += 1;
        buffer[SIZE] = copies as u8;
        let start = buffer.as_mut_ptr();
        // SAFETY: both ranges are in the buffer.
        unsafe {
            asm!("rep movsb", inout("rdi") start => _, inout("rsi") start.add(1) => _,
                inout("rcx") SIZE => _);
        }
    }
    say!("copied {copies} {}", buffer[SIZE - 1]);
    Ok(())
}

//! Sleeping, and reading the clock.

use core::arch::x86_64::{__cpuid, __rdtscp, _rdtsc};

use linux_raw_sys::general::SIGSEGV;
use linux_raw_sys::prctl::{PR_SET_TSC, PR_TSC_SIGSEGV};

use crate::linux::{self, Context, Result};

fn now() -> u64 {
    // SAFETY: every x86-64 CPU has it.
    unsafe { _rdtsc() }
}

/// Sleeps for random times. Some are so short that the timer is due before the kernel halts.
pub fn idle(milliseconds: usize) -> Result {
    const NO_SLACK: usize = 1;
    call!(prctl, linux_raw_sys::prctl::PR_SET_TIMERSLACK, NO_SLACK)?;
    let end = now() + milliseconds as u64 * 1_000_000;
    let mut naps = 0;
    while now() < end {
        let mut random = [0u8; 2];
        call!(getrandom, &raw mut random, random.len(), 0)?;
        let [length, scale] = random.map(usize::from);
        linux::sleep(1 + (length << (scale % 5)))?;
        naps += 1;
    }
    say!("napped {naps} times until {}", call!(time, 0)?);
    Ok(())
}

/// Times a hundred laps of this many thousand steps, each of which takes about a nanosecond.
pub fn stopwatch(thousands: usize) -> Result {
    let now = || {
        let mut time = [0u64; 2];
        call!(
            clock_gettime,
            linux_raw_sys::general::CLOCK_MONOTONIC,
            &raw mut time
        )
        .map(|_| time[0] * 1_000_000_000 + time[1])
    };
    let mut laps = [0; 100];
    for lap in &mut laps {
        let start = now()?;
        // SAFETY: it touches no memory.
        unsafe {
            core::arch::asm!("2: imul {0}, {0}", "dec {1}", "jnz 2b",
                inout(reg) 3usize => _, inout(reg) 1000 * thousands => _);
        }
        *lap = now()? - start;
    }
    laps.sort_unstable();
    let [least, tenth, median, most] = [0, 9, 50, 99].map(|rank| laps[rank]);
    say!("timed {least} {tenth} {median} {most}");
    Ok(())
}

/// Reads the time-stamp counter from user mode, and then asks to be refused it.
pub fn counter(_: usize) -> Result {
    extern "C" fn refused(_: i32, _: usize, _: &Context) {
        say!("refused");
        linux::exit(Ok(()));
    }
    let start = now();
    let mut last = start;
    for _ in 0..3000 {
        let before = core::mem::replace(&mut last, now());
        assert!(last > before, "the counter stood still");
    }
    const RDTSCP: u32 = 1 << 27;
    if __cpuid(0x8000_0001).edx & RDTSCP != 0 {
        let mut cpu = u32::MAX;
        // SAFETY: the CPU has it.
        let later = unsafe { __rdtscp(&raw mut cpu) };
        assert!(later > last && cpu == 0, "RDTSCP is wrong");
    }
    linux::sleep(20_000)?;
    let ticks = now() - start;
    assert!(ticks >= 20_000_000, "the counter missed the sleep");
    say!("ticked {ticks}");

    linux::handle(SIGSEGV, refused)?;
    call!(prctl, PR_SET_TSC, PR_TSC_SIGSEGV)?;
    panic!("the counter could still be read: {}", now())
}

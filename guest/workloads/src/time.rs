//! Sleeping, and reading the clock.

use core::arch::x86_64::_rdtsc;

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
    linux::sleep(20_000)?;
    let ticks = now() - start;
    assert!(ticks >= 20_000_000, "the counter missed the sleep");
    say!("ticked {ticks}");

    linux::handle(SIGSEGV, refused)?;
    call!(prctl, PR_SET_TSC, PR_TSC_SIGSEGV)?;
    panic!("the counter could still be read: {}", now())
}

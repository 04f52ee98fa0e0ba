//! Fixed amounts of work, to time. These also run on the host, so they need nothing of a guest's.

use linux_raw_sys::general::MADV_DONTNEED;

use crate::linux::{self, PAGE, Result};
use crate::memory::touch;

pub fn scramble(state: u64) -> u64 {
    (state ^ state >> 7)
        .wrapping_mul(6_364_136_223_846_793_005)
        .wrapping_add(1)
}

pub fn arithmetic(rounds: usize) -> Result {
    let state = (0..rounds * 100_000).fold(1, |state, _| scramble(state));
    say!("worked {state:x}");
    Ok(())
}

pub fn system_calls(rounds: usize) -> Result {
    for _ in 0..rounds * 1000 {
        call!(getppid)?;
    }
    say!("worked");
    Ok(())
}

pub fn fresh_pages(rounds: usize) -> Result {
    let memory = linux::map(256 * PAGE)?;
    for _ in 0..rounds {
        touch(memory);
        call!(madvise, memory.as_mut_ptr(), memory.len(), MADV_DONTNEED)?;
    }
    say!("worked");
    Ok(())
}

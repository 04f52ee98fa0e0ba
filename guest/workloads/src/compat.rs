//! A 32-bit process.

use core::arch::global_asm;
use core::ptr::null;
use core::slice;

use linux_raw_sys::general::AT_EMPTY_PATH;

use crate::linux::{self, Result};

global_asm!(include_str!("compat.s"), options(att_syntax, raw));

unsafe extern "C" {
    static COMPAT_PROGRAM: u8;
    safe static COMPAT_PROGRAM_SIZE: usize;
}

/// Runs the program in `compat.s` from a file in memory.
pub fn run(_: usize) -> Result {
    // SAFETY: the assembler has measured it.
    let program = unsafe { slice::from_raw_parts(&raw const COMPAT_PROGRAM, COMPAT_PROGRAM_SIZE) };
    let file = call!(memfd_create, c"32-bit".as_ptr(), 0)?;
    linux::write(file, program)?;
    let words = [c"32-bit".as_ptr(), null()];
    let failure = call!(
        execveat,
        file,
        c"".as_ptr(),
        &raw const words,
        0,
        AT_EMPTY_PATH
    );
    if failure == Err(syscalls::Errno::ENOEXEC) {
        say!("this kernel runs no i386 programs");
        return Ok(());
    }
    failure.map(drop)
}

//! The loader's calls to Linux. All pass through one instruction, and seccomp allows no other.

use core::arch::{asm, naked_asm};
use core::ffi::CStr;
use core::slice;

use linux_raw_sys::errno::{EBADF, EFAULT, ENOMEM, EPIPE};
use linux_raw_sys::general::*;
use reprise_decree::Errno;

/// Linux's errors come as DECREE's.
pub type Result<T> = core::result::Result<T, Errno>;

#[unsafe(naked)]
pub unsafe extern "C" fn gate() {
    naked_asm!("syscall", "ret")
}

/// Where the kernel sees our calls come from.
pub fn caller() -> u64 {
    gate as *const () as u64 + 2
}

/// Missing arguments are zero.
///
/// # Safety
/// The call must leave the loader's own memory alone, but for what its arguments lend it.
pub unsafe fn call<const N: usize>(number: u32, arguments: [u64; N]) -> Result<u64> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: u64;
    // SAFETY: the caller vouches for the call, which changes no other register.
    unsafe {
        asm!(
            "call {gate}",
            gate = sym gate,
            inout("rax") u64::from(number) => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            out("rcx") _, out("r11") _,
        );
    }
    match result.wrapping_neg() {
        error @ 1..4096 => Err(match error as u32 {
            EBADF => Errno::BadDescriptor,
            EFAULT => Errno::Fault,
            ENOMEM => Errno::NoMemory,
            EPIPE => Errno::BrokenPipe,
            _ => Errno::Invalid,
        }),
        _ => Ok(result),
    }
}

/// One of the options of `prctl` that write no memory.
pub fn set(option: u32, value: u64) -> Result<()> {
    // SAFETY: at most it reads what `value` points to.
    unsafe { call(__NR_prctl, [option.into(), value]) }.map(drop)
}

/// Returns a descriptor, and the file's bytes.
pub fn open(path: &CStr) -> Result<(u32, &'static [u8])> {
    // SAFETY: the kernel picks an unused address, the mapping is never removed, and nobody writes
    // the file.
    unsafe {
        let file = call(__NR_open, [path.as_ptr() as u64])?;
        let size = call(__NR_lseek, [file, 0, SEEK_END.into()])?;
        let start = call(
            __NR_mmap,
            [0, size, PROT_READ.into(), MAP_PRIVATE.into(), file],
        )?;
        Ok((
            file as u32,
            slice::from_raw_parts(start as *const u8, size as usize),
        ))
    }
}

pub fn exit(status: u32) -> ! {
    loop {
        // SAFETY: the call takes no pointers.
        let _ = unsafe { call(__NR_exit_group, [status.into()]) };
    }
}

/// Dies of SIGABRT, or once confined of SIGSYS. Neither can be taken for a crash of the program.
pub fn abort() -> ! {
    // SAFETY: neither call takes a pointer.
    let _ = unsafe { call(__NR_getpid, []).and_then(|pid| call(__NR_kill, [pid, SIGABRT.into()])) };
    exit(1)
}

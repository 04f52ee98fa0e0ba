//! Making a process without copying the agent's address space.

use core::arch::asm;

use rustix::io::{self, Errno};
use rustix::process::{Pid, WaitOptions, waitpid};
use syscalls::Sysno;

use crate::error::check;

/// What the child is to do, and where it leaves the reason if it cannot.
struct Errand<'a> {
    execute: &'a mut dyn FnMut() -> Errno,
    failure: Option<Errno>,
}

/// Runs `execute` in a new process, and returns once that has become another program, or failed to.
///
/// # Safety
/// The child borrows our memory but has its own descriptors, so `execute` must not allocate, panic,
/// or drop anything of ours.
pub unsafe fn spawn(execute: &mut dyn FnMut() -> Errno) -> io::Result<Pid> {
    let mut errand = Errand { execute, failure: None };
    let result: usize;
    // SAFETY: we sleep while the child runs. It never leaves this block, so of the stack it uses only
    // what lies beneath our frames, which without `nostack` is free and aligned for a call.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "call {child}",
            "2:",
            child = sym child,
            inout("rax") Sysno::vfork as usize => result,
            in("rdi") &raw mut errand,
            clobber_abi("C"),
        );
    }
    let pid = Pid::from_raw(check(syscalls::Errno::from_ret(result))? as i32).expect("a child has a number");
    match errand.failure {
        Some(error) => waitpid(Some(pid), WaitOptions::empty()).and(Err(error)),
        None => Ok(pid),
    }
}

extern "C" fn child(errand: &mut Errand) -> ! {
    errand.failure = Some((errand.execute)());
    crate::exit(127)
}

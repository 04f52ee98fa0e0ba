//! Making a process without copying the agent's address space.

use core::arch::asm;

use linux_raw_sys::general::{CLONE_PARENT, CLONE_VFORK, CLONE_VM, SIGCHLD};
use rustix::io::{self, Errno};
use rustix::process::Pid;
use syscalls::Sysno;

use crate::error::check;

/// Whose child a new process is.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Parent {
    Us = 0,
    OurParent = CLONE_PARENT,
}

/// What the child is to do, and where it leaves the reason if it cannot.
struct ChildWork<'a> {
    execute: &'a mut dyn FnMut() -> Errno,
    failure: Option<Errno>,
}

/// Runs `execute` in a new process, and returns once that has become another program, or has ended.
/// One that fails is left to the reaper.
///
/// # Safety
/// The child borrows our memory but has its own descriptors, so `execute` must not allocate, panic,
/// or drop anything of ours.
pub unsafe fn spawn(parent: Parent, execute: &mut dyn FnMut() -> Errno) -> io::Result<Pid> {
    let mut work = ChildWork {
        execute,
        failure: None,
    };
    let result: usize;
    // SAFETY: we sleep while the child runs. It never leaves this block, so of the stack it uses
    // only what lies beneath our frames, which without `nostack` is free and aligned for a call.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r9",
            "call {child}",
            "2:",
            child = sym child,
            inout("rax") Sysno::clone as usize => result,
            in("rdi") (CLONE_VM | CLONE_VFORK | SIGCHLD | parent as u32) as usize,
            // With no stack of its own, it goes on with ours.
            in("rsi") 0_usize,
            in("r9") &raw mut work,
            clobber_abi("C"),
        );
    }
    let pid = Pid::from_raw(check(syscalls::Errno::from_ret(result))? as i32)
        .expect("a child has a number");
    work.failure.map_or(Ok(pid), Err)
}

extern "C" fn child(work: &mut ChildWork) -> ! {
    work.failure = Some((work.execute)());
    crate::exit(127)
}

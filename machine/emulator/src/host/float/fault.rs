//! Which byte of its area FXSAVE touches first.
//!
//! Only a page fault tells. It happens in a child that shares this process's memory but not its
//! signal handlers, so the program that embeds us sees no signal, not even SIGCHLD.

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

static FAULT_ADDRESS: AtomicUsize = AtomicUsize::new(usize::MAX);

pub(super) fn first_touched() -> Option<u16> {
    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: this thread is suspended until the child has exited, so the stack outlives it and the
    // two never use their common thread-local storage at once.
    unsafe {
        let child = libc::clone(
            save_to_null,
            top.cast(),
            libc::CLONE_VM | libc::CLONE_VFORK,
            null_mut(),
        );
        if child > 0 {
            libc::waitpid(child, null_mut(), libc::__WCLONE);
        }
    }
    FAULT_ADDRESS.load(Ordering::Acquire).try_into().ok()
}

extern "C" fn save_to_null(_: *mut c_void) -> c_int {
    // SAFETY: the handler has the signature that SA_SIGINFO asks for, and the first page is never
    // mapped.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        if libc::sigaction(libc::SIGSEGV, &action, null_mut()) == 0 {
            asm!("fxsave64 [{}]", in(reg) 0usize, options(nostack));
        }
    }
    1
}

extern "C" fn on_fault(_: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // SAFETY: a SIGSEGV comes with an address, and `_exit` ends only the child.
    unsafe {
        FAULT_ADDRESS.store(info.si_addr().addr(), Ordering::Release);
        libc::_exit(0);
    }
}

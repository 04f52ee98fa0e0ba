//! The registers with which a probe is stopped by a fault or a timer.
//!
//! The probe runs in a child that shares this process's memory but not its signal handlers, so the
//! program that embeds us sees no signal, not even SIGCHLD.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

/// Where the first signal found a probe.
#[derive(Clone, Copy)]
pub(super) struct Stopped {
    /// The address that faulted, if it was a fault.
    pub address: usize,
    pub rcx: usize,
    pub rdi: usize,
    pub flags: u64,
}

static STOPPED: Mutex<Option<Stopped>> = Mutex::new(None);
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Runs `probe` until a SIGSEGV or a SIGALRM comes. It must not allocate or take a lock, since it
/// is never resumed.
pub(super) fn until_signal(mut probe: &dyn Fn()) -> Option<Stopped> {
    let _turn = ONE_AT_A_TIME.lock().ok()?;
    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: this thread is suspended until the child has exited, so the stack and the probe
    // outlive it, and the two never use their common thread-local storage at once.
    unsafe {
        let flags = libc::CLONE_VM | libc::CLONE_VFORK;
        let child = libc::clone(run_probe, top.cast(), flags, (&raw mut probe).cast());
        if child > 0 {
            libc::waitpid(child, null_mut(), libc::__WCLONE);
        }
    }
    STOPPED.lock().ok()?.take()
}

extern "C" fn run_probe(probe: *mut c_void) -> c_int {
    // SAFETY: the handler has the signature that SA_SIGINFO asks for, and the argument is the one
    // that `until_signal` gave.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        let is_handled = |signal| libc::sigaction(signal, &action, null_mut()) == 0;
        if is_handled(libc::SIGSEGV)
            && is_handled(libc::SIGALRM)
            && libc::sigprocmask(libc::SIG_SETMASK, &action.sa_mask, null_mut()) == 0
        {
            (*probe.cast::<&dyn Fn()>())();
        }
    }
    1
}

extern "C" fn on_signal(_: c_int, info: &libc::siginfo_t, context: &libc::ucontext_t) {
    let register = |index: c_int| context.uc_mcontext.gregs[index as usize] as usize;
    if let Ok(mut stopped) = STOPPED.lock() {
        *stopped = Some(Stopped {
            // SAFETY: the kernel has filled the whole structure, and the address is not followed.
            address: unsafe { info.si_addr() }.addr(),
            rcx: register(libc::REG_RCX),
            rdi: register(libc::REG_RDI),
            flags: register(libc::REG_EFL) as u64,
        });
    }
    // SAFETY: it ends only the child.
    unsafe { libc::_exit(0) }
}

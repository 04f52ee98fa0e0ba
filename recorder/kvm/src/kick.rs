//! Bringing a vCPU out of the guest with a signal.

use std::sync::Arc;

use crate::error::{KvmError, to};

extern "C" fn ignore(_: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}

/// KVM leaves the guest only for a signal that has a handler.
pub(crate) fn install_handler() -> Result<(), KvmError> {
    vmm_sys_util::signal::register_signal_handler(libc::SIGRTMIN(), ignore)
        .map_err(to("install a signal handler"))
}

pub(crate) fn for_this_thread() -> Arc<dyn Fn() + Send + Sync> {
    let process = std::process::id();
    let thread = rustix::thread::gettid().as_raw_nonzero().get();
    Arc::new(move || {
        // SAFETY: this takes no pointer. If the thread is gone it fails, or reaches another of ours
        // with a signal that does nothing.
        unsafe { libc::syscall(libc::SYS_tgkill, process, thread, libc::SIGRTMIN()) };
    })
}

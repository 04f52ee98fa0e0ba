//! From the kernel's first instruction to Rust.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};
use core::panic::PanicInfo;
use core::slice;

use crate::linux;

/// The kernel leaves the stack aligned for a call.
#[unsafe(naked)]
#[cfg_attr(freestanding, unsafe(no_mangle))]
unsafe extern "C" fn _start() {
    naked_asm!("mov rdi, rsp", "call {enter}", enter = sym enter)
}

unsafe extern "C" fn enter(stack: *const usize) -> ! {
    // SAFETY: the stack begins with the number of arguments, and then pointers to C strings.
    let words = unsafe { slice::from_raw_parts(stack.add(1).cast::<*const c_char>(), *stack) };
    // SAFETY: they stay where they are.
    let text = |&word| unsafe { CStr::from_ptr(word) }.to_str().unwrap_or("");
    linux::exit(crate::run(words.iter().map(text)))
}

#[cfg_attr(freestanding, panic_handler)]
fn panic(info: &PanicInfo) -> ! {
    say!("{info}");
    linux::exit(Err(syscalls::Errno::ECANCELED))
}

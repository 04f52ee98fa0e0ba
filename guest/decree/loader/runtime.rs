//! From the kernel's first instruction to Rust, at whatever address the loader was put.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};
use core::panic::PanicInfo;
use core::slice;

use linux_raw_sys::elf::{DT_NULL, DT_RELA, DT_RELASZ, Elf_Rela};

use crate::linux;
use crate::memory::Memory;

/// The kernel leaves the stack aligned for a call.
#[unsafe(naked)]
#[cfg_attr(freestanding, unsafe(no_mangle))]
unsafe extern "C" fn _start() {
    naked_asm!(
        "lea rdi, [rip + __ehdr_start]",
        "lea rsi, [rip + _DYNAMIC]",
        "call {relocate}",
        "mov rdi, rsp",
        "call {enter}",
        relocate = sym relocate,
        enter = sym enter,
    )
}

/// Until this is done, no address in our data may be used. In a static program all are relative to
/// `base`.
unsafe extern "C" fn relocate(base: usize, mut dynamic: *const [usize; 2]) {
    let mut table = base;
    let mut size = 0;
    // SAFETY: the linker made these tables, and they name only words of our own writable data.
    unsafe {
        loop {
            match *dynamic {
                [DT_NULL, _] => break,
                [DT_RELA, offset] => table += offset,
                [DT_RELASZ, bytes] => size = bytes,
                _ => {}
            }
            dynamic = dynamic.add(1);
        }
        for entry in slice::from_raw_parts(table as *const Elf_Rela, size / size_of::<Elf_Rela>()) {
            *((base + entry.r_offset) as *mut usize) = base + entry.r_addend;
        }
    }
}

unsafe extern "C" fn enter(stack: *const usize) -> ! {
    // SAFETY: the stack begins with the number of arguments and pointers to them, and this runs
    // once.
    let (arguments, memory) = unsafe {
        (
            slice::from_raw_parts(stack.add(1).cast::<*const c_char>(), *stack),
            Memory::claim(),
        )
    };
    // SAFETY: each is a C string that stays where it is.
    crate::start(
        memory,
        arguments
            .iter()
            .map(|&word| unsafe { CStr::from_ptr(word) }),
    );
    linux::abort()
}

#[cfg_attr(freestanding, panic_handler)]
fn panic(_: &PanicInfo) -> ! {
    linux::abort()
}

//! What compiled Rust expects of the C library and of `std`.

mod symbols;

use core::arch::naked_asm;
use core::panic::PanicInfo;

use rustix_dlmalloc::GlobalDlmalloc;

#[cfg_attr(freestanding, global_allocator)]
static HEAP: GlobalDlmalloc = GlobalDlmalloc;

#[cfg_attr(freestanding, panic_handler)]
fn panic(info: &PanicInfo) -> ! {
    reprise_agent::print_error(format_args!("reprise-agent: {info}"));
    reprise_agent::exit(101)
}

/// The kernel leaves the stack aligned for a call.
#[unsafe(naked)]
#[cfg_attr(freestanding, unsafe(no_mangle))]
unsafe extern "C" fn _start() {
    naked_asm!("xor ebp, ebp", "call {start}", start = sym crate::start)
}

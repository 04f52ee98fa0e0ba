//! The loader: a 64-bit Linux program that runs one DECREE program in its own address space.
//!
//! It maps the executable below 3 GiB, [confines](confine) itself with seccomp, and enters 32-bit
//! mode. From then on each `int 0x80` raises SIGSYS, whose [handler](trap) carries out the
//! [call](process). No other signal has a handler: the kernel kills a program that faults, and its
//! core dump, which the program cannot forge, tells the referee the registers.
//!
//! The loader that goes into guests is built `freestanding`, as the agent is. Otherwise it serves
//! only to be checked.
#![cfg_attr(freestanding, no_std, no_main)]
#![cfg_attr(
    not(freestanding),
    allow(dead_code, reason = "nothing calls the entry point")
)]

mod confine;
mod linux;
mod memory;
mod process;
mod runtime;
mod select;
#[path = "../../agent/src/runtime/symbols.rs"]
mod symbols;
mod trap;

use core::ffi::CStr;

use linux_raw_sys::general::{__NR_close, __NR_personality};
use linux_raw_sys::prctl::{PR_SET_NAME, PR_SET_THP_DISABLE};
use reprise_decree::{Executable, FLAG_PAGE, Generator, Launch};

use memory::Memory;
use process::Process;

/// Returns only if the program cannot be started.
fn start(mut memory: Memory, mut arguments: impl Iterator<Item = &'static CStr>) -> Option<()> {
    let path = arguments.nth(1)?;
    let launch = Launch::parse(arguments.map_while(|word| word.to_str().ok()))?;
    // One touch of the stack would otherwise cost two megabytes of zeros.
    let _ = linux::set(PR_SET_THP_DISABLE, 1);

    let (file, contents) = linux::open(path).ok()?;
    let executable = Executable::parse(contents).ok()?;
    let mut generator = Generator::new(&launch.seed);
    memory.load(&executable, file).ok()?;
    memory
        .add_constants(FLAG_PAGE, |page| generator.fill(page))
        .ok()?;
    (0..launch.skip).for_each(|_| _ = generator.byte());

    // SAFETY: neither call takes a pointer, and nothing uses the descriptor again.
    unsafe {
        linux::call(__NR_close, [file.into()]).ok()?;
        linux::call(__NR_personality, [launch.role.personality().into()]).ok()?;
    }
    let name = path.to_bytes().rsplit(|&letter| letter == b'/').next()?;
    linux::set(PR_SET_NAME, name.as_ptr() as u64).ok()?;
    // The agent gives us descriptors without a gap, so the first free one was their number.
    trap::run(
        Process {
            memory,
            generator,
            launch,
            descriptors: file,
        },
        executable.entry,
    )
    .ok()
}

#[cfg(not(freestanding))]
fn main() {
    eprintln!("reprise-loader runs only inside a guest; use `reprise cgc`");
}

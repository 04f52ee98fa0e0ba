//! The little of a C library that the workloads need.

use core::arch::naked_asm;
use core::ffi::CStr;
use core::fmt::{self, Write};
use core::slice;

use linux_raw_sys::general::*;
use syscalls::Errno;

pub type Result<T = ()> = core::result::Result<T, Errno>;

pub const PAGE: usize = 4096;

/// Makes a system call. Each use hands the kernel only memory that is its to lend.
macro_rules! call {
    ($name:ident $(, $argument:expr)*) => {
        // SAFETY: as above. The process runs one workload, and shares its memory with no other.
        unsafe { syscalls::syscall!(syscalls::Sysno::$name $(, $argument)*) }
    };
}

/// Prints a line in one write.
macro_rules! say {
    ($($text:tt)*) => { $crate::linux::print_line(format_args!($($text)*)) };
}

struct Line {
    bytes: [u8; 256],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes[self.length..].get_mut(..text.len());
        room.ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.length += text.len();
        Ok(())
    }
}

pub fn print_line(text: fmt::Arguments) {
    let mut line = Line {
        bytes: [0; 256],
        length: 0,
    };
    // Whoever runs a workload checks what it prints.
    let _ = writeln!(line, "{text}");
    let _ = write(1, &line.bytes[..line.length]);
}

pub fn open(path: &CStr, flags: u32) -> Result<usize> {
    call!(open, path.as_ptr(), flags)
}

pub fn read(file: usize, bytes: &mut [u8]) -> Result<usize> {
    call!(read, file, bytes.as_mut_ptr(), bytes.len())
}

pub fn write(file: usize, bytes: &[u8]) -> Result<usize> {
    call!(write, file, bytes.as_ptr(), bytes.len())
}

/// The status is the error's number.
pub fn exit(result: Result) -> ! {
    loop {
        let _ = call!(exit_group, result.err().map_or(0, Errno::into_raw));
    }
}

/// Zeros that no page backs yet. They may be run as code, and are never given back.
pub fn map(size: usize) -> Result<&'static mut [u8]> {
    let rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    let start = call!(mmap, 0, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, 0, 0)?;
    // SAFETY: the kernel has just made it.
    Ok(unsafe { slice::from_raw_parts_mut(start as *mut u8, size) })
}

pub fn sleep(microseconds: usize) -> Result {
    let time = [microseconds / 1_000_000, microseconds % 1_000_000 * 1000];
    call!(nanosleep, &raw const time, 0).map(drop)
}

pub struct Child(usize);

impl Child {
    pub fn start(run: impl FnOnce() -> Result) -> Result<Self> {
        match call!(fork)? {
            0 => exit(run()),
            pid => Ok(Self(pid)),
        }
    }

    pub fn wait(self) -> Result {
        let mut status = 0i32;
        call!(wait4, self.0, &raw mut status, 0, 0)?;
        match (status & 0x7f, status >> 8) {
            (0, 0) => Ok(()),
            (0, error) => Err(Errno::new(error)),
            _ => Err(Errno::EINTR),
        }
    }
}

/// The start of what a signal's handler is told of the code that it interrupted.
#[repr(C)]
pub struct Context {
    head: [u64; 5],
    r8_to_rdx: [u64; 13],
    pub rax: u64,
    rcx_and_rsp: [u64; 2],
    pub rip: u64,
    pub flags: u64,
    rest: [u64; 5],
    /// What FXSAVE stored.
    pub fpu: &'static [u64; 64],
}

pub type Handler = extern "C" fn(i32, usize, &Context);

#[unsafe(naked)]
unsafe extern "C" fn return_from_handler() {
    naked_asm!("mov eax, {}", "syscall", const __NR_rt_sigreturn)
}

pub fn handle(signal: u32, handler: Handler) -> Result {
    let flags = SA_SIGINFO | SA_RESTART | SA_RESTORER;
    let restorer = return_from_handler as *const ();
    let action = [handler as usize, flags as usize, restorer.addr(), 0];
    call!(rt_sigaction, signal, &raw const action, 0, 8).map(drop)
}

/// Calls `handler` from a timer, again and again.
pub fn every(milliseconds: usize, handler: Handler) -> Result {
    handle(SIGALRM, handler)?;
    let period = [milliseconds / 1000, milliseconds % 1000 * 1000];
    let timer = [period; 2];
    call!(setitimer, ITIMER_REAL, &raw const timer, 0).map(drop)
}

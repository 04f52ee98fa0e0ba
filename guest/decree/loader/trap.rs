//! Passing between the program and the loader. A signal brings us here, and `rt_sigreturn` takes us
//! there, even the first time. So the program finds nothing of ours in any register.

use core::arch::{asm, naked_asm};
use core::mem::{self, offset_of};

use linux_raw_sys::general::*;
use reprise_decree::{Call, Errno, FLAG_PAGE, STACK};

use crate::confine::confine;
use crate::linux::{self, Result};
use crate::process::Process;

/// Linux's selectors for 32-bit code, and for all data.
const CODE: u16 = 0x23;
const DATA: u16 = 0x2b;
const INTERRUPTS_ON: u64 = 0x202;
const ALIGNMENT_CHECKS: u32 = 1 << 18;

/// The kernel's `struct ucontext`.
#[repr(C)]
struct Context {
    _flags_and_link: [u64; 2],
    signal_stack: stack_t,
    _r8_to_r15: [u64; 8],
    rdi: u64,
    rsi: u64,
    _rbp: u64,
    rbx: u64,
    rdx: u64,
    rax: u64,
    rcx: u64,
    rsp: u64,
    rip: u64,
    rflags: u64,
    /// CS, GS, FS and SS.
    selectors: [u16; 4],
    /// Among these a null stands for the x87 and SSE state after a reset, and a zero for no blocked
    /// signal.
    _rest: [u64; 14],
}

const _: () = assert!(offset_of!(Context, rip) == 168 && size_of::<Context>() == 304);

/// The kernel's `siginfo_t` for SIGSYS. The saved RAX and RIP will not do: a number such as -513
/// looks to the kernel like a call that is to be restarted.
#[repr(C)]
struct Trap {
    _signal: [u32; 4],
    next_instruction: u64,
    number: u32,
}

/// It lives in the frame of [`run`], which is never left.
static mut PROCESS: *mut Process = core::ptr::null_mut();

/// Returns only if the process cannot be confined.
pub fn run(mut process: Process, entry: u32) -> Result<()> {
    static mut SIGNAL_STACK: [u8; 32 << 10] = [0; _];

    // SAFETY: zeros are valid for numbers and raw pointers.
    let blank: Context = unsafe { mem::zeroed() };
    let context = Context {
        signal_stack: stack_t {
            ss_sp: (&raw mut SIGNAL_STACK).cast(),
            ss_flags: 0,
            ss_size: 32 << 10,
        },
        rcx: FLAG_PAGE.start.into(),
        rsp: (STACK.end - 4).into(),
        rip: entry.into(),
        rflags: INTERRUPTS_ON,
        selectors: [CODE, 0, 0, DATA],
        ..blank
    };
    // SAFETY: no handler runs before the program does, and 64-bit code without threads uses no
    // segment.
    unsafe {
        PROCESS = &raw mut process;
        handle(SIGSYS, on_trap as *const () as u64)?;
        handle(SIGPIPE, IGNORE)?;
        asm!(
            "mov ds, {0:e}", "mov es, {0:e}", "mov fs, {0:e}", "mov gs, {0:e}",
            in(reg) u32::from(DATA)
        );
    }
    confine()?;
    resume(&context)
}

const IGNORE: u64 = 1;

/// # Safety
/// `handler` is [`IGNORE`], or a function that ends with [`resume`].
unsafe fn handle(signal: u32, handler: u64) -> Result<()> {
    // The kernel insists on a restorer, which is never reached.
    let action = [
        handler,
        (SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTORER).into(),
        0,
        0,
    ];
    // SAFETY: the call reads the action.
    unsafe {
        linux::call(
            __NR_rt_sigaction,
            [signal.into(), &raw const action as u64, 0, 8],
        )
    }
    .map(drop)
}

/// The kernel leaves us the program's flags, which may have turned alignment checks on.
#[unsafe(naked)]
unsafe extern "C" fn on_trap() {
    naked_asm!(
        "test dword ptr [rdx + {saved}], {checks}",
        "jz {serve}",
        "push 0",
        "popfq",
        "jmp {serve}",
        saved = const offset_of!(Context, rflags),
        checks = const ALIGNMENT_CHECKS,
        serve = sym serve,
    )
}

extern "C" fn serve(_signal: i32, trap: &Trap, context: &mut Context) -> ! {
    // SAFETY: `run` has set it, and we make no call that traps.
    let process = unsafe { &mut *PROCESS };
    let arguments = [
        context.rbx,
        context.rcx,
        context.rdx,
        context.rsi,
        context.rdi,
    ]
    .map(|value| value as u32);
    let outcome = Call::decode(trap.number, arguments)
        .ok_or(Errno::NoCall)
        .and_then(|call| process.serve(call));
    context.rax = outcome.map_or_else(|error| error as u64, |()| 0);
    context.rip = trap.next_instruction;
    resume(context)
}

fn resume(context: &Context) -> ! {
    // SAFETY: the call reads the context at the stack pointer, and nothing of ours runs after it.
    unsafe {
        asm!(
            "mov rsp, {context}",
            "jmp {gate}",
            context = in(reg) context,
            gate = sym linux::gate,
            in("rax") __NR_rt_sigreturn,
            options(noreturn),
        )
    }
}

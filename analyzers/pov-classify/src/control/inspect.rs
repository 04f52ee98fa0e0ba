//! What the running process's code and stack say about an address.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::TaskStruct;
use reprise_pass::{Abi, Executed, Fault, Guest, StrayReturn, SystemCall, VirtAddr};

use crate::unwind::Unwinder;

/// How many words of a stack are sampled for return addresses, and how many of those tell callers
/// apart.
const STACK_SAMPLE: u64 = 64;
const CALLERS_SAMPLE: usize = 4;
const LONGEST_CALL: usize = 8;
/// The usual limit on a stack.
const STACK_SIZE: u64 = 8 << 20;
/// What a signal's handler returns to, in 64-bit and in 32-bit programs.
const RESTORERS: [&[u8]; 4] = [
    b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
    b"\xb8\x0f\0\0\0\x0f\x05",
    b"\x58\xb8\x77\0\0\0\xcd\x80",
    b"\xb8\xad\0\0\0\xcd\x80",
];

/// The bytes of the instruction at this address, as text.
pub fn first_instruction(address: VirtAddr, guest: &Guest) -> String {
    let mut code = [0; 16];
    guest.read_user(address, &mut code);
    let length = Decoder::new(64, &code, DecoderOptions::NONE).decode().len();
    format!("{:02x?}", &code[..length])
}

/// Where in their pages the newest return addresses on this stack point. That is the same wherever
/// a program is loaded, and mostly differs between the ways to one call.
pub fn callers(stack: u64, guest: &Guest) -> Vec<usize> {
    let width = if stack >> 32 == 0 { 4 } else { 8 };
    let words = (0..STACK_SAMPLE)
        .map(|index| VirtAddr(guest.user_word(VirtAddr(stack) + index * width, width as usize)));
    let is_held = |word| {
        guest
            .physical(word)
            .is_some_and(|address| guest.ram.holds(address))
    };
    let returns =
        words.filter(|&word| is_held(word) && follows_call(word, 8 * width as u32, guest));
    returns.take(CALLERS_SAMPLE).map(VirtAddr::offset).collect()
}

pub fn has_runnable_stack(task: TaskStruct) -> Result<bool, Fault> {
    let Some(mm) = task.mm()? else {
        return Ok(false);
    };
    let stack = mm.mapping_at(VirtAddr(task.user_registers()?.gpr[RSP]))?;
    stack.map_or(Ok(false), |stack| Ok(stack.permissions()?.execute))
}

/// Whether a call may make the stack executable: `execve`, `execveat`, `mprotect` and
/// `pkey_mprotect`.
pub fn may_open_stack(call: &SystemCall) -> bool {
    matches!(
        (call.abi, call.number),
        (Abi::X86_64, 59 | 322 | 10 | 329) | (Abi::I386, 11 | 358 | 125 | 380)
    )
}

/// Whether an address is in the mapping that holds the running thread's stack. All other memory
/// that can run was loaded or allocated as code.
pub fn is_on_stack(address: VirtAddr, guest: &Guest) -> bool {
    let stack = VirtAddr(guest.cpu.gpr[RSP]);
    let mapping = || {
        let memory = guest.memory()?;
        let mapping = memory
            .current()
            .ok()?
            .mm()
            .ok()??
            .mapping_at(address)
            .ok()??;
        Some(mapping.start().ok()?..mapping.end().ok()?)
    };
    address.0.abs_diff(stack.0) < STACK_SIZE
        && mapping().is_some_and(|mapping| mapping.contains(&stack))
}

/// The return address that was replaced, if compiled code both stored it and was to use it. A
/// runtime's own code replaces them freely, and the ledger may have an entry that another process
/// left.
pub fn overwritten(step: &Executed, stray: StrayReturn, guest: &Guest) -> Option<VirtAddr> {
    stray.expected.filter(|&expected| {
        guest.symbolize(expected).is_some()
            && follows_call(expected, step.bitness, guest)
            && !may_jump_by_return(step, guest)
    })
}

/// Whether a return is in code that uses one as a jump.
fn may_jump_by_return(step: &Executed, guest: &Guest) -> bool {
    let Some(location) = guest.symbolize(step.pc()) else {
        return true;
    };
    let switches_context = matches!(
        location.symbol.as_deref(),
        Some("setcontext" | "swapcontext")
    );
    let mut before = [0; 4];
    guest.read_user(VirtAddr(step.pc().0.wrapping_sub(4)), &mut before);
    // A retpoline ends with `mov [rsp], register`, and Go's preemption with `popf; pop rbp`.
    let is_retpoline = matches!(before, [0x48 | 0x4c, 0x89, mode, 0x24] if mode & 0xc7 == 4);
    let ends_preemption = before.ends_with(&[0x9d, 0x5d]);
    let is_runtime = || {
        let images = guest.memory()?.current().ok()?.mm().ok()??.images().ok()?;
        let unwinder = Unwinder {
            guest,
            images: &images,
            width: u64::from(step.bitness / 8),
        };
        Some(unwinder.is_runtime_code(step.pc().0))
    };
    switches_context || is_retpoline || ends_preemption || is_runtime() == Some(true)
}

/// Every goroutine returns into the middle of Go's `goexit`, which is `nop; call; nop`.
pub fn ends_goroutine(target: VirtAddr, guest: &Guest) -> bool {
    let mut code = [0; 7];
    guest.read_user(VirtAddr(target.0.wrapping_sub(1)), &mut code);
    matches!(code, [0x90, 0xe8, _, _, _, _, 0x90])
}

/// Whether the running process may run what is at this address, and it is not its stack.
pub fn is_code(address: VirtAddr, guest: &Guest) -> bool {
    let is_executable = || {
        let memory = guest.memory()?;
        let mm = memory.current().ok()?.mm().ok()??;
        Some(mm.mapping_at(address).ok()??.permissions().ok()?.execute)
    };
    is_executable() == Some(true) && !is_on_stack(address, guest)
}

/// Whether the bytes before this address can be read as a call.
pub fn follows_call(target: VirtAddr, bitness: u32, guest: &Guest) -> bool {
    (2..=LONGEST_CALL).any(|length| {
        let code = &mut [0; LONGEST_CALL][..length];
        let is_read =
            guest.read_user(VirtAddr(target.0.wrapping_sub(length as u64)), code) == length;
        let instruction = Decoder::new(bitness, code, DecoderOptions::NONE).decode();
        is_read
            && instruction.len() == length
            && matches!(
                instruction.flow_control(),
                FlowControl::Call | FlowControl::IndirectCall
            )
    })
}

/// Whether the code there is the `sigreturn` that a signal's handler returns to.
pub fn ends_handler(target: VirtAddr, guest: &Guest) -> bool {
    let mut code = [0; 16];
    guest.read_user(target, &mut code);
    RESTORERS.iter().any(|restorer| code.starts_with(restorer))
}

//! The frame that the kernel puts on a thread's stack to run a signal's handler.
//!
//! It holds the registers of the code that the signal interrupted, as a `struct sigcontext`. The
//! handler may change them, and `sigreturn` then goes on from wherever they point.

use reprise_pass::bits::gpr::{RCX, RDX, RSP};
use reprise_pass::{Guest, VirtAddr};

/// The index in a `sigcontext` of each general register, in encoding order.
const REGISTERS_64: [u64; 16] = [13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7];
const REGISTERS_32: [u64; 8] = [11, 10, 9, 8, 7, 6, 5, 4];
const PC_64: u64 = 16;
const PC_32: u64 = 14;
/// The indexes in a `ucontext` of the alternate stack's address, of its size, and of the
/// `sigcontext`.
const ALTERNATE_STACK: u64 = 2;
const ALTERNATE_SIZE: u64 = 4;
const CONTEXT: u64 = 5;
/// No handler is taken to use more of a thread's own stack.
const HANDLER_STACK: u64 = 1 << 20;

/// Where a thread is, and what its general registers hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context {
    pub pc: VirtAddr,
    /// In encoding order.
    pub registers: [u64; 16],
}

pub struct SignalFrame {
    /// The stack pointer as the handler begins, and the lowest that it may have.
    top: u64,
    bottom: u64,
    /// The address of the `sigcontext`, and the size of its words.
    context: VirtAddr,
    width: u64,
}

impl SignalFrame {
    /// For the running thread, given the registers with which its handler is about to begin.
    pub fn new(registers: &[u64; 16], guest: &Guest) -> Self {
        let top = registers[RSP];
        // The `ucontext` is the handler's third argument. A 32-bit handler without SA_SIGINFO has
        // none, and its `sigcontext` follows the return address and the signal's number.
        let (width, ucontext) = if registers[RDX] == top.wrapping_add(8) {
            (8, registers[RDX])
        } else {
            (4, registers[RCX])
        };
        let mut frame = Self {
            top,
            bottom: top.saturating_sub(HANDLER_STACK),
            context: VirtAddr(top) + 8,
            width,
        };
        if ucontext != 0 {
            let ucontext = VirtAddr(ucontext);
            frame.context = ucontext + CONTEXT * width;
            let alternate = frame.word(ucontext, ALTERNATE_STACK, guest);
            if top.wrapping_sub(alternate) < frame.word(ucontext, ALTERNATE_SIZE, guest) {
                frame.bottom = alternate;
            }
        }
        frame
    }

    /// What the frame holds now.
    pub fn saved(&self, guest: &Guest) -> Context {
        let indexes: &[u64] = match self.width {
            8 => &REGISTERS_64,
            _ => &REGISTERS_32,
        };
        let mut registers = [0; 16];
        for (register, &index) in registers.iter_mut().zip(indexes) {
            *register = self.word(self.context, index, guest);
        }
        Context {
            pc: self.saved_pc(guest),
            registers,
        }
    }

    pub fn saved_pc(&self, guest: &Guest) -> VirtAddr {
        let index = if self.width == 8 { PC_64 } else { PC_32 };
        VirtAddr(self.word(self.context, index, guest))
    }

    /// Whether a thread with this stack pointer may still be in the handler.
    pub fn encloses(&self, stack_pointer: u64) -> bool {
        (self.bottom..=self.top).contains(&stack_pointer)
    }

    fn word(&self, array: VirtAddr, index: u64, guest: &Guest) -> u64 {
        guest.user_word(array + index * self.width, self.width as usize)
    }
}

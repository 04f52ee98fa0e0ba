//! `struct pt_regs`: the registers that a task left in user mode.

use reprise_pc::VirtAddr;

use super::TaskStruct;
use crate::{Memory, Result};

/// A kernel that can use FRED keeps this much free at a stack's top.
const FRED_PADDING: u64 = 16;
/// The kernel's `struct pt_regs`.
type Saved = [u64; 21];
/// The indices there of RIP, of the flags, and of the general registers in encoding order.
const RIP: usize = 16;
const FLAGS: usize = 18;
const GENERAL: [usize; 16] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];

/// The registers that the kernel saved as a task entered it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserRegisters {
    pub rip: u64,
    pub rflags: u64,
    /// In encoding order.
    pub gpr: [u64; 16],
}

impl UserRegisters {
    /// The size of the `struct pt_regs` that they are read from.
    pub const SAVED_SIZE: u64 = size_of::<Saved>() as u64;
}

impl Memory<'_> {
    /// Reads a `struct pt_regs`. After a fault in the kernel, it holds the kernel's registers.
    pub fn saved_registers(&self, address: VirtAddr) -> Result<UserRegisters> {
        let saved: Saved = self.get(address)?;
        Ok(UserRegisters {
            rip: saved[RIP],
            rflags: saved[FLAGS],
            gpr: GENERAL.map(|index| saved[index]),
        })
    }
}

impl TaskStruct<'_> {
    /// As they were when it last entered the kernel. At a fatal signal, they are those of the
    /// fault.
    pub fn user_registers(self) -> Result<UserRegisters> {
        let has_fred = self
            .memory
            .linux
            .variable("asm_fred_entrypoint_user")
            .is_ok();
        let depth = UserRegisters::SAVED_SIZE + if has_fred { FRED_PADDING } else { 0 };
        self.memory
            .saved_registers(self.stack()?.end + depth.wrapping_neg())
    }
}

//! What the emulator reports of one completed step.

use reprise_pc::cpu::{CpuState, Registers, Table};
use reprise_pc::{PhysAddr, VirtAddr};

use super::Selection;
use super::trail::Encoding;

/// An instruction that has just completed, or an exception or interrupt that has just been
/// delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executed {
    pub action: Action,
    /// How many instructions it counts as: one, or the iterations of a REP that were done at once.
    pub count: u64,
    /// The registers, the privilege level and the code's width as it began.
    pub before: Registers,
    pub user: bool,
    pub bitness: u32,
    /// In order. They are all here if its ring's instructions are hooked, and otherwise only the
    /// watched.
    pub accesses: Vec<Access>,
    pub selection: Selection,
    pub stray_return: Option<StrayReturn>,
    /// The system registers as they were before, if it changed them.
    pub system_registers: Option<Box<SystemRegisters>>,
}

impl Executed {
    /// A report on the instruction that is about to begin, to be filled in as it runs.
    #[inline]
    pub fn starting(state: &CpuState) -> Self {
        Self {
            action: Action::Instruction {
                bytes: [0; 16],
                length: 0,
            },
            count: 0,
            before: state.registers(),
            user: state.cpl() == 3,
            bitness: state.bitness(),
            accesses: Vec::new(),
            selection: Selection::ALL,
            stray_return: None,
            system_registers: None,
        }
    }

    /// The instruction's address, or that of the one which faulted or was interrupted.
    pub fn pc(&self) -> VirtAddr {
        VirtAddr(self.before.rip)
    }

    pub fn encoding(&self) -> Encoding {
        let mut encoding = Encoding::new(self.code().unwrap_or_default(), self.bitness);
        encoding.selection = self.selection;
        encoding
    }

    /// The instruction's bytes, if it is one.
    pub fn code(&self) -> Option<&[u8]> {
        match &self.action {
            Action::Instruction { bytes, length } => Some(&bytes[..usize::from(*length)]),
            _ => None,
        }
    }
}

/// What a step was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Instruction {
        bytes: [u8; 16],
        length: u8,
    },
    /// The instruction did not complete. After a page fault, the address is in CR2.
    Exception {
        vector: u8,
        error: Option<u16>,
    },
    Interrupt {
        vector: u8,
    },
}

/// A load or a store. One of the CPU's that crosses pages counts as two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The virtual address. A device's store has none.
    pub address: Option<VirtAddr>,
    pub physical: PhysAddr,
    pub data: Vec<u8>,
    /// For a store, the bytes that it replaced. A device's registers count as zeros.
    pub replaced: Option<Vec<u8>>,
}

impl Access {
    pub fn is_write(&self) -> bool {
        self.replaced.is_some()
    }

    pub fn span(&self) -> std::ops::Range<PhysAddr> {
        self.physical..self.physical + self.data.len() as u64
    }
}

/// A return to an address that no call had stored in that slot of the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StrayReturn {
    pub slot: PhysAddr,
    /// What the last call to use the slot stored, unless none has since the ledger began.
    pub expected: Option<VirtAddr>,
}

/// The registers that say how the kernel is entered and protected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SystemRegisters {
    pub cr0: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub efer: u64,
    pub gdt: Table,
    pub idt: Table,
    pub star: u64,
    pub lstar: u64,
    pub cstar: u64,
    pub sfmask: u64,
    pub sysenter_cs: u64,
    pub sysenter_esp: u64,
    pub sysenter_eip: u64,
}

impl SystemRegisters {
    pub fn of(state: &CpuState) -> Self {
        let &CpuState {
            cr0,
            cr3,
            cr4,
            efer,
            gdt,
            idt,
            star,
            lstar,
            cstar,
            sfmask,
            ..
        } = state;
        let &CpuState {
            sysenter_cs,
            sysenter_esp,
            sysenter_eip,
            ..
        } = state;
        Self {
            cr0,
            cr3,
            cr4,
            efer,
            gdt,
            idt,
            star,
            lstar,
            cstar,
            sfmask,
            sysenter_cs,
            sysenter_esp,
            sysenter_eip,
        }
    }
}

//! Single bytes of the machine.

use std::fmt;

use reprise_pc::cpu::bits::gpr;
use reprise_pc::cpu::{Fpu, Registers};
use reprise_pc::{PhysAddr, VirtAddr};

/// Where a byte is. Registers go by their number, and then by the byte's, from the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    General(u8, u8),
    Vector(u8, u8),
    /// An x87 register, by its fixed number and not by its place in the stack. MMX names them so
    /// too.
    Float(u8, u8),
    Pc(u8),
    Memory(PhysAddr),
}

/// The fixed number of ST(`index`).
pub(crate) fn float_number(fpu: &Fpu, index: usize) -> u8 {
    ((fpu.status >> 11) as u8 + index as u8) % 8
}

impl Place {
    /// The low `bytes` bytes of a general register.
    pub fn general(register: usize, bytes: u8) -> Vec<Self> {
        (0..bytes)
            .map(|byte| Self::General(register as u8, byte))
            .collect()
    }

    /// The low `bytes` bytes of the instruction pointer.
    pub fn pc(bytes: u8) -> Vec<Self> {
        (0..bytes).map(Self::Pc).collect()
    }

    /// What it holds, if it is part of a register that exists.
    pub fn held(self, registers: &Registers, fpu: &Fpu) -> Option<u8> {
        let (whole, byte, size) = match self {
            Self::General(number, byte) => {
                ((*registers.gpr.get(usize::from(number))?).into(), byte, 8)
            }
            Self::Vector(number, byte @ ..16) => (*fpu.xmm.get(usize::from(number))?, byte, 16),
            Self::Vector(number, byte) => (*fpu.upper.get(usize::from(number))?, byte - 16, 16),
            Self::Float(number, byte) => (
                fpu.st[(0..8).find(|&index| float_number(fpu, index) == number)?],
                byte,
                10,
            ),
            Self::Pc(byte) => (registers.rip.into(), byte, 8),
            Self::Memory(_) => return None,
        };
        (byte < size).then(|| (whole >> (8 * byte)) as u8)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::General(number, byte) => {
                write!(
                    f,
                    "{}[{byte}]",
                    gpr::NAMES.get(usize::from(number)).unwrap_or(&"?")
                )
            }
            Self::Vector(number, byte @ ..16) => write!(f, "xmm{number}[{byte}]"),
            Self::Vector(number, byte) => write!(f, "ymm{number}[{byte}]"),
            Self::Float(number, byte) => write!(f, "fpr{number}[{byte}]"),
            Self::Pc(byte) => write!(f, "rip[{byte}]"),
            Self::Memory(address) => write!(f, "physical {address}"),
        }
    }
}

/// A byte as it is read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Byte {
    pub place: Place,
    /// For memory, the address that the CPU used.
    pub address: Option<VirtAddr>,
    pub value: u8,
}

/// Whether a step read a byte or wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touch {
    Read,
    Write,
}

/// How a byte came by its value. The first four are in order of how much of its source they keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    /// From one other byte, unchanged.
    Copied,
    /// From the bytes in the same position of the operands, as by ADD or XOR.
    Adjusted,
    Computed,
    /// Loaded from a table: from the entry, and from the registers that chose it.
    LookedUp,
    /// From here on, a trail ends. This is the code's own, or comes from what is not followed, such
    /// as flags.
    Constant,
    /// A device stored it or was read for it. The clock is one.
    Device,
    /// It was there when the stretch began.
    Start,
    /// The caller ended the trail, as the byte was read or written.
    Boundary(Touch),
    /// The budget ran out.
    Unfollowed,
}

impl How {
    /// Whether a trail ends here.
    pub fn is_source(self) -> bool {
        self >= Self::Constant
    }
}

//! Which registers an instruction may write, without running it.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use reprise_pc::clock;
use reprise_pc::cpu::bits::gpr::{R11, RAX, RDX, RSP};

use super::Place;

/// A bit for each general and each vector register, one for all x87 registers, and one for RIP.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RegisterSet(u64);

impl RegisterSet {
    const VECTORS: u64 = 0xffff << 16;
    const FLOATS: u64 = 1 << 32;
    pub const PC: Self = Self(1 << 33);
    /// What an interrupt writes.
    pub const DELIVERY: Self = Self(Self::PC.0 | 1 << RSP);

    pub fn of(places: impl Iterator<Item = Place>) -> Self {
        let bit = |place| match place {
            Place::General(number, _) => 1 << number,
            Place::Vector(number, _) => 1 << (16 + number),
            Place::Float(..) => Self::FLOATS,
            Place::Pc(_) => Self::PC.0,
            Place::Memory(_) => 0,
        };
        Self(places.map(bit).fold(0, |set, bit| set | bit))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

pub(super) fn writes(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

pub(super) fn reads(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

/// Whether it is the OUT that stands for RDTSC.
pub(super) fn reads_clock(insn: &Instruction) -> bool {
    insn.mnemonic() == Mnemonic::Out
        && insn.op0_kind() == OpKind::Immediate8
        && u16::from(insn.immediate8()) == clock::READ_PORT
}

/// Keeps the decoder's buffers between instructions.
pub(crate) struct Writes(InstructionInfoFactory);

impl Default for Writes {
    fn default() -> Self {
        Self(InstructionInfoFactory::new())
    }
}

impl Writes {
    pub fn of(&mut self, insn: &Instruction) -> RegisterSet {
        let unlisted = match insn.mnemonic() {
            Mnemonic::Fxrstor | Mnemonic::Fxrstor64 => RegisterSet::VECTORS | RegisterSet::FLOATS,
            Mnemonic::Syscall => 1 << R11,
            Mnemonic::Frstor => RegisterSet::FLOATS,
            _ if insn.fpu_stack_increment_info().increment() < 0 => RegisterSet::FLOATS,
            _ if reads_clock(insn) => 1 << RAX | 1 << RDX,
            _ => 0,
        };
        let bit = |register: Register| match register.full_register() {
            full if full.is_gpr() => 1 << full.number(),
            full if full.is_zmm() => 1 << (16 + full.number() % 16),
            full if full.is_st() || full.is_mm() => RegisterSet::FLOATS,
            _ => 0,
        };
        let written = self
            .0
            .info(insn)
            .used_registers()
            .iter()
            .filter(|used| writes(used.access()));
        RegisterSet(written.fold(unlisted | RegisterSet::PC.0, |set, used| {
            set | bit(used.register())
        }))
    }
}

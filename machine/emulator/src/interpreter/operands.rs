//! Reading and writing an instruction's integer operands.

use iced_x86::{Instruction, OpKind, Register};
use reprise_pc::cpu::bits::gpr;

use super::memory::Pointer;
use super::{Step, mask};
use crate::trap::Outcome;

pub(super) const fn sign_extend(value: u64, size: usize) -> i64 {
    (value << (64 - 8 * size)) as i64 >> (64 - 8 * size)
}

/// The size in bytes of a register or memory operand.
pub(crate) fn operand_size(insn: &Instruction, operand: u32) -> usize {
    match insn.op_kind(operand) {
        OpKind::Register => insn.op_register(operand).size(),
        _ => insn.memory_size().size(),
    }
}

pub(crate) fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

impl Step<'_> {
    pub(super) fn gpr(&self, index: usize, size: usize) -> u64 {
        self.core.state.gpr[index] & mask(size)
    }

    /// A write of four bytes clears the upper half; narrower ones keep the rest.
    pub(super) fn set_gpr(&mut self, index: usize, size: usize, value: u64) {
        let register = &mut self.core.state.gpr[index];
        let kept = if size < 4 { *register & !mask(size) } else { 0 };
        *register = kept | value & mask(size);
    }

    pub(super) fn edx_eax(&self) -> u64 {
        self.gpr(gpr::RDX, 4) << 32 | self.gpr(gpr::RAX, 4)
    }

    pub(super) fn set_edx_eax(&mut self, value: u64) {
        self.set_gpr(gpr::RAX, 4, value);
        self.set_gpr(gpr::RDX, 4, value >> 32);
    }

    /// Reads a general register.
    pub(super) fn register(&self, register: Register) -> u64 {
        let shift = if is_high_byte(register) { 8 } else { 0 };
        self.core.state.gpr[register.full_register().number()] >> shift & mask(register.size())
    }

    pub(super) fn set_register(&mut self, register: Register, value: u64) {
        let index = register.full_register().number();
        if is_high_byte(register) {
            self.set_gpr(index, 2, value << 8 | self.gpr(index, 1));
        } else {
            self.set_gpr(index, register.size(), value);
        }
    }

    /// Where a memory operand points.
    pub(super) fn pointer(&self, operand: u32) -> Pointer {
        self.pointer_with(operand, 0)
    }

    /// The same, where `index` stands for a vector register in the address.
    pub(super) fn pointer_with(&self, operand: u32, index: u64) -> Pointer {
        let value = |register: Register, _, _| {
            Some(match register {
                _ if register.is_gpr() => self.register(register),
                _ if register.is_vector_register() => index,
                _ => 0,
            })
        };
        let offset = self
            .insn
            .virtual_address(operand, 0, value)
            .unwrap_or_default();
        match self.insn.op_kind(operand) {
            OpKind::MemoryESDI | OpKind::MemoryESEDI | OpKind::MemoryESRDI => {
                Pointer::new(Register::ES, offset)
            }
            _ => Pointer::new(self.segment(), offset),
        }
    }

    /// In 64-bit code, every prefix but FS and GS is ignored.
    fn segment(&self) -> Register {
        let mut insn = self.insn;
        if self.core.state.bitness() == 64 && insn.segment_prefix() < Register::FS {
            insn.set_segment_prefix(Register::None);
        }
        insn.memory_segment()
    }

    pub(super) fn size(&self, operand: u32) -> usize {
        operand_size(&self.insn, operand)
    }

    /// Reads a general register or memory, zero-extended, or an immediate, which may be
    /// sign-extended.
    pub(super) fn get(&mut self, operand: u32) -> Outcome<u64> {
        match self.insn.op_kind(operand) {
            OpKind::Register => Ok(self.register(self.insn.op_register(operand))),
            kind if (OpKind::Immediate8..=OpKind::Immediate32to64).contains(&kind) => {
                Ok(self.insn.immediate(operand))
            }
            _ => self.load(self.pointer(operand), self.size(operand)),
        }
    }

    /// Reads an operand that will be written too. It faults as a write, so the write cannot fault.
    pub(super) fn get_for_update(&mut self, operand: u32) -> Outcome<u64> {
        if self.insn.op_kind(operand) != OpKind::Register {
            self.locate(
                self.pointer(operand),
                self.size(operand),
                crate::mmu::Access::Write,
            )?;
        }
        self.get(operand)
    }

    pub(super) fn set(&mut self, operand: u32, value: u64) -> Outcome {
        if self.insn.op_kind(operand) != OpKind::Register {
            return self.store(self.pointer(operand), self.size(operand), value);
        }
        self.set_register(self.insn.op_register(operand), value);
        Ok(())
    }
}

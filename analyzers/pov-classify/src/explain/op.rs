//! An instruction, decoded once for all its runs.

use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpAccess, Register};
use reprise_pass::{Executed, Guest};

use crate::site::Code;

pub struct Op {
    pub code: Code,
    pub instruction: Instruction,
    /// In bytes, of a pointer.
    pub width: u8,
    /// The registers that address what it reads, and what it writes.
    pub addressing: [Vec<Register>; 2],
}

impl Op {
    pub fn decode(bytes: &[u8], step: &Executed, guest: &Guest) -> Self {
        let instruction =
            Decoder::with_ip(step.bitness, bytes, step.pc().0, DecoderOptions::NONE).decode();
        let mut addressing = [Vec::new(), Vec::new()];
        for operand in InstructionInfoFactory::new()
            .info(&instruction)
            .used_memory()
        {
            let ways = match operand.access() {
                OpAccess::Read | OpAccess::CondRead => 0..1,
                OpAccess::Write | OpAccess::CondWrite => 1..2,
                _ => 0..2,
            };
            for registers in &mut addressing[ways] {
                registers.extend(
                    [operand.base(), operand.index()]
                        .into_iter()
                        .filter(|register| register.is_gpr()),
                );
            }
        }
        Self {
            code: Code::at(step.pc(), guest),
            instruction,
            width: step.bitness as u8 / 8,
            addressing,
        }
    }
}

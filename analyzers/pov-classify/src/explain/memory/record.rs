//! One step of a thread, kept so that it can be read backwards.

use std::ops::Range;
use std::rc::Rc;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, OpKind,
    Register,
};
use reprise_pass::bits::gpr::{RBP, RSP};
use reprise_pass::{Executed, Fpu, Place};

use crate::explain::FRAME_SIZE;

/// In [`Decoded::writes`], the bits of the vector registers follow those of the general ones.
const FIRST_VECTOR: usize = 16;

/// An instruction, decoded once for all its runs.
pub struct Decoded {
    pub instruction: Instruction,
    /// A bit for each register that it may write.
    writes: u64,
}

impl Decoded {
    pub fn new(bytes: &[u8], step: &Executed) -> Self {
        let instruction =
            Decoder::with_ip(step.bitness, bytes, step.pc().0, DecoderOptions::NONE).decode();
        let mut writes = 0;
        for used in InstructionInfoFactory::new()
            .info(&instruction)
            .used_registers()
        {
            let register = used.register().full_register();
            match used.access() {
                OpAccess::Read | OpAccess::CondRead => {}
                _ if register.is_gpr() => writes |= 1 << register.number(),
                _ if register.is_vector_register() => {
                    writes |= 1 << (FIRST_VECTOR + register.number());
                }
                _ => {}
            }
        }
        Self {
            instruction,
            writes,
        }
    }
}

/// A buffer that a system call filled or sent.
pub struct Buffer {
    pub is_filled: bool,
    pub span: Range<u64>,
}

/// An instruction in user mode, which may have faulted or been interrupted instead of completing.
pub struct Record {
    pub at: u64,
    pub step: Executed,
    pub decoded: Rc<Decoded>,
    /// Before and after.
    pub fpu: [Rc<Fpu>; 2],
    pub buffers: Box<[Buffer]>,
}

impl Record {
    pub fn instruction(&self) -> &Instruction {
        &self.decoded.instruction
    }

    pub fn is_complete(&self) -> bool {
        self.step.code().is_some()
    }

    /// In bytes, of a pointer.
    pub fn width(&self) -> u64 {
        u64::from(self.step.bitness / 8)
    }

    /// What a general register held as the step began.
    pub fn register(&self, number: usize) -> u64 {
        self.truncate(self.step.before.gpr[number])
    }

    pub fn stack(&self) -> u64 {
        self.register(RSP)
    }

    /// An address, as wide as this code makes it.
    pub fn truncate(&self, address: u64) -> u64 {
        address & u64::MAX >> (64 - self.step.bitness)
    }

    pub fn is_call(&self) -> bool {
        let instruction = self.instruction();
        self.is_complete() && (instruction.is_call_near() || instruction.is_call_near_indirect())
    }

    pub fn is_return(&self) -> bool {
        self.instruction().flow_control() == FlowControl::Return
    }

    pub fn may_write(&self, place: Place) -> bool {
        let bit = match place {
            Place::General(number, _) => usize::from(number),
            Place::Vector(number, _) => FIRST_VECTOR + usize::from(number),
            _ => return false,
        };
        self.is_complete() && self.decoded.writes >> bit & 1 != 0
    }

    /// What it stored, or else loaded, itself or through the kernel.
    pub fn spans(&self, write: bool) -> impl Iterator<Item = Range<u64>> {
        let accesses = self.step.accesses.iter();
        let own = accesses
            .filter(move |access| self.is_complete() && access.is_write() == write)
            .filter_map(|access| {
                let start = access.address?.0;
                Some(start..start.saturating_add(access.data.len() as u64))
            });
        let buffers = self.buffers.iter();
        let moved = buffers.filter(move |buffer| buffer.is_filled == write);
        own.chain(moved.map(|buffer| buffer.span.clone()))
    }

    /// The number of `size` bytes that it stored at this address, or else loaded from it.
    pub fn number_at(&self, write: bool, address: u64, size: usize) -> Option<u64> {
        let mut accesses = self.step.accesses.iter();
        let access = accesses.find(|access| {
            access.is_write() == write && access.address.is_some_and(|start| start.0 == address)
        })?;
        let mut bytes = [0; 8];
        bytes
            .get_mut(..size)?
            .copy_from_slice(access.data.get(..size)?);
        Some(u64::from_le_bytes(bytes))
    }

    /// The address of its operand in memory, unless that is a thread's own variable.
    pub fn operand_address(&self) -> Option<u64> {
        let instruction = self.instruction();
        let operand = instruction
            .op_kinds()
            .position(|kind| kind == OpKind::Memory)?;
        instruction.virtual_address(operand as u32, 0, |register, _, _| match register {
            Register::FS | Register::GS => None,
            _ if register.is_gpr() => Some(self.register(register.full_register().number())),
            _ => Some(0),
        })
    }

    /// Whether its operand in memory begins from the stack pointer or the frame pointer.
    pub fn has_frame_base(&self) -> bool {
        let instruction = self.instruction();
        match instruction.memory_base().full_register() {
            Register::RBP => {
                instruction.memory_displacement64() != 0
                    && self.register(RBP).wrapping_sub(self.stack()) < FRAME_SIZE
            }
            base => base == Register::RSP,
        }
    }

    /// Whether it reached this address by a pointer or an index. Any other access is to a place
    /// that the compiler chose.
    pub fn is_by_pointer(&self, address: u64) -> bool {
        let instruction = self.instruction();
        if !self.buffers.is_empty() || instruction.is_string_instruction() {
            return true;
        }
        let has_pointer = instruction.memory_index().is_gpr()
            || instruction.memory_base().is_gpr() && !self.has_frame_base();
        let is_operand =
            |start| address.wrapping_sub(start) < instruction.memory_size().size() as u64;
        has_pointer && self.operand_address().is_some_and(is_operand)
    }
}

//! The pointer that an address was made from.
//!
//! An address is a sum of terms, each a register or a word of memory times a factor. Going back in
//! time, a step that wrote a term replaces it with the terms that it added up. The search ends for
//! a term that was made in any other way. If exactly one of the results is itself an address, that
//! is the base, and the others are offsets. Pointers that were subtracted cancel, as in `memcpy`
//! and in a collector that moves objects.

use iced_x86::{Mnemonic, OpKind, Register};
use reprise_pass::bits::gpr::{RAX, RBP, RDI, RSI, RSP};
use reprise_pass::{PAGE_SIZE, Place, SeekError};

use super::history::{Access, History};
use super::record::Record;
use super::space::Space;
use super::sum::{Origin, Spot, Sum, Term};

/// A search goes back this many steps.
const STEP_BUDGET: usize = 100_000;

/// Where the address of an access came from.
pub fn origin(history: &mut History, space: &Space, access: Access) -> Result<Origin, SeekError> {
    let record = history.record(access.index);
    let mut search = Search::new(space, access.index);
    let span = record
        .spans(access.write)
        .find(|span| span.contains(&access.address));
    match span {
        // A buffer that is not the call's own argument is in a vector of them.
        Some(buffer) if !record.buffers.is_empty() => match record.register(RSI) == buffer.start {
            true => search.add_pointer(record, RSI, 1),
            false => search.add_constant(buffer.start, 1),
        },
        _ if record.instruction().is_string_instruction() => {
            search.add_pointer(record, if access.write { RDI } else { RSI }, 1);
        }
        _ => search.add_address(record, 1),
    }
    search.run(history)
}

/// Where the register came from by which a step calls or jumps.
pub fn origin_of_target(
    history: &mut History,
    space: &Space,
    index: usize,
) -> Result<Origin, SeekError> {
    let mut search = Search::new(space, index);
    search.add_operand(history.record(index), 0, 1);
    search.run(history)
}

struct Search<'s> {
    space: &'s Space,
    /// That of the step which is being undone.
    index: usize,
    sum: Sum,
}

impl<'s> Search<'s> {
    fn new(space: &'s Space, index: usize) -> Self {
        Self {
            space,
            index,
            sum: Sum::default(),
        }
    }

    fn run(mut self, history: &mut History) -> Result<Origin, SeekError> {
        let last = self.index + STEP_BUDGET;
        while self.sum.is_open()
            && self.index < last
            && let Some(record) = history.reach(self.index + 1)?
        {
            self.index += 1;
            for term in self.sum.take(|term| concerns(self.space, record, term)) {
                if self.space.is_address(term.number()) {
                    self.sum.note_pointer(term.number(), record.at);
                }
                if !self.replace(record, term) {
                    self.sum.settle(term.number(), term.factor);
                }
            }
        }
        Ok(self.sum.origin(self.space))
    }

    /// Adds the terms that a step made this one from, unless it is no sum of them.
    fn replace(&mut self, record: &Record, term: Term) -> bool {
        let instruction = record.instruction();
        let is_first_operand = match term.spot {
            Spot::Register(number @ (RSI | RDI)) if instruction.is_string_instruction() => {
                self.add_pointer(record, number, term.factor);
                return true;
            }
            Spot::Register(RBP) if instruction.mnemonic() == Mnemonic::Leave => {
                return self.add_memory(record, record.register(RBP), term.size, term.factor);
            }
            Spot::Register(RAX) if instruction.mnemonic() == Mnemonic::Cdqe => {
                self.add_register(record, Register::EAX, term.factor);
                return true;
            }
            Spot::Register(number) => {
                let target = instruction.op0_register();
                record.is_complete()
                    && target.is_gpr()
                    && target.full_register().number() == number
                    && target.size() >= term.size.min(4)
            }
            Spot::Memory(address) => {
                let stored = record.spans(true).find(|span| term.overlaps(span));
                let first = stored.map_or(address, |span| span.start.max(address));
                self.pass_through(record, true, first);
                record.number_at(true, address, term.size) == Some(term.value)
            }
        };
        is_first_operand && self.add_operands(record, term)
    }

    fn add_operands(&mut self, record: &Record, term: Term) -> bool {
        let instruction = record.instruction();
        let factor = term.factor;
        let immediate = |operand| Some(instruction.try_immediate(operand).ok()? as i64);
        let is_small = |mask: i64| (0..PAGE_SIZE as i64).contains(&mask);
        let is_aligned = |mask: Option<i64>| mask.is_some_and(is_small);
        let is_pointer = self.space.is_address(term.number());
        match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd => {
                self.add_operand(record, 1, factor)
            }
            Mnemonic::Push | Mnemonic::Inc | Mnemonic::Dec => self.add_operand(record, 0, factor),
            Mnemonic::Pop => self.add_memory(record, record.stack(), term.size, factor),
            Mnemonic::Neg => self.add_operand(record, 0, factor.wrapping_neg()),
            Mnemonic::Add => {
                self.add_operand(record, 1, factor) && self.add_operand(record, 0, factor)
            }
            Mnemonic::Sub => {
                self.add_operand(record, 1, factor.wrapping_neg())
                    && self.add_operand(record, 0, factor)
            }
            Mnemonic::Lea => {
                self.add_address(record, factor);
                true
            }
            Mnemonic::Shl if let Some(count) = immediate(1) => {
                self.add_operand(record, 0, factor.wrapping_shl(count as u32))
            }
            Mnemonic::Imul if let Some(scale) = immediate(2) => {
                self.add_operand(record, 1, factor.wrapping_mul(scale))
            }
            Mnemonic::And if is_pointer && is_aligned(immediate(1).map(|mask| !mask)) => {
                self.add_operand(record, 0, factor)
            }
            Mnemonic::Or if is_pointer && is_aligned(immediate(1)) => {
                self.add_operand(record, 0, factor)
            }
            _ => false,
        }
    }

    fn add_operand(&mut self, record: &Record, operand: u32, factor: i64) -> bool {
        let instruction = record.instruction();
        match instruction.op_kind(operand) {
            OpKind::Register if instruction.op_register(operand).is_gpr() => {
                self.add_register(record, instruction.op_register(operand), factor);
                true
            }
            OpKind::Memory => record.operand_address().is_some_and(|address| {
                self.add_memory(record, address, instruction.memory_size().size(), factor)
            }),
            _ => instruction
                .try_immediate(operand)
                .map(|value| self.add_constant(value, factor))
                .is_ok(),
        }
    }

    /// Adds the terms of the address that a step's operand names.
    fn add_address(&mut self, record: &Record, factor: i64) {
        let instruction = record.instruction();
        let base = instruction.memory_base();
        let displacement = instruction.memory_displacement64();
        if record.has_frame_base() {
            // The displacement says which variable is meant, and so which frame.
            let pointer = record.register(base.full_register().number());
            let variable = record.truncate(pointer.wrapping_add(displacement));
            self.add_constant(variable.max(record.stack()), factor);
        } else {
            self.add_constant(displacement, factor);
            self.add_register(record, base, factor);
        }
        let scale = i64::from(instruction.memory_index_scale());
        self.add_register(
            record,
            instruction.memory_index(),
            factor.wrapping_mul(scale),
        );
    }

    fn add_constant(&mut self, value: u64, factor: i64) {
        if self.space.is_address(value) {
            self.sum.settle(value, factor);
        }
    }

    fn add_register(&mut self, record: &Record, register: Register, factor: i64) {
        if register.is_gpr() {
            let number = register.full_register().number();
            self.add_part(record, number, register.size(), factor);
        }
    }

    fn add_pointer(&mut self, record: &Record, number: usize, factor: i64) {
        self.add_part(record, number, record.width() as usize, factor);
    }

    /// Adds the low `size` bytes of a general register.
    fn add_part(&mut self, record: &Record, number: usize, size: usize, factor: i64) {
        match number {
            RSP => self.add_constant(record.stack(), factor),
            _ => self.sum.add(Term {
                spot: Spot::Register(number),
                size,
                value: record.register(number),
                factor,
            }),
        }
    }

    fn add_memory(&mut self, record: &Record, address: u64, size: usize, factor: i64) -> bool {
        let Some(value) = record.number_at(false, address, size) else {
            return false;
        };
        self.pass_through(record, false, address);
        self.sum.add(Term {
            spot: Spot::Memory(address),
            size,
            value,
            factor,
        });
        true
    }

    fn pass_through(&mut self, record: &Record, write: bool, address: u64) {
        if record.is_by_pointer(address) {
            self.sum.pass_through(Access {
                index: self.index,
                write,
                address,
            });
        }
    }
}

/// Whether a step made this term, or ends the search for it.
fn concerns(space: &Space, record: &Record, term: &Term) -> bool {
    match term.spot {
        // A function may be an allocator, which makes one block's address from another's. None
        // hands out a global variable that is not its own pool.
        Spot::Register(RAX) if record.is_return() => space.variable_at(term.value).is_none(),
        Spot::Register(number) => {
            record.may_write(Place::General(number as u8, 0))
                || record.register(number) != term.value
        }
        Spot::Memory(_) => record.spans(true).any(|span| term.overlaps(&span)),
    }
}

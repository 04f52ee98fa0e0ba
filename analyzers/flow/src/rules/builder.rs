//! What all rules are written with: an instruction's operands as fields, and the common moves.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfo, InstructionInfoFactory, OpKind,
    Register, RflagsBits as Flag,
};
use reprise_replayer::hooks::Selection;
use reprise_replayer::hooks::trail::Encoding;

use super::avx::Half;
use super::lane::Lane;
use super::op::*;
use super::{Bulk, Values, reads, register, writes};
use crate::backward::{How, Touch};
use crate::row::WIDTH;

/// One instruction, and the operations that describe it.
pub struct RuleBuilder<'a> {
    pub insn: Instruction,
    pub info: &'a InstructionInfo,
    pub bitness: u32,
    pub selection: Selection,
    /// While it is set, rules see one half of an AVX instruction as an SSE instruction.
    pub half: Option<Half>,
    pub values: Option<&'a Values<'a>>,
    /// In bytes.
    pub load: usize,
    pub store: usize,
    pub ops: Vec<Op>,
    pub bulk: Option<Bulk>,
}

impl<'a> RuleBuilder<'a> {
    /// An empty encoding stands for the delivery of an interrupt or an exception.
    pub fn describe(
        encoding: &Encoding,
        factory: &'a mut InstructionInfoFactory,
        values: Option<&'a Values<'a>>,
    ) -> Self {
        let code = encoding.bytes();
        let bitness = encoding.bitness;
        let insn = Decoder::new(bitness, code, DecoderOptions::NONE).decode();
        let info = factory.info(&insn);
        let [load, store] = match values {
            Some(values) => [values.loaded.len(), values.stored.len()],
            None => [reads, writes].map(|is| {
                let accesses = info.used_memory().iter().filter(|used| is(used.access()));
                accesses.map(|used| used.memory_size().size()).sum()
            }),
        };
        let mut rule = Self {
            insn,
            info,
            bitness,
            selection: encoding.selection,
            half: None,
            values,
            load,
            store,
            ops: Vec::new(),
            bulk: None,
        };
        if code.is_empty() {
            rule.enter_handler();
        } else if !(rule.control() || rule.integer() || rule.vector() || rule.saved_state()) {
            rule.general();
        }
        rule.clear_upper_half();
        let stack = register(Register::RSP);
        if insn.stack_pointer_increment() != 0 && rule.written() & stack.bit() == 0 {
            rule.adjust(stack, rule.before(stack));
        }
        rule
    }

    /// The [`Field::bit`] of each register that the instruction may write.
    pub fn written(&self) -> u64 {
        let rows = self.ops.iter().flat_map(|op| op.target().rows());
        rows.fold(0, |bits, row| bits | row.bit())
    }

    /// What a field held before the step, if values are given.
    pub fn before(&self, field: Field) -> Option<u128> {
        Some(self.values?.number(Touch::Read, field))
    }

    /// An operand's value. That of an immediate is always known.
    pub fn known(&self, operand: u32) -> Option<u128> {
        match self.insn.try_immediate(self.operand(operand)) {
            Ok(immediate) => Some(immediate.into()),
            Err(_) => self.before(self.source(operand)),
        }
    }

    pub fn emit(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Gives one slot all the labels of these fields.
    pub fn gather(&mut self, slot: Field, fields: impl IntoIterator<Item = Field>) {
        let mut fields = fields.into_iter();
        self.emit(Op::Fill(slot, fields.next().unwrap_or(CONSTANT)));
        fields.for_each(|field| self.emit(Op::Spread(slot, field)));
    }

    pub fn loaded(&self) -> Field {
        LOADED.low(self.load)
    }

    pub fn stored(&self) -> Field {
        STORED.low(self.store)
    }

    /// The instruction's own number for an operand.
    pub fn operand(&self, operand: u32) -> u32 {
        operand + self.half.map_or(0, |half| half.first_source)
    }

    pub fn source(&self, operand: u32) -> Field {
        if let Some(half) = self.half {
            return half.sources[operand as usize];
        }
        match self.insn.op_kind(operand) {
            OpKind::Register => register(self.insn.op_register(operand)),
            _ if self.insn.try_immediate(operand).is_ok() => CONSTANT,
            _ => self.loaded(),
        }
    }

    pub fn target(&self, operand: u32) -> Field {
        if let Some(half) = self.half {
            return half.target;
        }
        match self.insn.op_kind(operand) {
            OpKind::Register => register(self.insn.op_register(operand)),
            _ => self.stored(),
        }
    }

    /// The first operand, to be changed where it is.
    pub fn update(&mut self) -> Field {
        self.assign(self.target(0), self.source(0));
        self.target(0)
    }

    pub fn same_operands(&self) -> bool {
        let [first, second] = [0, 1].map(|operand| self.operand(operand));
        self.insn.op_kind(second) == OpKind::Register
            && self.insn.op_register(first) == self.insn.op_register(second)
    }

    /// What a write of 32 bits to a general register also clears, with it.
    pub fn whole(to: Field) -> Field {
        if to.len == 4 && to.start < GENERAL.len {
            to.part(0, 8)
        } else {
            to
        }
    }

    /// Bytes that `from` lacks become constants.
    pub fn assign(&mut self, to: Field, from: Field) {
        let size = to.size().min(from.size());
        self.emit(Op::Copy(to.low(size), from.low(size)));
        self.emit(Op::Clear(Self::whole(to).above(size)));
    }

    /// The same, for bytes that each come from anywhere.
    pub fn route(&mut self, to: Field, mut row: Vec<Lane>) {
        row.truncate(to.size());
        let spare = SPARE.low(row.len());
        self.emit(Op::Clear(spare));
        for depth in 0..row.iter().map(|lane| lane.from.len()).max().unwrap_or(0) {
            let moves = Vec::from_iter(
                row.iter()
                    .enumerate()
                    .filter_map(|(to, lane)| Some((to, *lane.from.get(depth)?))),
            );
            let continues = |last: &(usize, u16), &(to, from): &(usize, u16)| {
                let begins_row = to % WIDTH == 0 || usize::from(from) % WIDTH == 0;
                (to, from) == (last.0 + 1, last.1 + 1) && !begins_row
            };
            for run in moves.chunk_by(continues) {
                let to = spare.part(run[0].0, run.len());
                let from = Field {
                    start: run[0].1,
                    len: run.len() as u16,
                };
                self.emit(if depth == 0 {
                    Op::Copy(to, from)
                } else {
                    Op::Merge(to, from)
                });
            }
        }
        for (index, lane) in row.iter().enumerate() {
            if matches!(lane.how, How::Adjusted | How::Computed) {
                self.emit(Op::Alter(spare.part(index, 1), lane.how));
            }
        }
        self.assign(to, spare);
    }

    /// The slots of the flags, each with the flags that decide whether it is replaced. AF goes
    /// along with the second.
    const FLAG_SLOTS: [(Field, u32); 3] = [
        (FLAGS.element(1, 0), Flag::CF),
        (
            FLAGS.element(1, 1),
            Flag::OF | Flag::SF | Flag::ZF | Flag::PF,
        ),
        (CONDITIONS, Flag::C0 | Flag::C1 | Flag::C2 | Flag::C3),
    ];

    pub fn flags_read(&self) -> impl Iterator<Item = Field> + use<> {
        let read = self.insn.rflags_read();
        let read = read | if read & Flag::AF != 0 { Flag::ZF } else { 0 };
        Self::FLAG_SLOTS
            .into_iter()
            .filter(move |&(_, flags)| read & flags != 0)
            .map(|(slot, _)| slot)
    }

    /// Gives the flags that the instruction changes the labels of this field.
    pub fn judge(&mut self, from: Field) {
        let insn = self.insn;
        // With a count of zero they stay as they were. A rotation that comes full circle may still
        // change OF.
        let counted = insn.is_string_instruction()
            || self.is_shift() && insn.op_register(insn.op_count() - 1) == Register::CL;
        let replaced = if counted {
            0
        } else {
            insn.rflags_modified() & !insn.rflags_undefined()
        };
        let computed = insn.rflags_written()
            | insn.rflags_undefined()
            | if self.is_shift() { Flag::OF } else { 0 };
        let [(_, carry), (_, others), _] = Self::FLAG_SLOTS;
        if replaced & computed & carry != 0 && replaced & others == others {
            return self.emit(Op::Compare(FLAGS, from));
        }
        for (slot, flags) in Self::FLAG_SLOTS {
            match (replaced & flags == flags, computed & flags != 0) {
                (true, true) => self.emit(Op::Compare(slot, from)),
                (true, false) => self.emit(Op::Clear(slot)),
                (false, true) => {
                    self.emit(Op::Compare(FOLDED, from));
                    self.emit(Op::Merge(slot, FOLDED));
                }
                (false, false) => {}
            }
        }
    }
}

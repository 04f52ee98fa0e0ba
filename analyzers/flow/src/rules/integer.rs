//! Moves, and the arithmetic that leaves bytes recognisable.

use iced_x86::{Mnemonic, Register};

use super::lane::{Lane, bits, lanes};
use super::op::*;
use super::{Bulk, RuleBuilder, register};
use crate::backward::{How, Touch};

/// Which operands of an AND or an OR have a say in one byte of the result.
#[derive(Clone, Copy, PartialEq)]
enum Say {
    Both,
    First,
    Second,
}

impl RuleBuilder<'_> {
    /// Says whether it has a rule for the instruction, as do its siblings.
    pub fn integer(&mut self) -> bool {
        use Mnemonic::*;
        let insn = self.insn;
        let to = self.target(0);
        match insn.mnemonic() {
            _ if insn.is_string_instruction() => return self.string(),
            Mov | Movzx | Movnti => self.assign(to, self.source(1)),
            Movsx | Movsxd => self.extend(to, self.source(1)),
            Cbw => self.extend(register(Register::AX), register(Register::AL)),
            Cwde => self.extend(register(Register::EAX), register(Register::AX)),
            Cdqe => self.extend(register(Register::RAX), register(Register::EAX)),
            Cwd => self.sign(register(Register::DX), register(Register::AX)),
            Cdq => self.sign(register(Register::EDX), register(Register::EAX)),
            Cqo => self.sign(register(Register::RDX), register(Register::RAX)),
            Xlatb => self.assign(register(Register::AL), self.loaded()),
            Bswap | Movbe if to.size() > 2 || insn.mnemonic() == Movbe => {
                self.route(
                    to,
                    lanes(self.source(insn.op_count() - 1))
                        .into_iter()
                        .rev()
                        .collect(),
                );
            }
            Xchg => {
                let one = self.source(0);
                let other = self.source(1);
                self.emit(Op::Copy(SPARE.low(one.size()), one));
                self.assign(to, other);
                self.assign(self.target(1), SPARE);
            }
            Xadd if !self.same_operands() => {
                let old = SPARE.low(to.size());
                self.emit(Op::Copy(old, self.source(0)));
                self.add(Some(1));
                self.assign(self.target(1), old);
            }
            Cmpxchg if let Some(values) = self.values => {
                let old = self.source(0);
                if values.found_zero() {
                    self.assign(to, self.source(1));
                } else {
                    self.assign(self.stored(), old);
                    self.assign(register(Register::RAX).low(old.size()), old);
                }
            }
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns
            | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => match self.values {
                Some(values) => {
                    self.assign(to, self.source(values.holds(insn.condition_code()).into()))
                }
                None => _ = self.combine(self.source(1)),
            },
            Xor | Sub if self.same_operands() => {
                self.assign(to, CONSTANT);
                self.judge(CONSTANT);
            }
            And | Or if self.same_operands() => {
                self.update();
                self.judge(to);
            }
            And => self.bitwise(Some(0)),
            Or => self.bitwise(Some(0xff)),
            Xor => self.bitwise(None),
            Not => _ = self.combine(CONSTANT),
            Test if self.same_operands() => self.judge(self.source(0)),
            Cmp | Test if self.source(1) == CONSTANT => self.judge(self.source(0)),
            Cmp | Test => {
                self.gather(FOLDED, [self.source(0), self.source(1)]);
                self.judge(FOLDED);
            }
            Sbb if self.same_operands() => {
                self.assign(to, CONSTANT);
                self.add(None);
            }
            Add | Adc | Sub | Sbb => self.add(Some(1)),
            Inc | Dec | Neg => self.add(None),
            Imul if insn.op_count() == 2 => self.multiply(self.source(1)),
            Imul if insn.op_count() == 3 => {
                self.assign(to, self.source(1));
                self.multiply(CONSTANT);
            }
            Lea => self.load_address(),
            Shl | Sal | Shr | Sar | Rol | Ror if let Some(count) = self.known(1) => {
                self.judge(self.source(0));
                self.shift(count as u8);
            }
            // A count beyond 16 bits leaves a word undefined.
            Shld | Shrd if let Some(count) = self.known(2).filter(|_| to.size() > 2) => {
                self.gather(FOLDED, [self.source(0), self.source(1)]);
                self.judge(FOLDED);
                self.shift(count as u8);
            }
            _ => return false,
        }
        true
    }

    pub fn is_shift(&self) -> bool {
        use Mnemonic::*;
        matches!(
            self.insn.mnemonic(),
            Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd
        )
    }

    /// The byte that has a number's sign. The zeros above a number that is known to be positive
    /// count as constants, so that they blur nothing that they merge with.
    fn sign_of(&self, number: Field) -> Field {
        match self.before(number.top()) {
            Some(..0x80) => CONSTANT.low(0),
            _ => number.top(),
        }
    }

    /// A sign is a comparison with zero.
    fn sign(&mut self, to: Field, number: Field) {
        self.emit(Op::Compare(to, self.sign_of(number)));
        self.emit(Op::Clear(Self::whole(to).above(to.size())));
    }

    fn extend(&mut self, to: Field, from: Field) {
        self.assign(to, from);
        if self.sign_of(from).size() != 0 {
            self.emit(Op::Compare(
                to.above(from.size()),
                to.low(from.size()).top(),
            ));
        }
    }

    pub fn sign_extended(&self, number: Field, size: usize) -> Vec<Lane> {
        let mut row = lanes(number);
        row.resize(
            size,
            Lane::mixed(How::Computed, &lanes(self.sign_of(number))),
        );
        row
    }

    /// Has the first operand gain the labels of this one, byte by byte, and those of the flags that
    /// are read.
    pub fn combine(&mut self, from: Field) -> Field {
        let to = self.update();
        self.emit(Op::Merge(to.low(from.size()), from.low(to.size())));
        self.flags_read()
            .for_each(|flag| self.emit(Op::Spread(to, flag)));
        to
    }

    /// Adds this operand to the first, or else a small constant.
    fn add(&mut self, operand: Option<u32>) {
        let to = self.combine(operand.map_or(CONSTANT, |operand| self.source(operand)));
        let term = operand.and_then(|operand| self.known(operand));
        self.carry(to, self.known(0).map(|first| first | term.unwrap_or(0)));
        self.judge(to.top());
    }

    fn multiply(&mut self, factor: Field) {
        let to = self.combine(factor);
        self.emit(Op::Carry(to));
        self.judge(to.top());
    }

    /// The carries of a sum. `terms` has the bits that are set in any of its terms, if known.
    pub fn carry(&mut self, sum: Field, terms: Option<u128>) {
        match terms {
            Some(_) => self.adjust(sum, terms),
            None => self.emit(Op::Carry(sum)),
        }
    }

    /// As [`Self::carry`], but a carry is followed only into a byte that is known to be made of
    /// nothing else, so that an offset blurs no address.
    pub fn adjust(&mut self, sum: Field, terms: Option<u128>) {
        self.emit(Op::Alter(sum, How::Adjusted));
        let Some((values, terms)) = self.values.zip(terms) else {
            return;
        };
        let result = values.number(Touch::Write, sum).to_le_bytes();
        let columns = terms.to_le_bytes().into_iter().zip(result);
        for (index, (terms, result)) in columns.enumerate().take(sum.size()).skip(1) {
            if terms == 0 && result != 0 {
                self.emit(Op::Spread(sum.part(index, 1), sum.part(index - 1, 1)));
            }
        }
    }

    fn load_address(&mut self) {
        let to = self.target(0);
        let base = register(self.insn.memory_base());
        let mut index = register(self.insn.memory_index());
        let scale = self.insn.memory_index_scale().ilog2();
        let displacement = u128::from(self.insn.memory_displacement64());
        let terms = self.before(base).zip(self.before(index));
        let terms = terms.map(|(base, index)| base | index << scale | displacement);
        // Where every carry is followed, that covers the bits which the scale moves up.
        if terms.is_some() {
            self.route(SPARE.low(8), bits(&lanes(index), -i64::from(scale), 8));
            index = SPARE.low(8);
        }
        let [first, second] = match index.start == to.start {
            true => [index, base],
            false => [base, index],
        };
        let second = second.low(to.size());
        self.assign(to, first);
        self.emit(Op::Merge(to.low(second.size()), second));
        self.carry(to, terms);
    }

    /// A byte of one operand that is known to be `decisive` leaves the other's no say.
    pub fn bitwise(&mut self, decisive: Option<u8>) {
        let from = self.source(1);
        let operands = [0, 1].map(|operand| self.known(operand).map(u128::to_le_bytes));
        let decides = |bytes: Option<[u8; 16]>, index: usize| {
            bytes.is_some_and(|bytes| Some(bytes[index]) == decisive)
        };
        let say = |index| match operands.map(|bytes| decides(bytes, index)) {
            [false, true] => Say::Second,
            [true, true] if from == CONSTANT => Say::Second,
            [true, false] => Say::First,
            _ => Say::Both,
        };
        let to = self.update();
        let says = Vec::from_iter((0..to.size().min(from.size())).map(say));
        let mut done = 0;
        for run in says.chunk_by(Say::eq) {
            let part = to.part(done, run.len());
            if run[0] == Say::Second {
                self.emit(Op::Clear(part));
            }
            self.emit(match run[0] {
                Say::First => Op::Alter(part, How::Adjusted),
                _ => Op::Merge(part, from.part(done, run.len())),
            });
            done += run.len();
        }
        self.judge(to);
    }

    /// The count is not followed.
    fn shift(&mut self, count: u8) {
        use Mnemonic::*;
        let row = lanes(self.source(0));
        let size = row.len();
        let width = 8 * size.max(1) as i64;
        let count = i64::from(count) % width.max(32);
        let (row, first) = match self.insn.mnemonic() {
            Shr => (row, count),
            Sar => (self.sign_extended(self.source(0), 16), count),
            Ror => ([&row[..], &row].concat(), count % width),
            Rol => ([&row[..], &row].concat(), width - count % width),
            Shrd => ([row, lanes(self.source(1))].concat(), count),
            Shld => ([lanes(self.source(1)), row].concat(), width - count),
            _ => (row, -count),
        };
        self.route(self.target(0), bits(&row, first, size));
    }

    /// A step may be many iterations, or none.
    fn string(&mut self) -> bool {
        use Mnemonic::*;
        let repeats = self.insn.has_rep_prefix() || self.insn.has_repne_prefix();
        let [count, pointers @ ..] = [Register::RCX, Register::RSI, Register::RDI].map(register);
        let moved = |pointer: &Field| {
            self.info
                .used_registers()
                .iter()
                .any(|used| register(used.register()).start == pointer.start)
        };
        let pointers = Vec::from_iter(pointers.into_iter().filter(moved));
        match self.insn.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => self.bulk = Some(Bulk::Pass),
            Stosb | Stosw | Stosd | Stosq => self.bulk = Some(Bulk::Repeat(self.source(1))),
            Lodsb | Lodsw | Lodsd | Lodsq => {
                let loaded = LOADED.low(self.target(0).size());
                if repeats && self.values.is_none() {
                    self.combine(loaded);
                } else if self.load != 0 {
                    self.assign(self.target(0), loaded);
                }
            }
            Insb | Insw | Insd => {
                self.emit(Op::Clear(SUM));
                self.emit(Op::Alter(SUM, How::Device));
                self.bulk = Some(Bulk::Repeat(SUM));
            }
            Cmpsb | Cmpsw | Cmpsd | Cmpsq | Scasb | Scasw | Scasd | Scasq => {
                self.gather(SUM, [self.source(0), LOADED.low(16)]);
                self.judge(SUM);
                self.emit(Op::Spread(count.low(if repeats { 8 } else { 0 }), FLAGS));
            }
            _ => {}
        }
        for pointer in pointers {
            self.adjust(pointer, self.before(pointer));
            // Like a shift's, a count that is known is not followed.
            if repeats && self.values.is_none() {
                self.emit(Op::Spread(pointer, count));
            }
        }
        if repeats {
            self.adjust(count, self.before(count));
        }
        true
    }
}

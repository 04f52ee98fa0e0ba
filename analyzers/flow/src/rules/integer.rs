//! Moves, and the arithmetic that leaves bytes recognisable.

use iced_x86::{Mnemonic, OpKind, Register};

use super::op::*;
use super::{Bulk, RuleBuilder, bits, lanes, register, sign_extend};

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
            Bswap | Movbe if to.size() > 2 => {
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
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns
            | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => _ = self.combine(self.source(1)),
            Xor | Sub if self.same_operands() => {
                self.assign(to, CONSTANT);
                self.judge(CONSTANT);
            }
            And | Or | Xor => self.bitwise(),
            Not => _ = self.update(),
            Test if self.same_operands() => self.judge(self.source(0)),
            Cmp | Test if self.source(1) == CONSTANT => self.judge(self.source(0)),
            Cmp | Test => {
                self.gather(FOLDED, [self.source(0), self.source(1)]);
                self.judge(FOLDED);
            }
            Sbb if self.same_operands() => {
                self.assign(to, CONSTANT);
                self.add(CONSTANT);
            }
            Add | Adc | Sub | Sbb => self.add(self.source(1)),
            Inc | Dec | Neg => self.add(CONSTANT),
            Imul if insn.op_count() == 2 => self.add(self.source(1)),
            Imul if insn.op_count() == 3 => {
                self.assign(to, self.source(1));
                self.add(CONSTANT);
            }
            Lea => {
                let parts = [insn.memory_base(), insn.memory_index()].map(register);
                let [first, second] = if parts[1].start == to.start {
                    [parts[1], parts[0]]
                } else {
                    parts
                };
                let second = second.low(to.size());
                self.assign(to, first);
                self.emit(Op::Merge(to.low(second.size()), second));
                self.emit(Op::Carry(to));
            }
            Shl | Sal | Shr | Sar | Rol | Ror if insn.op1_kind() == OpKind::Immediate8 => {
                self.shift()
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

    fn extend(&mut self, to: Field, from: Field) {
        self.assign(to, from);
        // The sign is a comparison with zero.
        self.emit(Op::Compare(
            to.above(from.size()),
            to.low(from.size()).top(),
        ));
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

    fn add(&mut self, from: Field) {
        let to = self.combine(from);
        self.emit(Op::Carry(to));
        self.judge(to.top());
    }

    fn bitwise(&mut self) {
        let to = self.combine(self.source(1));
        let decisive = match self.insn.mnemonic() {
            Mnemonic::And => Some(0),
            Mnemonic::Or => Some(0xff),
            _ => None,
        };
        let mask = self
            .insn
            .try_immediate(1)
            .map(u64::to_le_bytes)
            .into_iter()
            .flatten();
        let mask = Vec::from_iter(
            mask.take(to.size())
                .map(|byte| Some(byte) == decisive)
                .enumerate(),
        );
        for run in mask
            .chunk_by(|one, other| one.1 == other.1)
            .filter(|run| run[0].1)
        {
            self.emit(Op::Clear(to.part(run[0].0, run.len())));
        }
        self.judge(to);
    }

    fn shift(&mut self) {
        use Mnemonic::*;
        let row = lanes(self.source(0));
        let size = self.source(0).size();
        let width = 8 * size as i64;
        let count = i64::from(self.insn.immediate8()) % width.max(32);
        let (row, first) = match self.insn.mnemonic() {
            Shr => (row, count),
            Sar => (sign_extend(row, 16), count),
            Ror => ([&row[..], &row].concat(), count % width),
            Rol => ([&row[..], &row].concat(), width - count % width),
            _ => (row, -count),
        };
        self.judge(self.source(0));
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
                if repeats {
                    _ = self.combine(loaded)
                } else {
                    self.assign(self.target(0), loaded)
                }
            }
            Cmpsb | Cmpsw | Cmpsd | Cmpsq | Scasb | Scasw | Scasd | Scasq => {
                self.gather(SUM, [self.source(0), LOADED.low(16)]);
                self.judge(SUM);
                self.emit(Op::Spread(count.low(if repeats { 8 } else { 0 }), FLAGS));
            }
            _ => {}
        }
        pointers
            .into_iter()
            .filter(|_| repeats)
            .for_each(|pointer| self.emit(Op::Spread(pointer, count)));
        true
    }
}

//! Moves, and the arithmetic that leaves bytes recognisable.

use iced_x86::{ConditionCode, Mnemonic, OpKind};
use reprise_pc::cpu::bits::gpr::{RAX, RDX};
use reprise_pc::cpu::bits::rflags::{CF, OF, PF, SF, ZF};

use super::lane::{self, Lane, Value};
use super::operands::copies;
use super::{How, Model, Touch};

fn holds(condition: ConditionCode, flags: u64) -> bool {
    use ConditionCode::*;
    let [carry, overflow, parity, sign, zero] = [CF, OF, PF, SF, ZF].map(|flag| flags & flag != 0);
    let less = sign != overflow;
    let negated = matches!(condition, no | ae | ne | a | ns | np | ge | g);
    negated
        != match condition {
            o | no => overflow,
            b | ae => carry,
            e | ne => zero,
            be | a => carry || zero,
            s | ns => sign,
            p | np => parity,
            l | ge => less,
            le | g => less || zero,
            None => true,
        }
}

impl Model<'_> {
    /// Applies the rule for an integer instruction. Returns false if there is none.
    pub fn integer(&mut self) -> bool {
        use Mnemonic::*;
        let insn = self.insn;
        let mnemonic = self.insn.mnemonic();
        if insn.is_string_instruction() {
            return self.string();
        }
        let size = || self.bytes(Touch::Write, 0).len();
        let sum = |terms: &[Value]| lane::sum(terms, &self.bytes(Touch::Write, 0));
        let value = match mnemonic {
            Mov | Movzx | Movnti => self.get(1),
            Movsx | Movsxd => lane::sign_extend(self.get(1), size()),
            Bswap | Movbe => self.get(insn.op_count() - 1).into_iter().rev().collect(),
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns
            | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => {
                self.get(holds(insn.condition_code(), self.of.step.before.rflags).into())
            }
            Xor | Sub | Sbb if self.same_operands() => Value::new(),
            And | Or if self.same_operands() => self.get(0),
            And => lane::bitwise(&self.get(0), &self.get(1), Some(0)),
            Or => lane::bitwise(&self.get(0), &self.get(1), Some(0xff)),
            Xor => lane::bitwise(&self.get(0), &self.get(1), None),
            Add | Adc | Sub | Sbb => sum(&[self.get(0), self.get(1)]),
            Inc | Dec | Neg | Not => sum(&[self.get(0)]),
            Lea => {
                let [base, index] = self
                    .address_registers()
                    .map(|register| copies(self.register(Touch::Read, register)));
                let scaled = lane::bits(&index, -i64::from(insn.memory_index_scale().ilog2()), 8);
                sum(&[
                    base,
                    scaled,
                    lane::constant(insn.memory_displacement64(), 8),
                ])
            }
            Shl | Sal | Shr | Sar | Rol | Ror | Shld | Shrd => self.shift(),
            _ => return self.exchange() || self.accumulator(),
        };
        self.set(0, value);
        true
    }

    pub fn same_operands(&self) -> bool {
        self.insn.op1_kind() == OpKind::Register
            && self.insn.op0_register() == self.insn.op1_register()
    }

    /// The count is not followed.
    fn shift(&self) -> Value {
        use Mnemonic::*;
        let value = self.get(0);
        let size = value.len();
        let width = 8 * value.len().max(1) as i64;
        let count = self.count(self.insn.op_count() - 1) as i64 % width.max(32);
        let (row, first) = match self.insn.mnemonic() {
            Shr => (value, count),
            Sar => (lane::sign_extend(value, 16), count),
            Ror => ([&value[..], &value].concat(), count % width),
            Rol => ([&value[..], &value].concat(), width - count % width),
            Shrd => ([value, self.get(1)].concat(), count),
            Shld => ([self.get(1), value].concat(), width - count),
            _ => (value, -count),
        };
        lane::bits(&row, first, size)
    }

    fn exchange(&mut self) -> bool {
        match self.insn.mnemonic() {
            Mnemonic::Xchg => {
                self.set(0, self.get(1));
                self.set(1, self.get(0));
            }
            Mnemonic::Xadd => {
                self.set(
                    0,
                    lane::sum(&[self.get(0), self.get(1)], &self.bytes(Touch::Write, 0)),
                );
                self.set(1, self.get(0));
            }
            Mnemonic::Cmpxchg if self.of.after.rflags & ZF != 0 => self.set(0, self.get(1)),
            Mnemonic::Cmpxchg => {
                let old = self.get(0);
                self.write(self.memory(Touch::Write), old.clone());
                self.assign(self.general(Touch::Write, RAX, old.len()), old);
            }
            _ => return false,
        }
        true
    }

    fn accumulator(&mut self) -> bool {
        use Mnemonic::*;
        let extended =
            |from, to| lane::sign_extend(copies(self.general(Touch::Read, RAX, from)), to);
        let (register, value) = match self.insn.mnemonic() {
            Cbw => (RAX, extended(1, 2)),
            Cwde => (RAX, extended(2, 4)),
            Cdqe => (RAX, extended(4, 8)),
            Cwd => (RDX, extended(2, 4).split_off(2)),
            Cdq => (RDX, extended(4, 8).split_off(4)),
            Cqo => (RDX, extended(8, 16).split_off(8)),
            Xlatb => (RAX, self.loaded()),
            _ => return false,
        };
        self.assign(self.general(Touch::Write, register, value.len()), value);
        true
    }

    /// A step may be many iterations, or none.
    fn string(&mut self) -> bool {
        use Mnemonic::*;
        match self.insn.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => self.write(self.memory(Touch::Write), self.loaded()),
            Stosb | Stosw | Stosd | Stosq => {
                self.write(self.memory(Touch::Write), self.get(1).into_iter().cycle())
            }
            Lodsb | Lodsw | Lodsd | Lodsq if !self.of.step.accesses.is_empty() => {
                self.set(0, self.loaded())
            }
            Insb | Insw | Insd => self.write(
                self.memory(Touch::Write),
                std::iter::repeat(Lane {
                    how: How::Device,
                    ..Lane::ZERO
                }),
            ),
            _ => {}
        }
        true
    }
}

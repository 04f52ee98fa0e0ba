//! What one step did to each byte: which it wrote, and from which.
//!
//! This runs the step's rule on the names of bytes, as the engine runs it on labels. Flags and
//! branches are not followed, so a value that only they decide is a constant.

use std::collections::BTreeMap;

use iced_x86::{
    Decoder, DecoderOptions, Formatter, Instruction, InstructionInfoFactory, IntelFormatter,
    Register,
};
use reprise_pc::cpu::{Fpu, Registers};
use reprise_replayer::hooks::Executed;

use super::{Byte, How, Touch};
use crate::row::WIDTH;
use crate::rules::lane::Lane;
use crate::rules::op::*;
use crate::rules::{Bulk, RuleBuilder, Values, register};

/// A step with all of its accesses, and the registers on both sides of it.
pub struct Transition<'a> {
    pub step: &'a Executed,
    pub after: Registers,
    /// Before and after.
    pub fpu: [&'a Fpu; 2],
}

/// The writing of one byte.
#[derive(Clone, Debug)]
pub struct Effect {
    pub to: Byte,
    pub how: How,
    /// As they were before the step.
    pub from: Vec<Byte>,
    /// If one of those may be a table's entry, the low bytes of the registers that chose it.
    pub index: Vec<Byte>,
}

/// The instruction in Intel's syntax, with numbers as C writes them.
pub fn disassemble(instruction: &Instruction) -> String {
    let mut formatter = IntelFormatter::new();
    let mut text = String::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    formatter.format(instruction, &mut text);
    text
}

impl Transition<'_> {
    /// It is invalid if the step is an interrupt or an exception.
    pub(crate) fn instruction(&self) -> Instruction {
        let code = self.step.code().unwrap_or_default();
        let pc = self.step.before.rip;
        Decoder::with_ip(self.step.bitness, code, pc, DecoderOptions::NONE).decode()
    }

    /// All happen at once. A register's byte that just keeps its value has none.
    pub fn effects(&self) -> Vec<Effect> {
        let values = Values::new(self);
        let mut factory = InstructionInfoFactory::new();
        let rule = RuleBuilder::describe(&self.step.encoding(), &mut factory, Some(&values));
        let mut slots = Slots::default();
        rule.ops.iter().for_each(|&op| slots.apply(op));
        for slot in PC.slots() {
            slots.0.entry(slot).or_insert(Lane::CONSTANT);
        }

        let table_index = table_index(&rule.insn, &values);
        let effect = |to, how, from: Vec<Byte>| {
            let is_loaded = from.iter().any(|byte| byte.address.is_some());
            let index = if is_loaded {
                table_index.clone()
            } else {
                Vec::new()
            };
            let how = if from.is_empty() {
                How::Constant.max(how)
            } else {
                how
            };
            Effect {
                to,
                how,
                from,
                index,
            }
        };
        let made_of = |to, lane: &Lane| {
            let from = lane
                .from
                .iter()
                .filter_map(|&slot| values.byte(Touch::Read, slot.into()));
            effect(
                to,
                lane.how,
                if lane.how.is_source() {
                    Vec::new()
                } else {
                    from.collect()
                },
            )
        };
        let registers = slots
            .0
            .iter()
            .filter(|&(&slot, _)| STORED.offset_of(slot).is_none());
        let registers = registers
            .filter_map(|(&slot, lane)| Some(made_of(values.byte(Touch::Write, slot)?, lane)))
            .filter(|effect| effect.from != [effect.to]);
        let stores = values.stored.iter().enumerate().map(|(offset, &to)| {
            let (field, offset) = match rule.bulk {
                None => (STORED, Some(offset)),
                Some(Bulk::Repeat(field)) => (field, offset.checked_rem(field.size())),
                Some(Bulk::Frame) => (STORED, (offset + FRAME).checked_sub(values.stored.len())),
                Some(Bulk::Pass) => {
                    let from = Vec::from_iter(values.loaded.get(offset).copied());
                    return effect(to, How::Copied, from);
                }
            };
            let slot = offset.and_then(|offset| field.slots().nth(offset));
            made_of(to, &slot.map_or(Lane::CONSTANT, |slot| slots.get(slot)))
        });
        registers.chain(stores).collect()
    }
}

/// A load from a fixed place in a frame is no look-up, and nor is one of many bytes.
fn table_index(insn: &Instruction, values: &Values) -> Vec<Byte> {
    let base = insn.memory_base();
    let is_framed = matches!(base.full_register(), Register::RSP | Register::RBP);
    let choosers = [base, insn.memory_index()]
        .into_iter()
        .skip(is_framed.into());
    choosers
        .filter(|_| insn.memory_size().size() <= 8)
        .filter_map(|chooser| values.byte(Touch::Read, register(chooser).slots().next()?))
        .collect()
}

/// What each slot that has been written is made of.
#[derive(Default)]
struct Slots(BTreeMap<usize, Lane>);

impl Slots {
    fn get(&self, slot: usize) -> Lane {
        let holds_bytes = |field: Field| field.offset_of(slot).is_some();
        match self.0.get(&slot) {
            Some(lane) => lane.clone(),
            None if [GENERAL, FLOATS, VECTORS, LOADED, PC]
                .into_iter()
                .any(holds_bytes) =>
            {
                Lane::copy(slot)
            }
            None => Lane::CONSTANT,
        }
    }

    fn row(&self, field: Field) -> Vec<Lane> {
        field.slots().map(|slot| self.get(slot)).collect()
    }

    fn apply(&mut self, op: Op) {
        let to = op.target();
        if FLAGS.offset_of(to.start.into()).is_some() || to == CONDITIONS {
            return;
        }
        let all_of = |field| Lane::mixed(How::Computed, &self.row(field));
        let mix_in = |how, others: Vec<Lane>| {
            let pairs = to.slots().zip(others);
            pairs
                .map(|(slot, other)| Lane::mixed(how, [&self.get(slot), &other]))
                .collect()
        };
        let row = match op {
            Op::Clear(_) => vec![Lane::CONSTANT; to.size()],
            Op::Copy(_, from) | Op::Jump(from) => self.row(from),
            Op::Merge(_, from) => mix_in(How::Adjusted, self.row(from)),
            Op::Fill(_, from) | Op::Compare(_, from) => vec![all_of(from); to.size()],
            Op::Spread(_, from) => mix_in(How::Copied, vec![all_of(from); to.size()]),
            Op::Carry(_) => (1..=to.size()).map(|size| all_of(to.low(size))).collect(),
            Op::Alter(_, how) if how.is_source() => vec![
                Lane {
                    how,
                    ..Lane::CONSTANT
                };
                to.size()
            ],
            Op::Alter(_, how) => mix_in(how, vec![Lane::CONSTANT; to.size()]),
            Op::Rotate(pops) => {
                let mut stack = self.row(FLOATS);
                stack.rotate_left(WIDTH * pops.rem_euclid(8) as usize);
                stack
            }
        };
        self.0.extend(to.slots().zip(row));
    }
}

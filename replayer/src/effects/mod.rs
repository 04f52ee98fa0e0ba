//! What one step does to each byte: which it writes, and from which.
//!
//! The rules cover what moves bytes about or changes them one by one. Any other result depends on
//! all that its instruction reads, which is never wrong but less sharp. Flags and branches are not
//! followed, so a value that only they decide is a constant.

mod control;
mod integer;
mod lane;
mod operands;
mod place;
mod registers;
mod vector;

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter};
use lane::Lane;
pub use place::{Byte, How, Place, Touch};
pub(crate) use registers::{RegisterSet, Writes};
use reprise_pc::cpu::{Fpu, Registers};

use crate::hooks::Executed;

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

pub(crate) fn decode(bitness: u32, code: &[u8], pc: u64) -> Instruction {
    Decoder::with_ip(bitness, code, pc, DecoderOptions::NONE).decode()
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
    /// All happen at once. A register's byte that just keeps its value has none.
    pub fn effects(&self) -> Vec<Effect> {
        let instruction = self
            .step
            .code()
            .map(|code| decode(self.step.bitness, code, self.step.before.rip));
        let mut model = Model {
            of: self,
            insn: instruction.unwrap_or_default(),
            effects: Vec::new(),
        };
        if instruction.is_none() {
            model.enter_handler();
        } else if !(model.integer() || model.control() || model.vector()) {
            model.compute();
        }
        model.finish()
    }
}

struct Model<'a> {
    of: &'a Transition<'a>,
    insn: Instruction,
    effects: Vec<Effect>,
}

impl Model<'_> {
    fn write(&mut self, targets: Vec<Byte>, value: impl IntoIterator<Item = Lane>) {
        let effect = |(to, Lane { how, from, .. })| Effect {
            to,
            how,
            from,
            index: Vec::new(),
        };
        self.effects
            .extend(targets.into_iter().zip(value).map(effect));
    }

    /// Adds what no rule has spoken for.
    fn finish(mut self) -> Vec<Effect> {
        self.move_pointers();
        if !self
            .effects
            .iter()
            .any(|effect| matches!(effect.to.place, Place::Pc(_)))
        {
            self.write(self.pc(Touch::Write), lane::constant(0, 8));
        }
        if !self
            .effects
            .iter()
            .any(|effect| effect.to.address.is_some())
        {
            self.write(self.memory(Touch::Write), std::iter::repeat(Lane::ZERO));
        }
        let index = self.table_index();
        self.effects
            .retain(|effect| effect.to.address.is_some() || effect.from != [effect.to]);
        for effect in self
            .effects
            .iter_mut()
            .filter(|effect| effect.from.iter().any(|byte| byte.address.is_some()))
        {
            effect.index.clone_from(&index);
        }
        self.effects
    }
}

//! Not saving the flags before a TLB probe, where they can be recomputed instead.
//!
//! A probe clobbers the host's flags, so the guest's are normally saved first. But if a later
//! instruction replaces them before any reads them, only the probe's slow path needs them. That
//! path recomputes them, by running the instruction that produced them again on a scratch register.
//! This works as long as the instructions in between leave its operands alone.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Instruction, Mnemonic, OpKind};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::gpr;
use reprise_pc::profile::flags::Family;

use super::Block;
use super::memory::{check_address, guest_index, sized};
use super::native::for_host;
use super::path::is_direct_jump;

use crate::interpreter::operands::is_high_byte;
use crate::jit::context::{HOST_RAX, home};
use crate::jit::runtime;
use crate::vex;

/// The general register that an operand names.
fn register(insn: &Instruction, operand: u32) -> Option<usize> {
    let named = insn.op_kind(operand) == OpKind::Register && insn.op_register(operand).is_gpr();
    named.then(|| guest_index(insn.op_register(operand)))
}

/// Whether an instruction's flags can be had again from its registers as it leaves them.
fn can_be_redone(insn: &Instruction) -> bool {
    use Mnemonic::*;
    let plain = |operand| match insn.op_kind(operand) {
        OpKind::Register => !is_high_byte(insn.op_register(operand)),
        kind => kind != OpKind::Memory,
    };
    let doubles = insn.mnemonic() == Add && register(insn, 0) == register(insn, 1);
    matches!(insn.mnemonic(), Add | Sub | Cmp | And | Or | Xor | Test)
        && (0..2).all(plain)
        && register(insn, 1).is_none_or(|source| home(source).is_some())
        && !doubles
}

/// Whether an instruction leaves the flags alone, and writes no general register but its first
/// operand and RSP.
fn only_moves(insn: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        vex::base_mnemonic(insn.code()),
        Mov | Movzx | Movsx | Movsxd | Lea | Nop | Push | Pop | Movups | Movaps | Movdqu | Movdqa
    )
}

impl Block<'_> {
    /// Whether nothing but the instruction's own work can stop the block at it.
    pub(super) fn is_ordinary(&self, insn: &Instruction) -> bool {
        self.source.variant.probe != Some(insn.ip() as usize)
            && insn.next_ip() as usize <= PAGE_SIZE
    }

    fn replaces_flags(&self, insn: &Instruction) -> bool {
        use Mnemonic::*;
        match insn.mnemonic() {
            Add | Sub | Cmp => true,
            And | Or | Xor | Test => self.translator.profile.flags.kept(Family::Logic) == 0,
            _ => false,
        }
    }

    /// Whether the instructions after this one replace all the flags before anything can stop the
    /// block.
    pub(super) fn flags_are_dead_after(&self, index: usize) -> bool {
        let unstoppable = |insn: &&Instruction| {
            let plain = |n| match insn.op_kind(n) {
                OpKind::Register => {
                    insn.op_register(n).is_gpr32() || insn.op_register(n).is_gpr64()
                }
                OpKind::Memory => insn.mnemonic() == Mnemonic::Lea && check_address(insn).is_ok(),
                _ => true,
            };
            (0..insn.op_count()).all(plain) && self.is_ordinary(insn)
        };
        let mut following = self.instructions[index + 1..]
            .iter()
            .take_while(unstoppable);
        let moves = |insn: &Instruction| matches!(insn.mnemonic(), Mnemonic::Mov | Mnemonic::Lea);
        following
            .find(|insn| !moves(insn))
            .is_some_and(|insn| self.replaces_flags(insn))
    }

    /// Whether the flags of the instruction with this index need not be saved at the current one.
    pub(super) fn can_defer(&self, producer: usize) -> bool {
        let source = &self.instructions[producer];
        if !can_be_redone(source) {
            return false;
        }
        let zeroes = matches!(source.mnemonic(), Mnemonic::Xor | Mnemonic::Sub)
            && register(source, 0) == register(source, 1);
        let is_input = |guest| {
            !zeroes
                && [0, 1]
                    .iter()
                    .any(|&operand| register(source, operand) == Some(guest))
        };
        for (index, insn) in self.instructions.iter().enumerate().skip(producer + 1) {
            let is_behind = index < self.index;
            if !self.is_ordinary(insn) {
                return false;
            } else if self.replaces_flags(insn) {
                return !is_behind;
            } else if !(only_moves(insn)
                || is_direct_jump(insn)
                || is_behind && insn.is_jcc_short_or_near())
            {
                return false;
            }
            let target = (insn.op_count() > 0 && insn.mnemonic() != Mnemonic::Push)
                .then(|| register(insn, 0));
            if target.flatten().is_some_and(is_input)
                || insn.is_stack_instruction() && is_input(gpr::RSP)
            {
                return !is_behind && self.flags_are_dead_after(index);
            }
        }
        false
    }

    /// Saves the flags of the instruction with this index, by undoing it in RAX and doing it again.
    pub(super) fn recompute_flags(&mut self, producer: usize) {
        let mut insn = for_host(&self.instructions[producer]);

        let target = register(&insn, 0).expect("it was checked");
        let source = register(&insn, 1);
        let value = self.fetch(target, HOST_RAX);
        dynasm!(self.a; mov rax, Rq(value));
        let size = insn.op0_register().size();

        insn.set_op0_register(sized(HOST_RAX, size));
        if let Some(source) = source {
            let host = if source == target {
                HOST_RAX
            } else {
                home(source).expect("it was checked")
            };
            insn.set_op1_register(sized(host, size));
        }
        match insn.mnemonic() {
            Mnemonic::Add | Mnemonic::Sub => {
                dynasm!(self.a; not rax);
                self.encode(&insn);
                dynasm!(self.a; not rax);
            }
            Mnemonic::Xor => self.encode(&insn),
            _ => {}
        }
        self.encode(&insn);
        runtime::save_flags(&mut self.a);
    }
}

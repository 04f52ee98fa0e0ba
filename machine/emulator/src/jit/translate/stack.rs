//! PUSH, POP and LEAVE. The guest's RSP moves only once nothing can take the slow path.

use std::ops::Range;

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Code, Instruction, Mnemonic};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::gpr;

use super::memory::guest_index;
use super::{Block, Declined, Tail, Translated};
use crate::jit::context::{GUEST_RSP, HOST_RAX, HOST_RBP, at, home};
use crate::mmu::Access;

const LONGEST_RUN: usize = 8;

impl Block<'_> {
    pub(super) fn stack(&mut self, insn: &Instruction) -> Translated {
        match insn.code() {
            Code::Push_r64 | Code::Push_r32 => self.push_registers(LONGEST_RUN),
            Code::Pop_r64 | Code::Pop_r32 if guest_index(insn.op0_register()) != gpr::RSP => {
                self.pop_registers(LONGEST_RUN)
            }
            Code::Pop_r64 | Code::Pop_r32 => {
                self.reach_stack(0, Access::Read);
                self.load(GUEST_RSP, 0);
            }
            Code::Pushq_imm8 | Code::Pushq_imm32 | Code::Pushd_imm8 | Code::Pushd_imm32 => {
                self.reach_stack(-1, Access::Write);
                dynasm!(self.a; mov rax, insn.immediate(0) as i32);
                self.finish_push();
            }
            Code::Push_rm64 | Code::Push_rm32 => {
                self.load_operand(insn)?;
                dynasm!(self.a; mov [rsp + at!(stash)], rbp);
                self.reach_stack(-1, Access::Write);
                dynasm!(self.a; mov rax, [rsp + at!(stash)]);
                self.finish_push();
            }
            Code::Leaveq | Code::Leaved => {
                let frame = home(gpr::RBP).expect("RBP has a home");
                self.free_flags();
                self.add(HOST_RBP, frame, 0);
                self.reach(self.width(), Access::Read);
                self.add(GUEST_RSP, frame, self.width() as i32);
                self.load(frame, 0);
            }
            _ => return Err(Declined),
        }
        Ok(())
    }

    /// Puts in RBP the host address of the slot at this distance from the top of the stack.
    pub(super) fn reach_stack(&mut self, slot: i32, access: Access) {
        self.stack_address(slot);
        self.reach(self.width(), access);
    }

    fn stack_address(&mut self, slot: i32) {
        self.free_flags();
        self.add(HOST_RBP, GUEST_RSP, slot * self.width() as i32);
    }

    pub(super) fn move_stack(&mut self, slots: i32) {
        self.add(GUEST_RSP, GUEST_RSP, slots * self.width() as i32);
    }

    /// Pushes RAX into the slot that was reached.
    pub(super) fn finish_push(&mut self) {
        self.store(0, HOST_RAX);
        self.move_stack(-1);
    }

    /// Takes the run of like instructions that begins here, as in a prologue or an epilogue, and
    /// reaches all their slots with one look at the TLB. Returns their registers.
    fn reach_run(&mut self, access: Access, longest: usize) -> Vec<usize> {
        let first = self.instructions[self.index];
        let joins = |insn: &&Instruction| {
            insn.code() == first.code()
                && [first, **insn].iter().all(|insn| guest_index(insn.op0_register()) != gpr::RSP)
                && self.source.variant.probe != Some(insn.ip() as usize)
                && insn.next_ip() as usize <= PAGE_SIZE
        };
        let rest = self.instructions[self.index + 1..].iter().take(longest - 1).take_while(joins);
        let run: Vec<_> =
            std::iter::once(&first).chain(rest).map(|insn| guest_index(insn.op0_register())).collect();

        self.stack_address(if access == Access::Write { -(run.len() as i32) } else { 0 });
        let miss = match run.len() {
            1 => self.slow(),
            length => {
                let back = self.a.new_dynamic_label();
                self.rejoin = Some(back);
                self.later(Tail::OneByOne { indexes: self.index..self.index + length, back })
            }
        };
        self.reach_or(run.len() * self.width(), access, miss);
        self.index += run.len() - 1;
        run
    }

    /// A run that crosses pages, or misses the TLB, is done again this way.
    pub(super) fn one_by_one(&mut self, indexes: Range<usize>) {
        for index in indexes {
            self.index = index;
            // These instructions have no code of their own to resume at, but for the last.
            self.slow = Some(self.later(Tail::Interpret { index, resumes: true }));
            match self.instructions[index].mnemonic() {
                Mnemonic::Push => self.push_registers(1),
                _ => self.pop_registers(1),
            }
        }
    }

    fn push_registers(&mut self, longest: usize) {
        let run = self.reach_run(Access::Write, longest);
        for (slot, &guest) in run.iter().rev().enumerate() {
            let source = self.fetch(guest, HOST_RAX);
            self.store(slot, source);
        }
        self.move_stack(-(run.len() as i32));
    }

    fn pop_registers(&mut self, longest: usize) {
        let run = self.reach_run(Access::Read, longest);
        for (slot, &guest) in run.iter().enumerate() {
            let target = home(guest).unwrap_or(HOST_RAX);
            self.load(target, slot);
            self.put(guest, target);
        }
        self.move_stack(run.len() as i32);
    }
}

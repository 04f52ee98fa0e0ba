//! Near jumps, calls and returns.
//!
//! Within a page, blocks jump straight to each other. Any other transfer finds its target among the
//! recent jumps, or else through the TLB and that page's table, so remapping or overwriting code never has to unlink anything.

use std::mem::offset_of;

use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, dynasm};
use iced_x86::{Code, ConditionCode, Instruction, OpKind};
use reprise_pc::PAGE_SIZE;

use super::{Block, Declined, JMP, Tail, Translated};
use crate::jit::context::{GUEST_RSP, HOST_RAX, HOST_RBP, at, jumps};
use crate::jit::pages::FIRST_CODE;
use crate::jit::{Site, SiteKind};
use crate::mmu::jumps::{ENTRIES, Jump, SCATTER};
use crate::mmu::{Access, Mode};

/// What a transfer does once it is sure of its target.
#[derive(Clone, Copy, Default)]
struct Commit {
    stack_bytes: i32,
    refund: usize,
    /// It clears the entry of the ledger that the stash points to.
    settles: bool,
}

impl Commit {
    fn moving_stack(stack_bytes: i32) -> Self {
        Self { stack_bytes, ..Self::default() }
    }
}

impl Block<'_> {
    pub(super) fn branch(&mut self, insn: &Instruction) -> Translated {
        use Code::*;
        let width = self.width() as i32;
        let direct = self.target(insn);
        match insn.code() {
            Jmp_rel8_64 | Jmp_rel32_64 | Jmp_rel8_32 | Jmp_rel32_32 => self.jump(direct?, Commit::default()),
            Call_rel32_64 | Call_rel32_32 => {
                let target = direct?;
                self.store_return_address(insn);
                self.jump(target, Commit::moving_stack(-width));
            }
            Jmp_rm64 | Jmp_rm32 => {
                self.load_operand(insn)?;
                self.transfer(Commit::default());
            }
            Call_rm64 | Call_rm32 if insn.op0_kind() == OpKind::Register => {
                self.store_return_address(insn);
                self.load_operand(insn)?;
                self.transfer(Commit::moving_stack(-width));
            }
            Call_rm64 | Call_rm32 => {
                self.load_operand(insn)?;
                // The return address may overwrite the operand, so a miss must come before it does.
                let slow = self.slow();
                dynasm!(self.a; mov [rsp + at!(stash)], rbp);
                self.look_up(self.mode, slow);
                self.store_return_address(insn);
                dynasm!(self.a; mov rbp, [rsp + at!(stash)]);
                self.transfer(Commit::moving_stack(-width));
            }
            Retnq | Retnd | Retnq_imm16 | Retnd_imm16 => {
                let released = if insn.op_count() == 1 { insn.immediate16().into() } else { 0 };
                self.reach_stack(0, Access::Read);
                let settles = self.source.variant.ledger;
                if settles {
                    self.load_as_called()
                } else {
                    self.load(HOST_RBP, 0)
                }
                self.transfer(Commit { settles, ..Commit::moving_stack(width + released) });
            }
            _ if insn.is_jcc_short_or_near() => {
                direct?;
                self.conditional(insn);
            }
            _ => return Err(Declined),
        }
        Ok(())
    }

    /// A direct branch's target, from the start of this page.
    fn target(&self, insn: &Instruction) -> Result<i32, Declined> {
        match insn.op0_kind() {
            OpKind::NearBranch64 => i32::try_from(insn.near_branch64() as i64).map_err(|_| Declined),
            OpKind::NearBranch32 => Ok(insn.near_branch32() as i32),
            _ => Err(Declined),
        }
    }

    fn conditional(&mut self, insn: &Instruction) {
        self.need_flags();
        let flags = self.flags;
        if self.index + 1 < self.instructions.len() {
            let taken = self.later(Tail::Branch { index: self.index });
            return self.jump_if(insn.condition_code(), taken);
        }
        let (mut opposite, not_taken) = (*insn, self.a.new_dynamic_label());
        opposite.negate_condition_code();
        self.jump_if(opposite.condition_code(), not_taken);
        self.take_branch();
        self.flags = flags;
        dynasm!(self.a; =>not_taken);
    }

    fn jump_if(&mut self, condition: ConditionCode, label: DynamicLabel) {
        macro_rules! table {
            ($($name:ident $jump:ident),*) => {
                match condition {
                    $(ConditionCode::$name => dynasm!(self.a; $jump =>label),)*
                    ConditionCode::None => unreachable!("Jcc has a condition"),
                }
            };
        }
        table!(o jo, no jno, b jb, ae jae, e je, ne jne, be jbe, a ja, s js, ns jns, p jp, np jnp, l jl, ge jge, le jle, g jg);
    }

    pub(super) fn take_branch(&mut self) {
        let target = self.target(&self.instructions[self.index]).ok().expect("it was checked");
        self.jump(target, Commit { refund: self.instructions.len() - self.index - 1, ..Commit::default() });
    }

    /// Ends a block that does not end in a jump.
    pub(super) fn fall_through(&mut self) {
        let offset = self.instructions[self.index - 1].next_ip() as u16;
        self.slow = Some(self.later(Tail::Exit(Site { offset, refund: 0, kind: SiteKind::Jump })));
        self.jump(offset.into(), Commit::default());
        self.mode = self.source.variant.mode;
    }

    fn store_return_address(&mut self, insn: &Instruction) {
        self.reach_stack(-1, Access::Write);
        self.page_relative(HOST_RAX, insn.next_ip() as i32);
        self.store(0, HOST_RAX);
        if self.source.variant.ledger {
            dynasm!(self.a; add rbp, [rsp + at!(to_ledger)]; not rax);
            self.store(0, HOST_RAX);
        }
    }

    /// Loads the return address that was reached, and leaves a stray one to the interpreter.
    fn load_as_called(&mut self) {
        let stray = self.slow();
        dynasm!(self.a; mov rax, [rsp + at!(to_ledger)]; add rax, rbp; mov [rsp + at!(stash)], rax);
        match self.width() {
            8 => dynasm!(self.a; mov rbp, [rbp]; mov rax, [rax]; not rax),
            _ => dynasm!(self.a; mov ebp, [rbp]; mov eax, [rax]; not eax),
        }
        dynasm!(self.a; cmp rax, rbp; jne =>stray);
    }

    pub(super) fn page_relative(&mut self, register: u8, offset: i32) {
        dynasm!(self.a; mov Rq(register), [BYTE rsp + at!(page) as i8]);
        self.add(register, register, offset);
    }

    fn commit(&mut self, Commit { stack_bytes, refund, .. }: Commit) {
        if stack_bytes != 0 {
            self.add(GUEST_RSP, GUEST_RSP, stack_bytes);
        }
        if refund != 0 {
            self.add_to_budget(refund as i32);
        }
    }

    fn jump(&mut self, target: i32, commit: Commit) {
        self.free_flags();
        let same_table = self.mode == self.source.variant.mode;
        let Some(offset) = usize::try_from(target).ok().filter(|&offset| offset < PAGE_SIZE && same_table)
        else {
            self.page_relative(HOST_RBP, target);
            return self.transfer(commit);
        };
        self.commit(commit);
        match self.source.table[offset] {
            code @ FIRST_CODE.. => self.relative(JMP, code),
            _ if offset == self.source.offset && !self.source.variant.hooks.contains(&offset) => {
                dynasm!(self.a; jmp ->top)
            }
            _ => {
                let kind = SiteKind::Link { page: self.source.page, displacement: self.here() + 1 };
                let unlinked = self.later(Tail::Exit(Site { offset: offset as u16, refund: 0, kind }));
                dynasm!(self.a; jmp =>unlinked);
            }
        }
    }

    /// Finds the address in RBP among the mode's jumps, and leaves an eighth of the entry's offset in RAX.
    pub(super) fn look_up(&mut self, mode: Mode, miss: DynamicLabel) {
        let (retry, back) = self.retry(self.runtime.refill[mode as usize], miss);
        dynasm!(self.a
            ; imul eax, ebp, SCATTER as i32
            ; shr eax, 31 - ENTRIES.ilog2() as i8
            ; and eax, BYTE -2
            ; cmp rbp, [rsp + rax * 8 + jumps(mode, offset_of!(Jump, target))]
            ; jne =>retry
            ; =>back
        );
    }

    /// Jumps to the address in RBP. If that has no translation at hand, the interpreter redoes the whole
    /// instruction, which also takes care of a target that must fault.
    fn transfer(&mut self, commit: Commit) {
        self.free_flags();
        let slow = self.slow();
        self.look_up(self.mode, slow);
        self.commit(commit);
        self.arrive(self.mode, commit.settles);
    }

    /// Goes to what was looked up.
    pub(super) fn arrive(&mut self, mode: Mode, settles: bool) {
        dynasm!(self.a; and rbp, -(PAGE_SIZE as i32); mov [BYTE rsp + at!(page) as i8], rbp);
        if settles {
            dynasm!(self.a; mov rbp, [BYTE rsp + at!(stash) as i8]);
            match self.width() {
                8 => dynasm!(self.a; mov QWORD [BYTE rbp + 0], 0),
                _ => dynasm!(self.a; mov DWORD [BYTE rbp + 0], 0),
            }
        }
        dynasm!(self.a; jmp QWORD [rsp + rax * 8 + jumps(mode, offset_of!(Jump, code))]);
    }
}

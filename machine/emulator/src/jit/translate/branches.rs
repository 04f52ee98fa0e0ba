//! Near jumps, calls and returns.
//!
//! Within a page, blocks jump straight to each other. Any other transfer finds its target among the
//! recent jumps, or else through the TLB and that page's table, so remapping or overwriting code
//! never has to unlink anything.

use std::mem::offset_of;

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register};
use reprise_pc::PAGE_SIZE;

use super::path::{self, is_direct_jump};
use super::{Block, Declined, Tail, Translated};
use crate::jit::code::{Label, Section};
use crate::jit::context::{GUEST_RSP, HOST_RAX, HOST_RBP, at, banked, jumps};
use crate::jit::pages::FIRST_CODE;
use crate::jit::{Site, SiteKind};
use crate::mmu::jumps::{FIXED_TARGETS, HASHED, Jump, SCATTER};
use crate::mmu::{Access, Mode};

/// What a transfer does once it is sure of its target.
#[derive(Clone, Copy, Default)]
struct Commit {
    stack_bytes: i32,
    /// It clears the entry of the ledger that the stash points to.
    settles: bool,
}

impl Commit {
    fn moving_stack(stack_bytes: i32) -> Self {
        Self {
            stack_bytes,
            ..Self::default()
        }
    }
}

impl Block<'_> {
    pub(super) fn branch(&mut self, insn: &Instruction) -> Translated {
        use Code::*;
        let width = self.width() as i32;
        let direct = path::target(insn).ok_or(Declined);
        match insn.code() {
            _ if is_direct_jump(insn) => self.jump(direct?, Commit::default()),
            Call_rel32_64 | Call_rel32_32 => {
                let target = direct?;
                self.store_return_address(insn);
                self.jump(target, Commit::moving_stack(-width));
            }
            Jmp_rm64 | Jmp_rm32 => {
                self.load_operand(insn)?;
                self.transfer(Commit::default());
            }
            Call_rm64 | Call_rm32 => {
                self.load_operand(insn)?;
                self.free_flags();
                // A miss must come before the store, which may overwrite the operand, and which a
                // call that faults never makes.
                let slow = self.slow();
                dynasm!(self.a; mov [BYTE rsp + at!(scratch_slot) as i8], rbp);
                self.look_up(self.mode, slow);
                self.store_return_address(insn);
                dynasm!(self.a; mov rbp, [BYTE rsp + at!(scratch_slot) as i8]);
                self.transfer(Commit::moving_stack(-width));
            }
            Retnq | Retnd | Retnq_imm16 | Retnd_imm16 => {
                let released = if insn.op_count() == 1 {
                    insn.immediate16().into()
                } else {
                    0
                };
                let slot = self.resolve_stack(Access::Read);
                let settles = self.source.variant.ledger;
                if settles {
                    self.load_checked_return(slot)
                } else {
                    self.load(HOST_RBP, slot)
                }
                self.transfer(Commit {
                    settles,
                    ..Commit::moving_stack(width + released)
                });
            }
            _ if insn.is_jcc_short_or_near() => self.conditional(insn, direct?),
            _ => return Err(Declined),
        }
        Ok(())
    }

    fn conditional(&mut self, insn: &Instruction, mut target: i32) {
        self.need_flags();
        let mut leaves = *insn;

        if self.source.successor(insn) != insn.next_ip() as usize {
            leaves.negate_condition_code();
            target = insn.next_ip() as i32;
        }
        let section = if self.source.weight(target) == Some(0) {
            Section::Cold
        } else {
            self.a.section
        };
        let side = self.add_tail_in(
            section,
            Tail::Branch {
                index: self.index,
                target,
            },
        );
        self.jump_if(leaves.condition_code(), side);
        self.keeps_resolved = true;
    }

    fn jump_if(&mut self, condition: ConditionCode, label: Label) {
        macro_rules! table {
            ($($name:ident $jump:ident),*) => {
                match condition {
                    $(ConditionCode::$name => dynasm!(self.a; $jump =>label),)*
                    ConditionCode::None => unreachable!("Jcc has a condition"),
                }
            };
        }
        table!(
            o jo, no jno, b jb, ae jae, e je, ne jne, be jbe, a ja,
            s js, ns jns, p jp, np jnp, l jl, ge jge, le jle, g jg
        );
    }

    pub(super) fn take_branch(&mut self, target: i32) {
        self.jump(target, Commit::default());
    }

    /// Ends a block whose last instruction has not left it.
    pub(super) fn fall_through(&mut self, offset: u16) {
        self.free_flags();
        let site = Site {
            offset,
            uncharged: self.instructions.len() as u8,
            kind: SiteKind::Jump,
        };
        self.slow = Some(self.add_tail(Tail::Exit(site)));
        self.jump(offset.into(), Commit::default());
        self.mode = self.source.variant.mode;
    }

    fn store_return_address(&mut self, insn: &Instruction) {
        self.free_flags();
        let slot = self.resolve_stack(Access::Write);
        self.page_relative(HOST_RAX, insn.next_ip() as i32);
        self.store(slot, HOST_RAX);
        if self.source.variant.ledger {
            dynasm!(self.a; add rbp, [BYTE rsp + at!(to_ledger) as i8]; not rax);
            self.store(slot, HOST_RAX);
        }
    }

    /// Loads the return address that was reached, and leaves a stray one to the interpreter.
    fn load_checked_return(&mut self, slot: i32) {
        self.free_flags();
        let stray = self.slow();
        dynasm!(self.a; mov rax, [BYTE rsp + at!(to_ledger) as i8]; lea rax, [rax + rbp + slot]);
        dynasm!(self.a; mov [BYTE rsp + at!(scratch_slot) as i8], rax);
        self.load(HOST_RBP, slot);
        match self.width() {
            8 => dynasm!(self.a; mov rax, [rax]; not rax),
            _ => dynasm!(self.a; mov eax, [rax]; not eax),
        }
        dynasm!(self.a; cmp rax, rbp; jne =>stray);
    }

    pub(super) fn page_relative(&mut self, register: u8, offset: i32) {
        dynasm!(self.a; mov Rq(register), [BYTE rsp + at!(page) as i8]);
        self.add(register, register, offset);
    }

    fn commit(
        &mut self,
        Commit {
            stack_bytes,
            settles,
        }: Commit,
    ) {
        if stack_bytes != 0 {
            self.add(GUEST_RSP, GUEST_RSP, stack_bytes);
        }
        if settles {
            dynasm!(self.a; push rbp; mov rbp, [BYTE rsp + 8 + at!(scratch_slot) as i8]);
            match self.width() {
                8 => dynasm!(self.a; mov QWORD [BYTE rbp + 0], 0),
                _ => dynasm!(self.a; mov DWORD [BYTE rbp + 0], 0),
            }
            dynasm!(self.a; pop rbp);
        }
    }

    /// Charges the block to the budget, up to and with the current instruction. Sets SF if another
    /// block might not fit.
    fn charge_budget(&mut self) {
        if self.source.table_id.trails {
            self.advance_trail();
        }
        // In the short form, which dynasm does not choose for a variable.
        let budget = MemoryOperand::with_base_displ(Register::RSP, at!(budget).into());
        self.encode(
            &Instruction::with2(Code::Sub_rm64_imm8, budget, self.index as i32 + 1)
                .expect("a block is short"),
        );
    }

    fn jump(&mut self, target: i32, commit: Commit) {
        self.free_flags();
        let same_table = self.mode == self.source.variant.mode;
        let Some(offset) = usize::try_from(target)
            .ok()
            .filter(|&offset| offset < PAGE_SIZE && same_table)
        else {
            return self.jump_to_other_page(target, commit);
        };
        self.commit(commit);
        self.charge_budget();
        let is_top = offset == self.source.offset && !self.source.variant.hooks.contains(&offset);
        let known = Some(if is_top {
            self.start
        } else {
            self.source.table[offset]
        })
        .filter(|&code| code >= FIRST_CODE);
        // Until it is linked, the jump leads where a spent budget does.
        let linked = self.a.new_label();
        dynasm!(self.a; jns =>linked);
        let site = self.a.here();
        self.a.place(linked, known.unwrap_or(site));
        let kind = if known.is_some() {
            SiteKind::Jump
        } else {
            SiteKind::Link {
                table: self.source.table_id,
                site,
            }
        };
        let out = self.add_tail(Tail::Exit(Site {
            offset: offset as u16,
            uncharged: 0,
            kind,
        }));
        dynasm!(self.a; jmp =>out);
    }

    /// As [`Self::transfer`], to a fixed distance from the start of this page.
    fn jump_to_other_page(&mut self, target: i32, commit: Commit) {
        self.page_relative(HOST_RBP, target);
        // Only such a target can be zero, which an empty entry would match. The entries for fixed
        // targets hold no translation that writes a trail.
        if target % PAGE_SIZE as i32 == 0 || self.source.table_id.trails {
            return self.transfer(commit);
        }
        self.translator.static_jumps += 1;
        let mode = self.mode;
        let index = HASHED + self.translator.static_jumps % FIXED_TARGETS;
        let slow = self.slow();
        let entry = |field| jumps(mode, index * size_of::<Jump>() + field);
        let (retry, back) = self.retry(self.refill(mode), slow);
        let miss = self.add_tail(Tail::With {
            value: 2 * index as i32,
            next: retry,
        });
        banked!(self.a, mode; cmp rbp, [rsp + entry(offset_of!(Jump, target))]);
        dynasm!(self.a; jne =>miss; =>back);
        self.commit(commit);
        self.leave_page();
        banked!(self.a, mode; jmp QWORD [rsp + entry(offset_of!(Jump, code))]);
    }

    fn refill(&self, mode: Mode) -> u32 {
        self.runtime.refill[mode as usize][usize::from(self.source.table_id.trails)]
    }

    /// Finds the address in RBP among the mode's jumps, and leaves an eighth of the entry's offset
    /// in RAX.
    pub(super) fn look_up(&mut self, mode: Mode, miss: Label) {
        let (retry, back) = self.retry(self.refill(mode), miss);
        dynasm!(self.a
            ; imul eax, ebp, SCATTER as i32
            ; shr eax, 31 - HASHED.ilog2() as i8
            ; and eax, BYTE -2
        );
        if self.source.table_id.trails {
            dynasm!(self.a; xor eax, BYTE 2);
        }
        banked!(self.a, mode; cmp rbp, [rsp + rax * 8 + jumps(mode, offset_of!(Jump, target))]);
        dynasm!(self.a; jne =>retry; =>back);
    }

    /// Jumps to the address in RBP. If that has no translation at hand, the interpreter redoes the
    /// whole instruction, which also takes care of a target that must fault.
    fn transfer(&mut self, commit: Commit) {
        self.free_flags();
        let slow = self.slow();
        self.look_up(self.mode, slow);
        self.commit(commit);
        self.arrive(self.mode);
    }

    /// Makes the page of the address in RBP the one being run, unless the budget is spent.
    fn leave_page(&mut self) {
        let spent = self.a.label_at(self.runtime.spent);
        self.charge_budget();
        dynasm!(self.a
            ; js =>spent
            ; and rbp, -(PAGE_SIZE as i32)
            ; mov [BYTE rsp + at!(page) as i8], rbp
        );
    }

    /// Goes to what was looked up.
    pub(super) fn arrive(&mut self, mode: Mode) {
        self.leave_page();
        banked!(self.a, mode; jmp QWORD [rsp + rax * 8 + jumps(mode, offset_of!(Jump, code))]);
    }
}

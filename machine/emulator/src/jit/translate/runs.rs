//! Neighbouring accesses that share one look at the TLB, as to a stack frame or the fields of a
//! structure.
//!
//! The first looks for all the bytes that the others will want, and leaves their host address in
//! RBP. If they are not in one page that is in the TLB, a cold copy of the run makes each access by
//! itself.

use std::ops::Range;

use dynasmrt::dynasm;
use iced_x86::{Code, Instruction, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register};
use reprise_pc::cpu::bits::{gpr, seg};

use super::allowed::{is_bit_string, is_masked};
use super::memory::{Address, check_address, guest_index};
use super::system::does_nothing;
use super::{Block, Flags};
use crate::jit::code::{Label, Section};
use crate::jit::context::{HOST_RBP, Vectors};
use crate::jit::runtime;
use crate::mmu::Access;

/// The wider a run, the more often it crosses pages.
const WIDEST: i64 = 256;

/// Bytes that an instruction reads or writes.
#[derive(Clone, Copy)]
pub(super) struct MemoryRange {
    pub address: Address,
    pub size: usize,
    pub access: Access,
}

impl MemoryRange {
    fn span(&self) -> Range<i64> {
        self.address.displacement..self.address.displacement + self.size as i64
    }

    /// How far into this range another begins, if it is all here and needs no greater right.
    fn find(&self, other: &Self) -> Option<i32> {
        let outer = self.span();
        let inner = other.span();
        let allowed = self.access == Access::Write || other.access == Access::Read;
        (self.address.is_beside(&other.address)
            && outer.start <= inner.start
            && inner.end <= outer.end
            && allowed)
            .then(|| (inner.start - outer.start) as i32)
    }
}

/// What the cold copy of a run needs to know.
pub(super) struct Run {
    miss: Label,
    flags: Flags,
    vectors: Vectors,
    has_x87: bool,
    first: usize,
    last: usize,
}

impl Block<'_> {
    /// An explicit memory operand, unless it is of a kind that joins no run.
    pub(super) fn operand_range(&self, insn: &Instruction, access: Access) -> Option<MemoryRange> {
        let address = Address::of(insn);
        let plain =
            insn.memory_segment().number() < seg::FS && !is_bit_string(insn) && !is_masked(insn);
        // Their sums must still fit in an instruction.
        (plain && address.displacement.unsigned_abs() < 1 << 30).then(|| MemoryRange {
            address,
            size: insn.memory_size().size(),
            access,
        })
    }

    /// The slot that a push writes or a pop reads.
    pub(super) fn stack_range(&self, access: Access) -> MemoryRange {
        let size = self.width();
        let displacement = if access == Access::Write {
            -(size as i64)
        } else {
            0
        };
        MemoryRange {
            address: Address {
                displacement,
                ..Address::in_register(gpr::RSP, size)
            },
            size,
            access,
        }
    }

    /// A guess at what an instruction will ask for: `Err` if that ends any run.
    fn predict_access(&mut self, insn: &Instruction) -> Result<Option<MemoryRange>, ()> {
        let Some(operand) = insn.op_kinds().position(|kind| kind == OpKind::Memory) else {
            return match insn.mnemonic() {
                Mnemonic::Push | Mnemonic::Call => Ok(Some(self.stack_range(Access::Write))),
                Mnemonic::Pop | Mnemonic::Ret => Ok(Some(self.stack_range(Access::Read))),
                _ if insn.is_stack_instruction() || insn.is_string_instruction() => Err(()),
                _ => Ok(None),
            };
        };
        if insn.mnemonic() == Mnemonic::Lea || does_nothing(insn.mnemonic()) {
            return Ok(None);
        } else if insn.is_stack_instruction()
            || insn.mnemonic() == Mnemonic::Jmp
            || is_masked(insn)
            || check_address(insn).is_err()
        {
            return Err(());
        }
        let options =
            InstructionInfoOptions::NO_MEMORY_USAGE | InstructionInfoOptions::NO_REGISTER_USAGE;
        let access = access_of(
            self.translator
                .info
                .info_options(insn, options)
                .op_access(operand as u32),
        );
        self.operand_range(insn, access).map(Some).ok_or(())
    }

    /// The same bytes, as they are addressed once an instruction has run, if that is known.
    pub(super) fn range_after(
        &mut self,
        mut range: MemoryRange,
        insn: &Instruction,
    ) -> Option<MemoryRange> {
        let Address { base, index, .. } = range.address;
        if base == self.stack_range(Access::Read).address.base
            && let Some(moved) = self.stack_change(insn)
        {
            range.address.displacement -= moved;
            return (index == Register::None).then_some(range);
        }
        let info = self
            .translator
            .info
            .info_options(insn, InstructionInfoOptions::NO_MEMORY_USAGE);
        let mut written = info
            .used_registers()
            .iter()
            .filter(|used| access_of(used.access()) == Access::Write);
        let parts = [base, index].map(Register::full_register);
        (!written.any(|used| parts.contains(&used.register().full_register()))).then_some(range)
    }

    /// What an instruction adds to the stack pointer, if that is small and all that it does to it.
    fn stack_change(&self, insn: &Instruction) -> Option<i64> {
        use Code::*;
        let is_pointer =
            insn.op0_register().is_gpr() && guest_index(insn.op0_register()) == gpr::RSP;
        let whole = is_pointer && insn.op0_register().size() == self.width();
        match insn.code() {
            Add_rm64_imm8 | Add_rm32_imm8 if whole => Some(i64::from(insn.immediate(1) as i8)),
            Sub_rm64_imm8 | Sub_rm32_imm8 if whole => Some(-i64::from(insn.immediate(1) as i8)),
            _ if matches!(insn.mnemonic(), Mnemonic::Push | Mnemonic::Pop) && !is_pointer => {
                Some(insn.stack_pointer_increment().into())
            }
            _ => None,
        }
    }

    /// Widens the current instruction's range to hold those that follow it, if any do.
    fn look_ahead(&mut self, first: MemoryRange) -> Option<MemoryRange> {
        let mut now = first;
        let mut span = first.span();
        let mut access = first.access;
        let mut branched = false;
        let mut joined = false;
        for index in self.index + 1..self.instructions.len() {
            let [previous, insn] = [index - 1, index].map(|index| self.instructions[index]);
            let Some(moved) = self
                .range_after(now, &previous)
                .filter(|_| self.is_ordinary(&insn))
            else {
                break;
            };
            now = moved;
            branched = branched || previous.is_jcc_short_or_near();
            let next = match self.predict_access(&insn) {
                Ok(None) => continue,
                Ok(Some(next)) if next.address.is_beside(&now.address) => next,
                _ => break,
            };
            let shift = first.address.displacement - now.address.displacement;
            let wider =
                span.start.min(next.span().start + shift)..span.end.max(next.span().end + shift);
            // A store that a branch guards may never come, and its page may never be writable.
            if wider.end - wider.start > WIDEST
                || branched && (access, next.access) == (Access::Read, Access::Write)
            {
                break;
            }
            span = wider;
            joined = true;
            access = if next.access == Access::Write {
                Access::Write
            } else {
                access
            };
        }
        let address = Address {
            displacement: span.start,
            ..first.address
        };
        joined.then_some(MemoryRange {
            address,
            size: (span.end - span.start) as usize,
            access,
        })
    }

    /// Makes RBP a host address near the range, or takes the slow path. Returns how far on the
    /// range is.
    pub(super) fn resolve_range(&mut self, range: MemoryRange) -> i32 {
        if let Some(distance) = self.resolved.and_then(|resolved| resolved.find(&range)) {
            self.runs.last_mut().expect("a run has reached it").last = self.index;
            return distance;
        }
        self.free_flags();
        // A trail needs each address by itself.
        let shares = self.a.section == Section::Hot && !self.source.table_id.trails;
        self.resolved = if shares { self.look_ahead(range) } else { None };
        let Some(whole) = self.resolved else {
            self.offset(range.address, HOST_RBP, 8);
            self.resolve(range.size, range.access);
            return 0;
        };
        let miss = self.a.new_label();
        let index = self.index;
        self.runs.push(Run {
            miss,
            flags: self.flags,
            vectors: self.vectors,
            has_x87: self.has_x87,
            first: index,
            last: index,
        });
        self.offset(whole.address, HOST_RBP, 8);
        self.resolve_in_first_way(whole.size, whole.access, miss);
        if self.tests_marks() {
            self.test_marks_roughly(whole.size, miss);
        }
        whole.find(&range).expect("it was widened from this range")
    }

    /// Whether the next instruction pushes or pops a register within the run, and so needs no stack
    /// pointer.
    pub(super) fn next_needs_no_stack_pointer(&mut self) -> bool {
        let insn = self.instructions[self.index];
        let Some(&next) = self.instructions.get(self.index + 1) else {
            return false;
        };
        let alike = next.code() == insn.code() && guest_index(next.op0_register()) != gpr::RSP;
        let resolved = self.resolved.filter(|_| alike && self.is_ordinary(&next));
        let resolved = resolved.and_then(|range| self.range_after(range, &insn));
        let wanted = self.predict_access(&next);
        match (resolved, wanted) {
            (Some(resolved), Ok(Some(wanted))) => resolved.find(&wanted).is_some(),
            _ => false,
        }
    }

    /// Emits a run's cold copy. A slow path inside the run resumes there too, since RBP does not
    /// survive it.
    pub(super) fn emit_cold_copy(
        &mut self,
        Run {
            miss,
            flags,
            vectors,
            has_x87,
            first,
            last,
        }: Run,
    ) {
        let main_line = self.continuations[last];
        self.flags = flags;
        self.vectors = vectors;
        self.has_x87 = has_x87;
        self.resolved = None;
        dynasm!(self.a; =>miss);
        for index in first..=last {
            self.continuations[index] = self.emit_instruction(index);
        }
        self.continuations[last] = main_line;
        let Some(main_line) = main_line else { return };
        // Wherever the main line has the flags, it finds them if they are in both places.
        match self.flags {
            Flags::Deferred(producer) => self.recompute_flags(producer),
            Flags::Host(_) => runtime::save_flags(&mut self.a),
            Flags::Context | Flags::Both => self.need_flags(),
        }
        let back = self.a.label_at(main_line.code);
        dynasm!(self.a; jmp =>back);
    }
}

/// What an operand's use asks of the TLB.
pub(super) fn access_of(access: OpAccess) -> Access {
    if matches!(access, OpAccess::Read | OpAccess::CondRead) {
        Access::Read
    } else {
        Access::Write
    }
}

//! REP MOVS and REP STOS that go forwards and stay within a page, as most do.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Instruction, OpKind, Register};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::{gpr, rflags};

use super::{Block, Declined, MAX_INSTRUCTIONS, Translated};
use crate::jit::context::{GUEST_RAX, HOST_RAX, HOST_RBP, at};
use crate::mmu::Access;

const RCX: u8 = gpr::RCX as u8;
const RSI: u8 = gpr::RSI as u8;
const RDI: u8 = gpr::RDI as u8;

impl Block<'_> {
    pub(super) fn string(&mut self, insn: &Instruction) -> Translated {
        let (target, source) = match self.width() {
            8 => (OpKind::MemoryESRDI, OpKind::MemorySegRSI),
            _ => (OpKind::MemoryESEDI, OpKind::MemorySegESI),
        };
        let copies = insn.op1_kind() == source && insn.memory_segment() == Register::DS;
        let fills = insn.op1_kind() == OpKind::Register
            && insn.op1_register().full_register() == Register::RAX;
        // A probe may have to stop it halfway, and a trail step has no room for its length.
        let observed =
            self.source.variant.probe == Some(insn.ip() as usize) || self.source.table_id.trails;
        if !insn.has_rep_prefix() || insn.op0_kind() != target || !(copies || fills) || observed {
            return Err(Declined);
        }

        self.free_flags();
        let size = insn.memory_size().size();
        let slow = self.slow();
        let done = self.a.new_label();
        // The budget has this much more in reserve than the block needs.
        let spare = (MAX_INSTRUCTIONS - self.instructions.len()) as i32;
        self.copy(HOST_RAX, RCX);
        dynasm!(self.a
            ; sub rax, BYTE 1
            ; jb =>done
            ; cmp rax, PAGE_SIZE as i32
            ; jae =>slow
            ; sub rax, spare
            ; cmp rax, [rsp + at!(budget)]
            ; jg =>slow
            ; test DWORD [rsp + at!(core.state.rflags)], rflags::DF as i32
            ; jnz =>slow
        );
        if copies {
            self.resolve_string(RSI, size, Access::Read);
            dynasm!(self.a; mov [rsp + at!(scratch_slot)], rbp);
        }
        self.resolve_string(RDI, size, Access::Write);
        // The block is charged for one iteration.
        dynasm!(self.a
            ; lea eax, [rcx - 1]
            ; sub [rsp + at!(budget)], rax
            ; add [rsp + at!(core.repeated)], rax
        );

        // The guest's pointers wait in RBP and the stash, already advanced, while the host's do the
        // work.
        dynasm!(self.a; mov ecx, ecx; imul eax, ecx, size as i32);
        if copies {
            dynasm!(self.a; add rsi, rax; add rdi, rax);
            self.copy(HOST_RAX, RSI);
            dynasm!(self.a; mov rsi, [rsp + at!(scratch_slot)]);
        } else {
            dynasm!(self.a; add rdi, rax; mov rax, Rq(GUEST_RAX));
        }
        dynasm!(self.a; xchg rdi, rbp);
        let prefixes: &[u8] = match size {
            2 => &[0x66, REP],
            8 => &[REP, 0x48],
            _ => &[REP],
        };
        self.a.extend(prefixes);
        self.a
            .push(if copies { MOVSB } else { STOSB } + u8::from(size > 1));
        self.copy(RDI, HOST_RBP);
        if copies {
            dynasm!(self.a; mov rsi, rax);
        }
        dynasm!(self.a; =>done);
        Ok(())
    }

    /// Puts in RBP the host address of a string of ECX elements, unless it leaves its page.
    fn resolve_string(&mut self, pointer: u8, size: usize, access: Access) {
        let slow = self.slow();
        self.copy(HOST_RBP, pointer);
        dynasm!(self.a
            ; imul eax, ecx, size as i32
            ; lea eax, [rax + rbp - 1]
            ; xor eax, ebp
            ; cmp eax, PAGE_SIZE as i32
            ; jae =>slow
        );
        self.resolve_in_first_way(1, access, slow);
        if self.tests_marks() {
            self.test_string_marks(size, slow);
        }
    }
}

const REP: u8 = 0xf3;
const MOVSB: u8 = 0xa4;
const STOSB: u8 = 0xaa;

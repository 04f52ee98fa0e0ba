//! x87 and MMX instructions, which run on the host's own stack of registers.
//!
//! That takes a guest whose exceptions are all masked, so that the host raises none. The host's FPU
//! would note our addresses as those of the last instruction and operand, so the guest's are stored
//! in its state instead.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Code, CpuidFeature, Instruction, Mnemonic, OpKind};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::seg;
use reprise_pc::profile::float::{C1Rule, FloatRules, Tracked};

use super::memory::{Address, check_address};
use super::{Block, Declined, Translated};
use crate::interpreter::x87::{self, status};
use crate::jit::context::{HOST_RAX, Vectors, at, selector};
use crate::mmu::Access;
use crate::{host, interpreter};

/// Whether it computes on the stack, and the host does that as the profile's CPU did.
fn computes_alike(insn: &Instruction, rules: &FloatRules) -> bool {
    use Mnemonic::*;
    let own = host::measurement().profile.float.c1;
    match insn.mnemonic() {
        Fninit | Fnclex | Fnstsw | Fnstcw | Fldcw | Fnstenv | Fnsave | Fldenv | Frstor | Fneni
        | Fndisi | Fnsetpm => false,
        mnemonic if x87::is_transcendental(mnemonic) => false,
        _ if [own, rules.c1].contains(&C1Rule::IgnoresRounding) => false,
        Fcomi | Fcomip | Fucomi | Fucomip => own == rules.c1,
        _ => true,
    }
}

fn is_x87(insn: &Instruction) -> bool {
    use CpuidFeature::{FPU, FPU287, FPU387};
    matches!(insn.cpuid_features()[0], FPU | FPU287 | FPU387)
}

/// MASKMOVQ is left out, since its memory operand is implicit.
fn is_mmx(insn: &Instruction) -> bool {
    let names_one = (0..insn.op_count()).any(|operand| insn.op_register(operand).is_mm());
    insn.code() == Code::Emms || names_one && insn.mnemonic() != Mnemonic::Maskmovq
}

impl Block<'_> {
    pub(super) fn x87(&mut self, insn: &Instruction) -> Translated {
        // A trail has the interpreter's account of these.
        let is_plain = !self.source.table_id.trails && insn.next_ip() as usize <= PAGE_SIZE;
        match insn.code() {
            code if !is_plain || !interpreter::implements(code) => Err(Declined),
            _ if is_mmx(insn) => self.run_natively(insn, Self::need_x87),
            Code::Wait => {
                self.need_x87();
                Ok(())
            }
            Code::Fldcw_m2byte => self.load_control(insn),
            Code::Fnstsw_AX | Code::Fnstsw_m2byte => self.run_natively(insn, Self::need_x87),
            _ if is_x87(insn) && computes_alike(insn, &self.translator.profile.float) => {
                self.run_natively(insn, Self::need_x87)?;
                self.note_pointers(insn);
                Ok(())
            }
            _ => Err(Declined),
        }
    }

    fn need_x87(&mut self) {
        self.need_vectors(Vectors::Sse);
        if std::mem::replace(&mut self.has_x87, true) {
            return;
        }
        self.free_flags();
        let failed = self.slow();
        let (load, back) = self.retry(self.runtime.load_x87, failed);
        dynasm!(self.a; cmp BYTE [rsp + at!(x87_live)], 0; je =>load; =>back);
    }

    /// The state always has the control word, which nothing else in translated code changes.
    fn load_control(&mut self, insn: &Instruction) -> Translated {
        check_address(insn)?;
        self.need_x87();
        self.address(insn);
        self.resolve(2, Access::Read);
        let unmasks = self.slow();
        dynasm!(self.a
            ; movzx eax, WORD [rbp]
            ; not eax
            ; test al, status::EXCEPTIONS as i8
            ; jnz =>unmasks
            ; not eax
            ; and eax, status::CONTROL_WRITABLE.into()
            ; or eax, status::CONTROL_FIXED.into()
            ; mov [rsp + at!(core.state.fpu.control)], ax
            ; fldcw [rsp + at!(core.state.fpu.control)]
        );
        Ok(())
    }

    /// Does as [`x87::pointers`] does for an instruction that raised nothing. Keeps the flags.
    fn note_pointers(&mut self, insn: &Instruction) {
        let rules = &self.translator.profile.float;
        let notes_opcode = rules.last_opcode == Tracked::Always;
        let notes_operand = rules.last_operand == Tracked::Always
            && insn.op_kinds().any(|kind| kind == OpKind::Memory);
        let keeps_selectors = rules.keeps_selectors;
        let selectors = at!(core.state.fpu.mxcsr_mask);

        self.page_relative(HOST_RAX, insn.ip() as i32);
        dynasm!(self.a; mov [rsp + at!(core.state.fpu.last_instruction)], rax);
        if notes_opcode {
            let opcode = x87::opcode(&self.source.bytes[insn.ip() as usize..]);
            dynasm!(self.a
                ; mov eax, opcode.into()
                ; mov [rsp + at!(core.state.fpu.last_opcode)], ax
            );
        }
        if notes_operand {
            let address = Address::of(insn);
            self.offset(address, HOST_RAX, 8);
            self.keeps_resolved &= address.keeps_rbp();
            dynasm!(self.a; mov [rsp + at!(core.state.fpu.last_operand)], rax);
        }
        if !keeps_selectors {
            return dynasm!(self.a; mov DWORD [rsp + selectors], 0);
        }
        let segments = [
            Some(seg::CS),
            notes_operand.then(|| insn.memory_segment().number()),
        ];
        for (place, segment) in [selectors, selectors + 2].into_iter().zip(segments) {
            if let Some(segment) = segment {
                dynasm!(self.a; movzx eax, WORD [rsp + selector(segment)]; mov [rsp + place], ax);
            }
        }
    }
}

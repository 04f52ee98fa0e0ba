//! Instructions that do nothing here, and the system instructions that a kernel runs all the time.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Code, Instruction, Mnemonic, Register};
use reprise_pc::cpu::bits::{cr0, rflags, seg};

use super::memory::{check_address, guest_index};
use super::{Block, Declined, Translated};
use crate::jit::context::{HOST_RAX, HOST_RBP, at, segment_base};
use crate::mmu::{Access, Mode};

pub(super) fn does_nothing(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Nop | Reservednop | Pause | Endbr32 | Endbr64 | Lfence | Mfence | Sfence
    ) || matches!(
        mnemonic,
        Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw
    )
}

impl Block<'_> {
    pub(super) fn system(&mut self, insn: &Instruction) -> Translated {
        let kernel = !self.mode.is_user();
        match insn.code() {
            // Only some CPUs take PREFETCHW's opcode without a memory operand.
            _ if does_nothing(insn.mnemonic())
                && (insn.op_code().op_code() != 0x0d || insn.op_count() == 1) =>
            {
                self.keeps_resolved = true
            }
            Code::Cld => self.set_flag(rflags::DF, false),
            Code::Pushfq | Code::Pushfd => self.push_flags(),
            Code::Popfq if kernel => self.pop_flags(),
            Code::Cli if kernel => self.set_flag(rflags::IF, false),
            // No exit may come in its shadow, so the next instruction must be in this block.
            Code::Sti if kernel && self.index + 1 < self.instructions.len() => {
                self.unless_window_is_wanted();
                self.set_flag(rflags::IF, true);
            }
            Code::Stac | Code::Clac if kernel => {
                let open = insn.code() == Code::Stac;
                self.set_flag(rflags::AC, open);
                // These end their block, which then leaves through the new mode's TLB.
                self.mode = if open { Mode::KernelOpen } else { Mode::Kernel };
            }
            Code::Swapgs if kernel => dynasm!(self.a
                ; mov rax, [rsp + segment_base(seg::GS)]
                ; mov rbp, [rsp + at!(core.state.kernel_gs_base)]
                ; mov [rsp + segment_base(seg::GS)], rbp
                ; mov [rsp + at!(core.state.kernel_gs_base)], rax
            ),
            // The C library asks for the rounding mode each time that it prints a number.
            Code::Fnstcw_m2byte => {
                check_address(insn)?;
                self.address(insn);
                self.resolve(2, Access::Write);
                let slow = self.slow();
                dynasm!(self.a
                    ; test BYTE [rsp + at!(core.state.cr0)], (cr0::EM | cr0::TS) as i8
                    ; jnz =>slow
                    ; movzx eax, WORD [rsp + at!(core.state.fpu.control)]
                    ; mov [rbp], ax
                );
            }
            Code::Mov_r64_cr if kernel && insn.op1_register() == Register::CR2 => {
                dynasm!(self.a; mov rax, [rsp + at!(core.state.cr2)]);
                self.put(guest_index(insn.op0_register()), HOST_RAX);
            }
            _ => return Err(Declined),
        }
        Ok(())
    }

    fn set_flag(&mut self, flag: u64, value: bool) {
        self.free_flags();
        match value {
            true => dynasm!(self.a; or QWORD [rsp + at!(core.state.rflags)], flag as i32),
            false => dynasm!(self.a; and QWORD [rsp + at!(core.state.rflags)], !flag as i32),
        }
    }

    fn unless_window_is_wanted(&mut self) {
        self.free_flags();
        let slow = self.slow();
        dynasm!(self.a; cmp BYTE [rsp + at!(wants_window)], 0; jne =>slow);
    }

    fn push_flags(&mut self) {
        self.free_flags();
        let slot = self.resolve_stack(Access::Write);
        self.all_flags();
        self.finish_push(slot);
    }

    /// Puts the whole of RFLAGS in RAX.
    pub(super) fn all_flags(&mut self) {
        dynasm!(self.a
            ; movzx eax, BYTE [rsp + at!(flags)]
            ; shl eax, rflags::OF.ilog2() as i8
            ; or al, [rsp + at!(flags) + 1]
            ; or rax, [rsp + at!(core.state.rflags)]
        );
    }

    /// Handles a change of the arithmetic flags and IF, and leaves the rest to the interpreter.
    fn pop_flags(&mut self) {
        self.unless_window_is_wanted();
        let slot = self.resolve_stack(Access::Read);
        self.load(HOST_RBP, slot);
        let slow = self.slow();
        dynasm!(self.a
            ; mov rax, rbp
            ; xor rax, [rsp + at!(core.state.rflags)]
            ; and rax, !(rflags::ARITHMETIC | rflags::IF) as i32
            ; jnz =>slow
        );
        self.set_all_flags();
        self.move_stack(1);
    }

    /// Takes the whole of RFLAGS from EBP.
    pub(super) fn set_all_flags(&mut self) {
        dynasm!(self.a
            ; mov eax, ebp
            ; and eax, !rflags::ARITHMETIC as i32
            ; mov [rsp + at!(core.state.rflags)], rax
            ; mov eax, ebp
            ; shl eax, 8
            ; bt ebp, rflags::OF.ilog2() as i8
            ; setc al
            ; mov [rsp + at!(flags)], eax
        );
    }
}

//! SYSCALL and SYSRET in 64-bit code, while no observer asks about them.
//!
//! They switch CS, SS and the flags in the context, and go on to the target's translation without
//! returning to the dispatcher. Whatever is unusual, such as an odd flag in R11, is left to the
//! interpreter.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Code, Instruction};
use reprise_pc::cpu::Segment;
use reprise_pc::cpu::bits::{gpr, rflags, seg};

use super::{Block, Declined, Translated};
use crate::jit::context::{at, segment, spill};
use crate::mmu::Mode;

/// Any other flag in R11 is left to the interpreter.
const USUAL_FLAGS: u64 = rflags::ARITHMETIC | rflags::FIXED | rflags::IF | rflags::DF | rflags::ID;

impl Block<'_> {
    pub(super) fn gate(&mut self, insn: &Instruction) -> Translated {
        let entering = match (insn.code(), self.mode) {
            (Code::Syscall, Mode::User) => true,
            (Code::Sysretq, Mode::Kernel) => false,
            _ => return Err(Declined),
        };
        self.free_flags();
        let slow = self.slow();
        dynasm!(self.a; cmp BYTE [rsp + at!(gates_open) + i32::from(!entering)], 0; je =>slow);
        if entering {
            dynasm!(self.a; mov rbp, [rsp + at!(core.state.lstar)]);
            self.look_up(Mode::Kernel, slow);
            dynasm!(self.a; mov [rsp + at!(scratch_slot)], rax);
            self.all_flags();
            dynasm!(self.a
                ; mov [BYTE rsp + spill(gpr::R11)], rax
                ; mov rcx, [rsp + at!(core.state.sfmask)]
                ; not rcx
                ; and [rsp + at!(core.state.rflags)], rcx
                ; mov DWORD [rsp + at!(flags)], 0
            );
        } else {
            dynasm!(self.a
                ; test QWORD [BYTE rsp + spill(gpr::R11)], !USUAL_FLAGS as i32
                ; jnz =>slow
                ; mov rbp, rcx
            );
            self.look_up(Mode::User, slow);
            dynasm!(self.a
                ; mov [rsp + at!(scratch_slot)], rax
                ; mov rbp, [BYTE rsp + spill(gpr::R11)]
                ; or ebp, rflags::FIXED as i32
            );
            self.set_all_flags();
        }

        let segments = at!(gate_segments) + i32::from(!entering) * size_of::<[Segment; 2]>() as i32;
        for (index, register) in [(0, seg::CS), (1, seg::SS)] {
            for half in [0, 8] {
                let from = segments + index * size_of::<Segment>() as i32 + half;
                dynasm!(self.a; mov rax, [rsp + from]; mov [rsp + segment(register) + half], rax);
            }
        }
        if entering {
            self.page_relative(gpr::RCX as u8, insn.next_ip() as i32);
            dynasm!(self.a; mov rbp, [rsp + at!(core.state.lstar)]);
        } else {
            dynasm!(self.a; mov rbp, rcx);
        }
        dynasm!(self.a; mov rax, [rsp + at!(scratch_slot)]);
        self.arrive(if entering { Mode::Kernel } else { Mode::User });
        Ok(())
    }
}

//! PUSH, POP and LEAVE. The guest's RSP moves only once nothing can take the slow path.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Code, Instruction};
use reprise_pc::cpu::bits::gpr;

use super::memory::{Address, guest_index};
use super::runs::MemoryRange;
use super::{Block, Declined, Translated};
use crate::jit::context::{GUEST_RSP, HOST_RAX, at, home};
use crate::mmu::Access;

impl Block<'_> {
    pub(super) fn stack(&mut self, insn: &Instruction) -> Translated {
        match insn.code() {
            Code::Push_r64 | Code::Push_r32 => {
                let slot = self.resolve_stack(Access::Write);
                let source = self.fetch(guest_index(insn.op0_register()), HOST_RAX);
                self.store(slot, source);
                self.move_stack_in_run(-1);
            }
            Code::Pop_r64 | Code::Pop_r32 => {
                let slot = self.resolve_stack(Access::Read);
                let guest = guest_index(insn.op0_register());
                let target = home(guest).unwrap_or(HOST_RAX);
                self.load(target, slot);
                self.put(guest, target);
                if guest != gpr::RSP {
                    self.move_stack_in_run(1);
                }
            }
            Code::Pushq_imm8 | Code::Pushq_imm32 | Code::Pushd_imm8 | Code::Pushd_imm32 => {
                let slot = self.resolve_stack(Access::Write);
                dynasm!(self.a; mov rax, insn.immediate(0) as i32);
                self.finish_push(slot);
            }
            Code::Push_rm64 | Code::Push_rm32 => {
                self.load_operand(insn)?;
                dynasm!(self.a; mov [BYTE rsp + at!(scratch_slot) as i8], rbp);
                let slot = self.resolve_stack(Access::Write);
                dynasm!(self.a; mov rax, [BYTE rsp + at!(scratch_slot) as i8]);
                self.finish_push(slot);
            }
            Code::Leaveq | Code::Leaved => {
                let frame = home(gpr::RBP).expect("RBP has a home");
                let size = self.width();
                let address = Address::in_register(gpr::RBP, size);
                let slot = self.resolve_range(MemoryRange {
                    address,
                    size,
                    access: Access::Read,
                });
                self.add(GUEST_RSP, frame, size as i32);
                self.load(frame, slot);
            }
            _ => return Err(Declined),
        }
        self.keeps_resolved = true;
        Ok(())
    }

    /// Reaches the slot that a push writes or a pop reads, and returns its distance from RBP.
    pub(super) fn resolve_stack(&mut self, access: Access) -> i32 {
        self.resolve_range(self.stack_range(access))
    }

    pub(super) fn move_stack(&mut self, slots: i32) {
        self.add(GUEST_RSP, GUEST_RSP, slots * self.width() as i32);
    }

    /// A prologue or an epilogue moves the stack pointer once.
    fn move_stack_in_run(&mut self, slots: i32) {
        self.unmoved_slots += slots;
        if !self.next_needs_no_stack_pointer() {
            let slots = std::mem::take(&mut self.unmoved_slots);
            self.move_stack(slots);
        }
    }

    /// Pushes RAX into the slot that was reached.
    pub(super) fn finish_push(&mut self, slot: i32) {
        self.store(slot, HOST_RAX);
        self.move_stack(-1);
    }
}

//! Writing a [`TrailStep`] for each instruction.
//!
//! The context points at the step for the block's first instruction, and the others follow at fixed
//! offsets. The pointer moves on as the block charges the budget. A step that is written for an
//! instruction which then takes the slow path lies beyond those that retired, and is never read.

use std::mem::offset_of;

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::Instruction;

use super::Block;
use crate::hooks::trail::{Encoding, TrailStep};
use crate::jit::context::{HOST_RBP, at};
use crate::mmu::Access;

impl Block<'_> {
    /// Returns the displacement of the current instruction's trail step from RAX.
    fn find_trail_step(&mut self) -> i32 {
        dynasm!(self.a; mov rax, [rsp + at!(trail_steps)]);
        (self.index * size_of::<TrailStep>()) as i32
    }

    /// Moves past the block, up to and with the current instruction. Clobbers the flags.
    pub(super) fn advance_trail(&mut self) {
        dynasm!(self.a
            ; add QWORD [rsp + at!(trail_steps)], ((self.index + 1) * size_of::<TrailStep>()) as i32
        );
    }

    /// Clobbers RAX and RBP, and keeps the flags.
    pub(super) fn note_instruction(&mut self, insn: &Instruction) {
        let next_page = self.source.next_page.into_iter().flatten();
        let bytes = Vec::from_iter(
            self.source.bytes[insn.ip() as usize..]
                .iter()
                .chain(next_page)
                .take(insn.len())
                .copied(),
        );
        let code = self
            .trail_writer
            .number(Encoding::new(&bytes, 8 * self.width() as u32));
        let step = self.find_trail_step();
        self.page_relative(HOST_RBP, insn.ip() as i32);
        // The wide store clears the detail.
        dynasm!(self.a
            ; mov [rax + step + offset_of!(TrailStep, pc) as i32], rbp
            ; mov QWORD [rax + step + offset_of!(TrailStep, code) as i32], code as i32
        );
    }

    /// Notes the host address in RBP as the step's load or store. Clobbers RAX.
    pub(super) fn note_access(&mut self, access: Access) {
        let field = match access {
            Access::Read => offset_of!(TrailStep, load),
            Access::Write => offset_of!(TrailStep, store),
            Access::Fetch => return,
        };
        let step = self.find_trail_step();
        dynasm!(self.a; mov [rax + step + field as i32], rbp);
    }
}

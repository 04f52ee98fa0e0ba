//! Leaving a [`Footstep`] for each instruction.
//!
//! A block finds its own from one pointer, which it moves on as it pays. One that is left for an
//! instruction which then takes the slow path lies beyond those that retired, and is never read.

use std::mem::offset_of;

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::Instruction;

use super::Block;
use crate::hooks::trail::{Encoding, Footstep};
use crate::jit::context::{HOST_RBP, at};
use crate::mmu::Access;

impl Block<'_> {
    /// Returns the displacement of the current instruction's footstep from RAX.
    fn find_footstep(&mut self) -> i32 {
        dynasm!(self.a; mov rax, [rsp + at!(footsteps)]);
        (self.index * size_of::<Footstep>()) as i32
    }

    /// Moves past the block, up to and with the current instruction. Spoils the flags.
    pub(super) fn pass_footsteps(&mut self) {
        dynasm!(self.a; add QWORD [rsp + at!(footsteps)], ((self.index + 1) * size_of::<Footstep>()) as i32);
    }

    /// Spoils RAX and RBP, and keeps the flags.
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
            .footprints
            .number(Encoding::new(&bytes, 8 * self.width() as u32));
        let step = self.find_footstep();
        self.page_relative(HOST_RBP, insn.ip() as i32);
        // The wide store clears the detail.
        dynasm!(self.a
            ; mov [rax + step + offset_of!(Footstep, pc) as i32], rbp
            ; mov QWORD [rax + step + offset_of!(Footstep, code) as i32], code as i32
        );
    }

    /// For the host address in RBP. Spoils RAX.
    pub(super) fn note_access(&mut self, access: Access) {
        let field = match access {
            Access::Read => offset_of!(Footstep, load),
            Access::Write => offset_of!(Footstep, store),
            Access::Fetch => return,
        };
        let step = self.find_footstep();
        dynasm!(self.a; mov [rax + step + field as i32], rbp);
    }
}

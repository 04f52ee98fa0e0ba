//! Testing the marks of a [`TrailFilter`](crate::hooks::TrailFilter), while the trail is paused.
//!
//! The inline test looks at whole bytes of marks, so it may find a neighbour's. The runtime then
//! tests the very bits. An instruction that does use a marked byte is left to the interpreter,
//! which resumes the trail with it.

use dynasmrt::{DynasmApi, dynasm};

use super::{Block, Tail};
use crate::hooks::trail_filter::vectors_used;
use crate::jit::SiteKind;
use crate::jit::code::{Label, Section};
use crate::jit::context::at;
use crate::jit::runtime::SIZES;

impl Block<'_> {
    pub(super) fn tests_marks(&self) -> bool {
        self.source.variant.filtered && !self.source.table_id.trails
    }

    /// Comes first in a block, and leaves it if any of its instructions uses a marked register.
    pub(super) fn test_vector_marks(&mut self) {
        let used = self.instructions.iter().map(vectors_used);
        let used = used.fold(0, |all, used| all | used);
        if used != 0 {
            let marked = self.add_tail(Tail::Exit(self.site(SiteKind::Marked)));
            dynasm!(self.a
                ; test DWORD [BYTE rsp + at!(marked_vectors) as i8], used as i32
                ; jnz =>marked
            );
        }
    }

    /// Jumps if any of `size` bytes at the host address in RBP is marked, and perhaps if one near
    /// them is. Clobbers RAX and the flags.
    pub(super) fn test_marks_roughly(&mut self, size: usize, marked: Label) {
        dynasm!(self.a; mov rax, rbp; shr rax, 3; add rax, [BYTE rsp + at!(to_marks) as i8]);
        // The first mark may be the last bit of its byte.
        let bytes = (size + 7).div_ceil(8);
        for done in (0..bytes).step_by(8) {
            let distance = done as i8;
            match bytes - done {
                1 => dynasm!(self.a; cmp BYTE [BYTE rax + distance], 0),
                2 => dynasm!(self.a; cmp WORD [BYTE rax + distance], BYTE 0),
                3 | 4 => dynasm!(self.a; cmp DWORD [BYTE rax + distance], BYTE 0),
                _ => dynasm!(self.a; cmp QWORD [BYTE rax + distance], BYTE 0),
            }
            dynasm!(self.a; jne =>marked);
        }
    }

    /// The same, but for the usual sizes it jumps only if one of the very bytes is marked.
    pub(super) fn test_marks(&mut self, size: usize, marked: Label) {
        let Some(kind) = SIZES.iter().position(|&known| known == size) else {
            return self.test_marks_roughly(size, marked);
        };
        let routine = self.runtime.test_marks[kind];
        // What seldom runs had better be short.
        if self.a.section == Section::Cold {
            self.call(routine);
            dynasm!(self.a; jne =>marked);
        } else {
            let (closer, back) = self.retry(routine, marked);
            self.test_marks_roughly(size, closer);
            dynasm!(self.a; =>back);
        }
    }

    /// As `test_marks_roughly`, for a string of ECX elements of this size that stays in its page.
    pub(super) fn test_string_marks(&mut self, size: usize, marked: Label) {
        dynasm!(self.a; imul eax, ecx, size as i32);
        self.call(self.runtime.test_string_marks);
        dynasm!(self.a; jne =>marked);
    }
}

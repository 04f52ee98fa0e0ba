//! The last try at an access: a walk of the page tables in translated code, which caches nothing.
//!
//! It serves memory that is too large or too scattered for the TLB. It refuses whatever is not
//! plain, such as an entry that needs marking or a frame without a [`Permit`]. It also refuses a
//! page that keeps coming, so that the interpreter puts that one in the TLB.

use dynasmrt::{DynasmApi, DynasmLabelApi, dynasm};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::{efer, pte};

use super::context::{at, banked, tlb_host};
use super::runtime::{Assembler, CALLED};
use crate::mmu::bank::{Entry, SPARE};
use crate::mmu::jumps::SCATTER;
use crate::mmu::permits::{FRAMES, Permit};
use crate::mmu::{Access, Mode};

/// How many pages' walks are counted.
pub(super) const COUNTED: usize = 64;
/// This many walks cost about as much as filling the TLB.
const WALKS: i32 = 8;
const SAVED: i32 = CALLED + 16;
const LARGE_OFFSET: i32 = (1 << 21) - PAGE_SIZE as i32;

/// Takes a linear address in RBP, for an access that stays in its page. If it sets ZF, RBP is the
/// offset in the page, and RAX names an entry with the page's host address.
pub(super) fn assemble(a: &mut Assembler, mode: Mode, access: Access) {
    let is_write = access == Access::Write;
    let when = |condition: bool, bits: u64| if condition { bits } else { 0 };
    let needed = pte::PRESENT
        | pte::ACCESSED
        | when(mode.is_user(), pte::USER)
        | when(is_write, pte::WRITABLE);
    let needed_in_leaf = needed | when(is_write, pte::DIRTY);
    // With SMAP a user's page may be out of reach.
    let banned_in_leaf = when(mode == Mode::Kernel, pte::USER);

    dynasm!(a; push rcx; push rdx);
    count(a);
    dynasm!(a
        ; mov rax, rbp
        ; shl rax, 16
        ; sar rax, 16
        ; cmp rax, rbp
        ; jne >refuse
        // Without it, the bit that forbids execution is reserved.
        ; test DWORD [rsp + SAVED + at!(core.state.efer)], efer::NXE as i32
        ; jz >refuse
        ; mov rdx, [rsp + SAVED + at!(core.state.cr3)]
    );
    for shift in [39, 30] {
        descend(a, shift);
        require(a, needed, pte::LARGE);
    }
    descend(a, 21);
    dynasm!(a; test dl, pte::LARGE as i8; jz >small);
    dynasm!(a
        ; test edx, LARGE_OFFSET
        ; jnz >refuse
        ; mov eax, ebp
        ; and eax, LARGE_OFFSET
        ; or rdx, rax
        ; jmp >leaf
        ; small:
    );
    require(a, needed, 0);
    descend(a, 12);
    dynasm!(a; leaf:);
    require(a, needed_in_leaf, banned_in_leaf);
    locate(
        a,
        if is_write {
            Permit::Write
        } else {
            Permit::Read
        },
    );

    dynasm!(a; mov eax, (SPARE * size_of::<Entry>()) as i32);
    banked!(a, mode; mov [rsp + rax + SAVED + tlb_host(mode)], rdx);
    dynasm!(a
        ; and ebp, PAGE_SIZE as i32 - 1
        ; cmp eax, eax
        ; pop rdx
        ; pop rcx
        ; ret
        ; refuse:
        ; test rsp, rsp
        ; pop rdx
        ; pop rcx
        ; ret
    );
}

/// Counts a walk for the page of RBP, and refuses each that has had enough.
fn count(a: &mut Assembler) {
    dynasm!(a
        ; mov rax, rbp
        ; shr rax, 12
        ; imul ecx, eax, SCATTER as i32
        ; shr ecx, 32 - COUNTED.ilog2() as i8
        ; lea rcx, [rsp + rcx * 8 + SAVED + at!(walked)]
        ; mov edx, [rcx + 4]
        ; inc edx
        ; cmp eax, [rcx]
        ; mov [rcx], eax
        ; mov eax, 0
        ; cmovne edx, eax
        ; mov [rcx + 4], edx
        ; cmp edx, WALKS
        ; jae >refuse
    );
}

/// Turns the entry in RDX into the host address of its frame, if that has the permit. A reserved
/// bit of the address makes it a frame that has none.
fn locate(a: &mut Assembler, permit: Permit) {
    let bitmaps = SAVED + at!(core.tlb.permits.groups) + 8 * permit as i32;
    dynasm!(a
        ; shl rdx, 12
        ; shr rdx, 24
        ; cmp rdx, FRAMES as i32
        ; jae >refuse
        ; mov eax, edx
        ; shr eax, 6
        ; shl eax, 5
        ; mov rax, [rsp + rax + bitmaps]
        ; bt rax, rdx
        ; jnc >refuse
        ; shl rdx, 12
        ; add rdx, [rsp + SAVED + at!(ram_base)]
    );
}

/// Goes from the entry in RDX to the one for RBP in its table.
fn descend(a: &mut Assembler, shift: i8) {
    locate(a, Permit::Walk);
    dynasm!(a; mov rax, rbp; shr rax, shift; and eax, 511; mov rdx, [rdx + rax * 8]);
}

fn require(a: &mut Assembler, set: u64, clear: u64) {
    dynasm!(a; mov eax, edx; and eax, (set | clear) as i32; cmp eax, set as i32; jne >refuse);
}

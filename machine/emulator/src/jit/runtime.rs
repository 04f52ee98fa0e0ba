//! The hand-written code at the start of the buffer, which every translation shares.
//!
//! `enter` saves the host's registers, loads the guest's and jumps to a block. A block ends by
//! jumping to another, or to `leave` with the number of its exit, which undoes all that. The rest
//! are subroutines too long to repeat in each block: loading the vector registers, testing for a
//! landmark or for marks, and the second tries at the TLB and at the cache of jumps.

use std::mem::offset_of;

use dynasmrt::x64::X64Relocation;
use dynasmrt::{AssemblyOffset, DynasmApi, DynasmLabelApi, VecAssembler, dynasm};

use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::gpr;

use super::context::{
    HOST_RAX, HOST_RBP, Vectors, at, banked, gpr_slot, home, jumps, spill, tlb_detail, tlb_host,
    tlb_tag,
};
use super::pages::{FIRST_CODE, TABLE_SIZE};
use super::{walker, x87};
use crate::mmu::bank::{Detail, ENTRIES, Entry, SKEW};
use crate::mmu::jumps::{self, Jump, Jumps};
use crate::mmu::{Access, Mode};

pub(super) type Assembler = VecAssembler<X64Relocation>;

/// The sizes of access that [`Runtime::retry`] is made for.
pub(super) const SIZES: [usize; 6] = [1, 2, 4, 8, 16, 32];

/// Offsets of the routines in the buffer.
pub(super) struct Runtime {
    /// `extern "sysv64" fn(context, code) -> exit`
    pub enter: u32,
    /// Jumped to with the exit's number in EAX.
    pub leave: u32,
    /// Jumped to with the guest's RIP in RBP. Its exit is the first.
    pub spent: u32,
    pub load_vectors: u32,
    /// Sets ZF unless it refuses.
    pub load_x87: u32,
    /// Sets ZF if the probe passes.
    pub probe: u32,
    /// For each mode, these are the second try at a jump, and at a load or store. They set ZF if it
    /// succeeds. A jump's depends also on whether it writes a trail.
    pub refill: [[u32; 2]; Mode::COUNT],
    pub retry: [[[u32; SIZES.len()]; 2]; Mode::COUNT],
    /// These set ZF unless they find a mark. See their `assemble_` functions.
    pub test_marks: [u32; SIZES.len()],
    pub test_string_marks: u32,
    pub end: u32,
}

/// How far the return address has moved RSP within a subroutine.
pub(super) const CALLED: i32 = 8;
const EXCEPTION_FLAGS: i32 = 0x3f;

/// The host register that holds a guest's, which may be RBP. RSP has moved by `pushed`.
fn fetch(a: &mut Assembler, guest: usize, pushed: i32) -> u8 {
    home(guest).unwrap_or_else(|| {
        dynasm!(a; mov rbp, [rsp + pushed + i32::from(spill(guest))]);
        HOST_RBP
    })
}

pub(super) fn assemble() -> (Runtime, Vec<u8>) {
    let mut a = Assembler::new(0);
    let here = |a: &Assembler| a.offset().0 as u32;

    // No translation may begin at an offset that a page's table uses as a count.
    a.extend([0xcc; FIRST_CODE as usize]);

    let spent = here(&a);
    dynasm!(a; mov [rsp + at!(page)], rbp; xor eax, eax);
    let leave = here(&a);
    for guest in 0..16 {
        let host = fetch(&mut a, guest, 0);
        dynasm!(a; mov [rsp + gpr_slot(guest)], Rq(host));
    }
    dynasm!(a
        ; cmp BYTE [rsp + at!(vectors_live)], 0
        ; je >done
        ; call ->store_vectors
        ; cmp BYTE [rsp + at!(x87_live)], 0
        ; je >clean
        ; fninit
        ; clean:
        // Our own code is SSE, which is slow on some CPUs while an upper half is in use.
        ; cmp BYTE [rsp + at!(vectors_live)], Vectors::Avx as i8
        ; jne >clean
        ; vzeroupper
        ; clean:
        // Loading MXCSR is slow, and our own code does not mind which exceptions are flagged.
        ; mov ecx, [rsp + at!(core.state.fpu.mxcsr)]
        ; xor ecx, [rsp + at!(host_mxcsr)]
        ; test ecx, !EXCEPTION_FLAGS
        ; jz >done
        ; ldmxcsr [rsp + at!(host_mxcsr)]
        ; done:
        ; mov rsp, [rsp + at!(host_stack)]
        ; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx
        ; ret
    );

    let enter = here(&a);
    dynasm!(a
        ; push rbx; push rbp; push r12; push r13; push r14; push r15
        ; mov [rdi + at!(host_stack)], rsp
        ; mov rsp, rdi
        ; mov rbp, rsi
        ; cmp BYTE [rsp + at!(vectors_live)], 0
        ; je >done
        ; call ->load_vectors
        ; cmp BYTE [rsp + at!(x87_live)], 0
        ; je >done
        ; fxrstor64 [rsp + at!(core.state.fpu)]
        ; done:
    );
    for guest in 0..16 {
        match home(guest) {
            Some(host) => dynasm!(a; mov Rq(host), [rsp + gpr_slot(guest)]),
            None => {
                dynasm!(a; mov rax, [rsp + gpr_slot(guest)]; mov [BYTE rsp + spill(guest)], rax)
            }
        }
    }
    restore_flags(&mut a);
    dynasm!(a; jmp rbp);

    let load_vectors = here(&a);
    dynasm!(a; ->load_vectors:);
    assemble_load_vectors(&mut a);
    dynasm!(a; ->store_vectors:);
    store_vectors(&mut a);
    dynasm!(a; ret);

    let probe = here(&a);
    assemble_probe(&mut a);
    let mut routine = |assemble: &dyn Fn(&mut Assembler)| {
        let start = here(&a);
        assemble(&mut a);
        start
    };
    let refill = Mode::ALL
        .map(|mode| [false, true].map(|trails| routine(&|a| assemble_refill(a, mode, trails))));
    let retry = Mode::ALL.map(|mode| {
        [Access::Read, Access::Write].map(|access| {
            let walk = routine(&|a| walker::assemble(a, mode, access));
            SIZES.map(|size| routine(&|a| assemble_retry(a, mode, access, size, walk)))
        })
    });
    let load_x87 = routine(&x87::assemble_load);
    let test_marks = SIZES.map(|size| routine(&|a| assemble_test_marks(a, size)));
    let test_string_marks = routine(&assemble_test_string_marks);
    let end = here(&a);
    (
        Runtime {
            enter,
            leave,
            spent,
            load_vectors,
            load_x87,
            probe,
            refill,
            retry,
            test_marks,
            test_string_marks,
            end,
        },
        a.finalize().expect("the labels are all defined"),
    )
}

/// Where a subroutine finds the lower half of a guest's vector register.
fn lower(index: u8) -> i32 {
    CALLED + at!(core.state.fpu.xmm) + 16 * i32::from(index)
}

fn upper(index: u8) -> i32 {
    CALLED + at!(core.state.fpu.upper) + 16 * i32::from(index)
}

/// Loads all the registers that the guest may use. Clobbers RAX and the flags.
fn assemble_load_vectors(a: &mut Assembler) {
    dynasm!(a
        ; mov al, [rsp + CALLED + at!(vectors_allowed)]
        ; mov [rsp + CALLED + at!(vectors_live)], al
        ; cmp al, Vectors::Avx as i8
        ; jne >narrow
        // Upper halves that are all zero stay unused, since the guest's code may be SSE too.
        ; vzeroupper
        ; movups xmm0, [rsp + upper(0)]
    );
    for index in 1..16 {
        dynasm!(a; por xmm0, [rsp + upper(index)]);
    }
    dynasm!(a; ptest xmm0, xmm0; jz >narrow);
    for index in 0..16 {
        dynasm!(a
            ; vmovups Rx(index), [rsp + lower(index)]
            ; vinsertf128 Ry(index), Ry(index), [rsp + upper(index)], 1
        );
    }
    dynasm!(a; jmp >loaded; narrow:);
    for index in 0..16 {
        dynasm!(a; movups Rx(index), [rsp + lower(index)]);
    }
    dynasm!(a
        ; loaded:
        ; stmxcsr [rsp + CALLED + at!(host_mxcsr)]
        ; mov eax, [rsp + CALLED + at!(core.state.fpu.mxcsr)]
        ; cmp eax, [rsp + CALLED + at!(host_mxcsr)]
        ; je >same
        ; ldmxcsr [rsp + CALLED + at!(core.state.fpu.mxcsr)]
        ; same:
        ; ret
    );
}

/// Stores the x87's registers too, if they are live. Clobbers the flags.
pub(super) fn store_vectors(a: &mut Assembler) {
    dynasm!(a; cmp BYTE [rsp + CALLED + at!(vectors_live)], Vectors::Avx as i8; jne >narrow);
    for index in 0..16 {
        dynasm!(a
            ; vmovups [rsp + lower(index)], Rx(index)
            ; vextractf128 [rsp + upper(index)], Ry(index), 1
        );
    }
    dynasm!(a; jmp >stored; narrow:);
    for index in 0..16 {
        dynasm!(a; movups [rsp + lower(index)], Rx(index));
    }
    dynasm!(a; stored:; stmxcsr [rsp + CALLED + at!(core.state.fpu.mxcsr)]);
    x87::store(a);
}

fn assemble_probe(a: &mut Assembler) {
    for guest in 0..16 {
        let host = fetch(a, guest, CALLED);
        dynasm!(a; cmp Rq(host), [rsp + CALLED + at!(probe_gpr) + 8 * guest as i32]; jne >done);
    }
    dynasm!(a; cmp BYTE [rsp + CALLED + at!(vectors_live)], 0; je >words);
    store_vectors(a);
    dynasm!(a
        ; words:
        ; lea rbp, [rsp + CALLED + at!(probe_words)]
        ; next:
        ; mov rax, [rbp]
        ; test rax, rax
        ; jz >done
        ; add rbp, 16
        ; mov rax, [rax]
        ; cmp rax, [rbp - 8]
        ; je <next
        ; done:
        ; ret
    );
}

/// Puts in a register the offset of the entry for RBP in the TLB's second way.
fn second_way(a: &mut Assembler, target: u8) {
    const WAY: i32 = (ENTRIES * size_of::<Entry>()) as i32;
    dynasm!(a
        ; mov Rq(target), rbp
        ; shr Rq(target), (ENTRIES * PAGE_SIZE).ilog2() as i8
        ; imul Rd(target), Rd(target), (SKEW * PAGE_SIZE) as i32
        ; add Rd(target), ebp
        ; shr Rd(target), 12 - 5
        ; and Rd(target), (ENTRIES as i32 - 1) << 5
        ; add Rd(target), WAY
    );
}

/// Puts the translation of the address in RBP into the entry of [`Jumps`] at eight times RAX, if
/// the TLB and the page's table have one. Keeps both registers.
fn assemble_refill(a: &mut Assembler, mode: Mode, trails: bool) {
    const SAVED: i32 = CALLED + 16;
    let field = |field| SAVED + jumps(mode, field);
    dynasm!(a
        ; push rcx
        ; push rdx
        ; mov ecx, ebp
        ; shr ecx, 12 - 5
        ; and ecx, (ENTRIES as i32 - 1) << 5
    );
    let probe = |a: &mut Assembler| {
        dynasm!(a; mov rdx, rbp);
        banked!(a, mode; sub rdx, [rsp + rcx + SAVED + tlb_tag(mode, Access::Fetch)]);
        dynasm!(a; cmp rdx, PAGE_SIZE as i32 - 1; jbe >found);
    };
    probe(a);
    second_way(a, gpr::RCX as u8);
    probe(a);
    dynasm!(a; jmp >done; found:);
    banked!(a, mode; mov rcx, [rsp + rcx + SAVED + tlb_detail(mode, offset_of!(Detail, code))]);
    dynasm!(a
        ; cmp rcx, 1
        ; jb >done
        ; mov edx, [rcx + rdx * 4 + i32::from(trails) * TABLE_SIZE as i32]
        ; cmp edx, FIRST_CODE as i32
        ; jb >done
        ; add rdx, [rsp + SAVED + at!(code_base)]
    );
    banked!(a, mode; mov [rsp + rax * 8 + field(offset_of!(Jump, target))], rbp);
    banked!(a, mode; mov [rsp + rax * 8 + field(offset_of!(Jump, code))], rdx);
    banked!(a, mode; mov ecx, [rsp + field(offset_of!(Jumps, fills))]);
    banked!(a, mode; inc QWORD [rsp + field(offset_of!(Jumps, fills))]);
    dynasm!(a; and ecx, jumps::LISTED as i32 - 1);
    banked!(a, mode; mov [rsp + rcx * 4 + field(offset_of!(Jumps, filled))], eax);
    dynasm!(a; cmp eax, eax; done:; pop rdx; pop rcx; ret);
}

/// Takes over where the tag of the entry at RAX has been subtracted from RBP in vain. On success
/// RBP is the offset in the page, and RAX names an entry for it. `walk` is where the
/// [`walker`] is.
fn assemble_retry(a: &mut Assembler, mode: Mode, access: Access, size: usize, walk: u32) {
    let tag = CALLED + tlb_tag(mode, access);
    let last = (PAGE_SIZE - size) as i32;
    banked!(a, mode; add rbp, [rsp + rax + tag]);
    if access == Access::Write {
        // The page may be fit to write, but for lines that hold code or are watched.
        let detail = |field| CALLED + tlb_detail(mode, field);
        banked!(a, mode; sub rbp, [rsp + rax + detail(offset_of!(Detail, guarded_tag))]);
        dynasm!(a
            ; cmp rbp, last
            ; ja >elsewhere
            ; push rcx
            ; push rdx
            ; xor edx, edx
            ; mov ecx, ebp
            ; shr ecx, 6
            ; bts rdx, rcx
            ; lea ecx, [rbp + size as i32 - 1]
            ; shr ecx, 6
            ; bts rdx, rcx
        );
        banked!(a, mode; test rdx, [rsp + rax + 16 + detail(offset_of!(Detail, guarded_lines))]);
        dynasm!(a; pop rdx; pop rcx; ret; elsewhere:);
        banked!(a, mode; add rbp, [rsp + rax + detail(offset_of!(Detail, guarded_tag))]);
    }
    second_way(a, HOST_RAX);
    banked!(a, mode; sub rbp, [rsp + rax + tag]);
    // Now and then the second way fails on purpose, so that a busy page gets back into the first.
    dynasm!(a
        ; cmp rbp, last
        ; ja >missed
        ; inc BYTE [rsp + CALLED + at!(second_tries)]
        ; jz >refuse
        ; cmp eax, eax
        ; ret
        ; refuse:
        ; test rsp, rsp
        ; ret
        ; missed:
    );
    banked!(a, mode; add rbp, [rsp + rax + tag]);
    let label = a.new_dynamic_label();
    a.labels_mut()
        .define_dynamic(label, AssemblyOffset(walk as usize))
        .expect("it is new");
    dynasm!(a
        ; mov eax, ebp
        ; and eax, PAGE_SIZE as i32 - 1
        ; cmp eax, last
        ; jbe =>label
    );
    assemble_straddle(a, mode, access);
}

/// Ends a retry whose access, at the address in RBP, goes on in the next page. That can be done in
/// one piece if both pages are in the first way and their frames are neighbours too.
fn assemble_straddle(a: &mut Assembler, mode: Mode, access: Access) {
    const SAVED: i32 = CALLED + 16;
    const INDEX: i32 = (ENTRIES as i32 - 1) << 5;
    let [tag, host] = [tlb_tag(mode, access), tlb_host(mode)].map(|field| SAVED + field);
    dynasm!(a
        ; push rcx
        ; push rdx
        // A trail must be told of each page.
        ; cmp BYTE [rsp + SAVED + at!(writes_trail)], 0
        ; jne >done
        ; mov eax, ebp
        ; shr eax, 12 - 5
        ; lea ecx, [rax + size_of::<Entry>() as i32]
        ; and eax, INDEX
        ; and ecx, INDEX
        ; mov rdx, rbp
        ; and rdx, -(PAGE_SIZE as i32)
        ; and ebp, PAGE_SIZE as i32 - 1
    );
    banked!(a, mode; cmp rdx, [rsp + rax + tag]);
    dynasm!(a; jne >done; add rdx, PAGE_SIZE as i32);
    banked!(a, mode; cmp rdx, [rsp + rcx + tag]);
    dynasm!(a; jne >done);
    banked!(a, mode; mov rdx, [rsp + rcx + host]);
    banked!(a, mode; sub rdx, [rsp + rax + host]);
    dynasm!(a; cmp rdx, PAGE_SIZE as i32; done:; pop rdx; pop rcx; ret);
}

/// Tests `size` bytes at the host address in RBP. Clobbers RAX.
fn assemble_test_marks(a: &mut Assembler, size: usize) {
    dynasm!(a
        ; push rcx
        ; mov ecx, ebp
        ; and ecx, 7
        ; mov rax, rbp
        ; shr rax, 3
        ; add rax, [rsp + CALLED + 8 + at!(to_marks)]
        ; mov rax, [rax]
        ; shr rax, cl
        ; pop rcx
        ; test eax, (u32::MAX >> (32 - size)) as i32
        ; ret
    );
}

/// Tests EAX bytes at the host address in RBP, and up to 64 beside them. They are in one page.
fn assemble_test_string_marks(a: &mut Assembler) {
    dynasm!(a
        ; push rcx
        ; lea rcx, [rbp + rax - 1]
        ; shr rcx, 3
        ; add rcx, [rsp + CALLED + 8 + at!(to_marks)]
        ; mov rax, rbp
        ; shr rax, 3
        ; add rax, [rsp + CALLED + 8 + at!(to_marks)]
        ; next:
        ; cmp QWORD [rax], 0
        ; jne >done
        ; add rax, 8
        ; cmp rax, rcx
        ; jbe <next
        ; cmp eax, eax
        ; done:
        ; pop rcx
        ; ret
    );
}

pub(super) fn save_flags(a: &mut impl DynasmApi) {
    dynasm!(a; lahf; seto al; mov [BYTE rsp + at!(flags) as i8], eax);
}

/// Adding 127 overflows exactly if AL is 1, which brings back OF. SAHF does the rest.
pub(super) fn restore_flags(a: &mut impl DynasmApi) {
    dynasm!(a; mov eax, [BYTE rsp + at!(flags) as i8]; add al, 127; sahf);
}

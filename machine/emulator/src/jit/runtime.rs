//! The hand-written code at the start of the buffer, which every translation shares.

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};

use super::context::{at, gpr_slot, home};
use super::pages::{FIRST_CODE, TABLE_SIZE};

pub(super) type Assembler = VecAssembler<X64Relocation>;

/// Exit 0 has no site: a jump found no translation, and RIP is already stored.
pub(super) const MISSED: u32 = 0;

/// Offsets of the routines in the buffer.
pub(super) struct Runtime {
    /// `extern "sysv64" fn(context, code) -> exit`
    pub enter: u32,
    /// Jumped to with the exit's number in EAX.
    pub leave: u32,
    pub load_vectors: u32,
    /// Sets ZF if the probe passes.
    pub probe: u32,
    pub end: u32,
}

/// Within a subroutine, the return address has moved RSP.
const CALLED: i32 = 8;

fn homes() -> impl Iterator<Item = (usize, u8)> {
    (0..16).filter_map(|guest| Some((guest, home(guest)?)))
}

pub(super) fn assemble() -> (Runtime, Vec<u8>) {
    let mut a = Assembler::new(0);
    let here = |a: &Assembler| a.offset().0 as u32;

    // A page's table holds small counts where it has no code, so those offsets all lead here, with
    // RBP at the table's entry.
    a.extend([0x90; FIRST_CODE as usize]);
    dynasm!(a
        ; and ebp, TABLE_SIZE as i32 - 1
        ; shr ebp, 2
        ; or rbp, [rsp + at!(page)]
        ; mov [rsp + at!(core.state.rip)], rbp
        ; mov eax, MISSED as i32
    );

    let leave = here(&a);
    for (guest, host) in homes() {
        dynasm!(a; mov [rsp + gpr_slot(guest)], Rq(host));
    }
    dynasm!(a
        ; cmp BYTE [rsp + at!(vectors_live)], 0
        ; je >done
        ; call ->store_vectors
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
        ; done:
    );
    for (guest, host) in homes() {
        dynasm!(a; mov Rq(host), [rsp + gpr_slot(guest)]);
    }
    restore_flags(&mut a);
    dynasm!(a; jmp rbp);

    let load_vectors = here(&a);
    dynasm!(a; ->load_vectors:);
    for index in 0..16u8 {
        dynasm!(a; movups Rx(index), [rsp + CALLED + at!(core.state.fpu.xmm) + 16 * i32::from(index)]);
    }
    dynasm!(a
        ; stmxcsr [rsp + CALLED + at!(host_mxcsr)]
        ; ldmxcsr [rsp + CALLED + at!(core.state.fpu.mxcsr)]
        ; mov BYTE [rsp + CALLED + at!(vectors_live)], 1
        ; ret
        ; ->store_vectors:
    );
    store_vectors(&mut a);
    dynasm!(a; ret);

    let probe = here(&a);
    assemble_probe(&mut a);
    let end = here(&a).next_multiple_of(16);
    (Runtime { enter, leave, load_vectors, probe, end }, a.finalize().expect("the labels are all defined"))
}

fn store_vectors(a: &mut Assembler) {
    for index in 0..16u8 {
        dynasm!(a; movups [rsp + CALLED + at!(core.state.fpu.xmm) + 16 * i32::from(index)], Rx(index));
    }
    dynasm!(a; stmxcsr [rsp + CALLED + at!(core.state.fpu.mxcsr)]);
}

fn assemble_probe(a: &mut Assembler) {
    for guest in 0..16 {
        let wanted = CALLED + at!(probe_gpr) + 8 * guest as i32;
        match home(guest) {
            Some(host) => dynasm!(a; cmp Rq(host), [rsp + wanted]),
            None => dynasm!(a; mov rax, [rsp + CALLED + gpr_slot(guest)]; cmp rax, [rsp + wanted]),
        }
        dynasm!(a; jne >done);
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

pub(super) fn save_flags(a: &mut Assembler) {
    dynasm!(a; lahf; seto al; mov [rsp + at!(flags)], eax);
}

/// Adding 127 overflows exactly if AL is 1, which brings back OF. SAHF does the rest.
pub(super) fn restore_flags(a: &mut Assembler) {
    dynasm!(a; mov eax, [rsp + at!(flags)]; add al, 127; sahf);
}

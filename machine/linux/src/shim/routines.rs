//! The code that the shim adds to the kernel.

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use reprise_pc::clock;
use reprise_pc::cpu::bits::{cr4, pte, rflags};

use super::alternatives::Replacement;
use super::clock::{RDTSC, RDTSCP};
use super::{CALL, JMP, ShimError, branch};
use crate::Symbols;

/// Where the kernel maps physical memory, unless it keeps that in `page_offset_base`.
const DIRECT_MAP: u64 = 0xffff_8880_0000_0000;
const PUSHF_POP_RAX: &[u8] = &[0x9c, 0x58];
const USER_CODE_64: i16 = 0x33;
const USER_CODE_32: i16 = 0x23;

/// Offsets in `struct pt_regs`, which are part of the kernel's ABI.
mod saved {
    pub const RAX: i32 = 80;
    pub const RCX: i32 = 88;
    pub const RDX: i32 = 96;
    pub const RIP: i32 = 128;
    pub const CS: i32 = 136;
    pub const RFLAGS: i32 = 144;
}

/// The assembled routines, and their addresses.
pub(super) struct Shim {
    pub start: u64,
    pub code: Vec<u8>,
    /// Acts as RDTSC when called, and keeps every other register.
    pub read_clock: u64,
    /// The same, for a read that is to tell the time, and so must not be stale.
    pub read_time: u64,
    pub replacements: [Replacement; 2],
    pub wrappers: Vec<Wrapper>,
}

/// A routine that takes a kernel function's callers.
pub(super) struct Wrapper {
    pub name: &'static str,
    pub original: u64,
    pub address: u64,
    pub required: bool,
}

struct Builder<'a> {
    a: VecAssembler<X64Relocation>,
    start: u64,
    symbols: &'a Symbols,
    wrappers: Vec<Wrapper>,
}

pub(super) fn assemble(symbols: &Symbols, start: u64) -> Result<Shim, ShimError> {
    let mut b = Builder {
        a: VecAssembler::new(0),
        start,
        symbols,
        wrappers: Vec::new(),
    };
    let read_clock = b.here();
    b.read_clock(|a| dynasm!(a; jb >quiet; out clock::ALARM_PORT as i8, al));
    let read_time = b.here();
    b.read_clock(|a| dynasm!(a; jl >quiet; out clock::TIME_PORT as i8, al));
    let replacements = [
        // `save_fl` would put undefined flags in memory.
        b.replacement(
            PUSHF_POP_RAX,
            |b| dynasm!(b.a; cmp eax, eax; pushfq; pop rax),
        ),
        b.replacement(RDTSCP, |b| b.branch(CALL, read_time)),
    ];

    let get_byte = b.symbol("__get_user_1")?;
    let requested_cr4 = b.symbol("cr4_read_shadow")?;
    b.wrap(&["exc_general_protection"], 1, |b, original| {
        b.user_clock(original, get_byte, requested_cr4, read_time)
    })?;
    // The clocks of CPU time use the scheduler's reads, which may be stale.
    b.wrap(&["task_sched_runtime"], 0, |b, original| {
        b.branch(CALL, read_time);
        b.branch(JMP, original);
    })?;
    // The kernel rewrites CR4 from a shadow copy, which goes on saying what it asked for.
    b.wrap(&["native_write_cr4"], 1, |b, original| {
        dynasm!(b.a; or rdi, cr4::TSD as i32);
        b.branch(JMP, original);
    })?;

    b.wrap(
        &["native_set_pte", "native_set_pmd", "native_set_pud"],
        3,
        Builder::set_entry,
    )?;
    // The accessed bit is never cleared, so it says nothing, and no page counts as recently used.
    let agers = [
        "ptep_test_and_clear_young",
        "ptep_clear_flush_young",
        "pmdp_test_and_clear_young",
        "pmdp_clear_flush_young",
        "pudp_test_and_clear_young",
    ];
    b.wrap(&agers, 2, |b, _| dynasm!(b.a; xor eax, eax; ret))?;
    // These widen a permission with no flush, and put up with a spurious fault if one comes.
    b.wrap(
        &[
            "ptep_set_access_flags",
            "pmdp_set_access_flags",
            "pudp_set_access_flags",
        ],
        1,
        |b, original| {
            dynasm!(b.a; push rsi);
            b.branch(CALL, original);
            dynasm!(b.a; pop rsi; invlpg [rsi]; ret);
        },
    )?;
    // While one thread puts off a flush, another may be scheduled, with no change of CR3 between
    // them.
    b.wrap(&["__switch_to"], 1, |b, original| {
        dynasm!(b.a; mov rax, cr3; mov cr3, rax);
        b.branch(JMP, original);
    })?;

    let code = b.a.finalize().expect("the labels are all defined");
    Ok(Shim {
        start,
        code,
        read_clock,
        read_time,
        replacements,
        wrappers: b.wrappers,
    })
}

impl Builder<'_> {
    fn here(&self) -> u64 {
        self.start + self.a.offset().0 as u64
    }

    fn symbol(&self, name: &'static str) -> Result<u64, ShimError> {
        self.symbols.address(name).ok_or(ShimError::Missing(name))
    }

    fn branch(&mut self, opcode: u8, to: u64) {
        self.a.extend(branch(opcode, self.here(), to));
    }

    fn replacement(&mut self, original: &'static [u8], body: impl Fn(&mut Self)) -> Replacement {
        let address = self.here();
        body(self);
        Replacement {
            original,
            address,
            length: (self.here() - address) as u8,
        }
    }

    /// Wraps each of `names`. The first `required` of them must exist; the rest depend on the
    /// kernel's configuration.
    fn wrap(
        &mut self,
        names: &[&'static str],
        required: usize,
        body: impl Fn(&mut Self, u64),
    ) -> Result<(), ShimError> {
        for (index, &name) in names.iter().enumerate() {
            let required = index < required;
            match self.symbol(name) {
                Ok(original) => {
                    self.wrappers.push(Wrapper {
                        name,
                        original,
                        address: self.here(),
                        required,
                    });
                    body(self, original);
                }
                Err(missing) if required => return Err(missing),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Interrupts are off throughout, so the base cannot move, and no landmark falls where the path
    /// or the flags depend on the alarm's threshold. `ring_unless_below` follows the comparison with
    /// that threshold.
    fn read_clock(&mut self, ring_unless_below: fn(&mut VecAssembler<X64Relocation>)) {
        dynasm!(self.a; cmp eax, eax; pushfq; cli);
        match self.symbols.address("page_offset_base") {
            Some(variable) => dynasm!(self.a; mov rax, QWORD variable as i64; mov rdx, [rax]),
            None => dynasm!(self.a; mov rdx, QWORD DIRECT_MAP as i64),
        }
        dynasm!(self.a
            ; mov rax, [rdx + clock::TICKS.0 as i32]
            ; inc rax
            ; mov [rdx + clock::TICKS.0 as i32], rax
            ; cmp rax, [rdx + clock::ALARM.0 as i32]
        );
        ring_unless_below(&mut self.a);
        dynasm!(self.a
            ; quiet:
            ; lea rax, [rax * 4]
            ; add rax, [rdx + clock::BASE.0 as i32]
            ; mov rdx, rax
            ; shr rdx, 32
            ; mov eax, eax
            ; popfq
            ; ret
        );
        const _: () = assert!(clock::STEP == 4);
    }

    /// Takes the #GP of a user-mode RDTSC or RDTSCP and emulates it, unless the process asked for
    /// the fault.
    fn user_clock(&mut self, original: u64, get_byte: u64, requested_cr4: u64, read_time: u64) {
        dynasm!(self.a
            ; push rdi
            ; push rsi
            ; test rsi, rsi
            ; jnz >other
            ; cmp WORD [rdi + saved::CS], USER_CODE_64
            ; je >user
            ; cmp WORD [rdi + saved::CS], USER_CODE_32
            ; jne >other
            ; user:
        );
        self.branch(CALL, requested_cr4);
        dynasm!(self.a; test al, cr4::TSD as i8; jnz >other; mov rdi, [rsp + 8]);
        let compare_byte = |b: &mut Self, offset: i32, byte: u8| {
            dynasm!(b.a; mov rax, [rdi + saved::RIP]; add rax, offset);
            // It returns the byte in DL, which is zero if the read faults, and keeps RDI.
            b.branch(CALL, get_byte);
            dynasm!(b.a; cmp dl, byte as i8);
        };
        compare_byte(self, 0, RDTSC[0]);
        dynasm!(self.a; jne >other);
        compare_byte(self, 1, RDTSC[1]);
        dynasm!(self.a; je >read; cmp dl, RDTSCP[1] as i8; jne >other);
        compare_byte(self, 2, RDTSCP[2]);
        dynasm!(self.a
            ; jne >other
            // RDTSCP is a byte longer, and also gives the number of the only CPU.
            ; inc QWORD [rdi + saved::RIP]
            ; mov QWORD [rdi + saved::RCX], 0
            ; read:
            ; pop rsi
            ; pop rdi
        );
        self.branch(CALL, read_time);
        dynasm!(self.a
            ; mov [rdi + saved::RAX], rax
            ; mov [rdi + saved::RDX], rdx
            ; add QWORD [rdi + saved::RIP], 2
            ; and QWORD [rdi + saved::RFLAGS], !rflags::RF as i32
            ; ret
            ; other:
            ; pop rsi
            ; pop rdi
        );
        self.branch(JMP, original);
    }

    /// Marks a present entry as accessed, and a writable one as dirty, so that the CPU never does.
    fn set_entry(&mut self, original: u64) {
        dynasm!(self.a
            ; test sil, pte::PRESENT as i8
            ; jz >store
            ; or rsi, pte::ACCESSED as i32
            ; test sil, pte::WRITABLE as i8
            ; jz >store
            ; or rsi, pte::DIRTY as i32
            ; store:
        );
        self.branch(JMP, original);
    }
}

//! Probing the decimal instructions, by a short trip to Linux's 32-bit code segment.

use std::arch::asm;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::rflags::ARITHMETIC;

use super::Observation;
use super::samples::samples;
use crate::interpreter::integer::decimal;
use crate::interpreter::integer::flags::Effect;

const CODE_32: u16 = 0x23;
const NOP: u8 = 0x90;
/// The bytes between one stub and the next.
const STRIDE: usize = 16;
const SAMPLES: usize = 16;
/// Values of AX whose adjustment overflows or gives zero, which chance would seldom find.
const EDGES: [u64; 10] = [
    0, 0x7a, 0x7e, 0x80, 0x9a, 0xfa, 0x0106, 0x7f0a, 0x800a, 0xfefa,
];

/// A function of AX and the flags.
type Model = fn(u64, u64) -> Effect;

const PROBES: [([u8; 2], Model); 6] = [
    ([0x37, NOP], decimal::aaa),
    ([0x3f, NOP], decimal::aas),
    ([0x27, NOP], decimal::daa),
    ([0x2f, NOP], decimal::das),
    ([0xd5, 11], |ax, _| decimal::aad(ax, 11)),
    ([0xd4, 10], |ax, _| decimal::aam(ax, 10)),
];

/// Reports nothing if this process cannot run 32-bit code.
pub(super) fn observe(rounds: usize, report: &mut dyn FnMut(Observation)) {
    let Some(stubs) = Stubs::new() else { return };
    let random = || {
        samples(2)
            .take(rounds * SAMPLES)
            .map(|sample| (sample.a, sample.flags))
    };
    let edges = || EDGES.into_iter().flat_map(|ax| [(ax, 0), (ax, ARITHMETIC)]);
    without_signals(|| {
        for (index, (_, model)) in PROBES.into_iter().enumerate() {
            for (ax, old_flags) in edges().chain(random()) {
                let (value, flags) = stubs.run(index, ax, old_flags);
                report(Observation {
                    predicted: model(ax, old_flags),
                    old_flags,
                    flags,
                    value,
                });
            }
        }
    });
}

/// A page below 4 GiB with a stub for each probe: the instruction, a far jump to 64-bit mode, and
/// there a jump to R11.
struct Stubs(*mut libc::c_void);

impl Stubs {
    fn new() -> Option<Self> {
        let code_64 = code_segment()?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        // SAFETY: this is a new mapping.
        let page = unsafe {
            libc::mmap(
                null_mut(),
                PAGE_SIZE,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            )
        };
        let stubs = (page != libc::MAP_FAILED).then(|| Self(page))?;
        // SAFETY: the page is ours, and writable.
        let bytes = unsafe { std::slice::from_raw_parts_mut(page.cast::<u8>(), PAGE_SIZE) };
        for (slot, (instruction, _)) in bytes.chunks_mut(STRIDE).zip(PROBES) {
            let landing = slot.as_ptr() as u32 + 9;
            let far_jump = [&[0xea][..], &landing.to_le_bytes(), &code_64.to_le_bytes()].concat();
            let stub = [&instruction[..], &far_jump, &[0x41, 0xff, 0xe3]].concat();
            slot[..stub.len()].copy_from_slice(&stub);
        }
        // SAFETY: the page is ours, and no reference to it is used again.
        (unsafe { libc::mprotect(page, PAGE_SIZE, libc::PROT_READ | libc::PROT_EXEC) } == 0)
            .then_some(stubs)
    }

    /// Returns AX and the flags.
    fn run(&self, index: usize, mut ax: u64, mut flags: u64) -> (u64, u64) {
        let far_pointer = u64::from(CODE_32) << 32 | (self.0 as usize + index * STRIDE) as u64;
        // SAFETY: the stub changes only AX and the flags, and comes back through R11. Only R8 to
        // R15 are sure to keep their upper halves meanwhile, so the others are saved there or given
        // up.
        unsafe {
            asm!(
                "mov r12, rsp",
                "mov r13, rbp",
                "mov r14, rbx",
                "lea r11, [rip + 2f]",
                "push r8",
                "popfq",
                "jmp fword ptr [r9]",
                "2:",
                "mov rsp, r12",
                "mov rbp, r13",
                "mov rbx, r14",
                "pushfq",
                "pop r8",
                inout("rax") ax,
                inout("r8") flags,
                in("r9") &far_pointer,
                out("r12") _,
                out("r13") _,
                out("r14") _,
                clobber_abi("C"),
            );
        }
        (ax & 0xffff, flags)
    }
}

impl Drop for Stubs {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and no stub is running.
        unsafe { libc::munmap(self.0, PAGE_SIZE) };
    }
}

/// The selector of the code segment in use, provided that [`CODE_32`] is what Linux makes it.
fn code_segment() -> Option<u16> {
    /// Present, ring 3, code and 32-bit, in LAR's layout; and the bit for 64-bit code.
    const WANTED: u32 = 0x0040_f800;
    const LONG: u32 = 0x0020_0000;
    let (rights, current): (u32, u16);
    // SAFETY: LAR never faults, and leaves its destination alone if the selector is bad.
    unsafe {
        asm!(
            "lar {rights:e}, {selector:x}",
            "mov {selector:x}, cs",
            rights = inout(reg) 0 => rights,
            selector = inout(reg) CODE_32 => current,
            options(nomem, nostack),
        );
    }
    (rights & (WANTED | LONG) == WANTED).then_some(current)
}

/// A handler that interrupted a stub could find half a stack pointer.
fn without_signals(work: impl FnOnce()) {
    let mut all = MaybeUninit::uninit();
    let mut old = MaybeUninit::uninit();
    // SAFETY: the first call fills one set, and the second the other.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), old.as_mut_ptr());
    }
    work();
    // SAFETY: `old` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), null_mut()) };
}

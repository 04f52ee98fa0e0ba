//! What translated code sees, and where it keeps the guest's registers.
//!
//! While translated code runs, RSP points into the [`Context`], RAX and RBP are scratch, and the
//! other thirteen host registers hold guest registers. The arithmetic flags live in the host's
//! flags, in [`Context::flags`], or in both; between blocks, always in the latter.

use std::cell::Cell;
use std::io;
use std::mem::offset_of;
use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;
use memmap2::{Advice, MmapMut};
use reprise_pc::cpu::bits::{gpr, rflags};
use reprise_pc::cpu::{Probe, Segment};

use super::walker;
use crate::core::Core;
use crate::mmu::bank::{Bank, Detail, Entry};
use crate::mmu::{Access, Mode, Tlb};

/// All the memory that translated code addresses, other than guest RAM.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Context {
    /// Below RSP, for our own subroutines and for the host's signal handlers.
    stack: [u8; 128 << 10],
    pub(super) host_stack: u64,

    /// As `lahf; seto al` leaves them in AX. Meanwhile they are clear in the state's RFLAGS.
    pub(super) flags: u64,
    /// The virtual address of the page being run. Translations do not depend on it.
    pub(super) page: u64,
    /// Instructions that may still retire, less the most that a block holds. A block subtracts its
    /// own as it leaves.
    pub(super) budget: i64,

    /// Holds a value while both scratch registers are in use.
    pub(super) scratch_slot: u64,
    /// From a byte of RAM to its place in the ledger.
    pub(super) to_ledger: u64,
    /// The guest's registers that have no home.
    pub(super) spilled: [u64; 3],
    /// Which of the guest's vector registers are in the host's, along with MXCSR.
    pub(super) vectors_live: Vectors,
    /// From the trail's filter: its vector registers, and its
    /// [distance](crate::hooks::TrailFilter::host_distance).
    pub(super) marked_vectors: u32,
    pub(super) to_marks: u64,
    /// All up to here, and the first entry of the TLB, are within a one-byte displacement.
    pub core: Core,
    /// If there is a trail, the address of the trail step for the first instruction of the block
    /// being run.
    pub(super) trail_steps: u64,
    pub(super) writes_trail: bool,
    pub(super) host_mxcsr: u64,
    pub(super) code_base: u64,
    /// For FS and GS in 32-bit code: bits that are added to an address to make its TLB probe fail,
    /// if the segment's limit needs checking.
    pub(super) segment_poison: [u64; 2],
    /// The instructions that can run as themselves without raising an exception on the host.
    pub(super) vectors_allowed: Vectors,
    /// Setting IF must be left to the interpreter.
    pub(super) wants_window: bool,
    /// Whether SYSCALL, and SYSRET, can be translated code's own, and their code and stack
    /// segments.
    pub(super) gates_open: [bool; 2],
    pub(super) gate_segments: [[Segment; 2]; 2],
    /// One more than the part of STAR that those were made from.
    pub(super) gate_selectors: u64,
    /// Counts the hits in the TLB's second way, and wraps around.
    pub(super) second_tries: u8,
    /// Pages that translated code has lately walked to, and how often.
    pub(super) walked: [[u32; 2]; walker::COUNTED],
    pub(super) ram_base: u64,
    /// The guest's x87 registers are in the host's. Its vector registers then are too.
    pub(super) x87_live: bool,
    /// Where FXSAVE puts them on their way back to the state.
    pub(super) x87_area: [u128; 32],
    /// The first of the words that is in RAM, or else one that passes. It dismisses most laps by
    /// itself.
    pub(super) probe_first: [u64; 2],
    pub(super) probe_gpr: [u64; 16],
    /// Host addresses and the values that they must hold, up to the first null.
    pub(super) probe_words: [[u64; 2]; Probe::MAX_WORDS + 1],
}

/// A set of vector instructions and their registers. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Zeroable)]
#[repr(u8)]
pub(super) enum Vectors {
    None = 0,
    Sse,
    Avx,
}

/// Owns a [`Context`], on huge pages where the host has them, since translated code uses all parts
/// of it.
pub(crate) struct ContextMemory(MmapMut);

pub(super) const HUGE_PAGE: usize = 2 << 20;

impl ContextMemory {
    pub fn new() -> io::Result<Self> {
        let room = MmapMut::map_anon(size_of::<Context>().next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        // Without them it is only slower.
        let _ = room.advise(Advice::HugePage);
        Ok(Self(room))
    }

    fn offset(&self) -> usize {
        (self.0.as_ptr() as usize).wrapping_neg() % HUGE_PAGE
    }
}

impl Drop for ContextMemory {
    fn drop(&mut self) {
        // SAFETY: the context is valid, and nothing uses it before its mapping goes.
        unsafe { std::ptr::drop_in_place::<Context>(&mut **self) };
    }
}

impl Deref for ContextMemory {
    type Target = Context;

    #[inline]
    fn deref(&self) -> &Context {
        // SAFETY: the place is aligned and inside the mapping, which began as zeros. A context may
        // be zeros.
        unsafe { &*self.0.as_ptr().add(self.offset()).cast() }
    }
}

impl DerefMut for ContextMemory {
    #[inline]
    fn deref_mut(&mut self) -> &mut Context {
        // SAFETY: as above, and we borrow the mapping exclusively.
        unsafe { &mut *self.0.as_mut_ptr().add(self.offset()).cast() }
    }
}

/// A field's displacement from RSP.
macro_rules! at {
    ($($field:tt)+) => {
        (std::mem::offset_of!($crate::jit::Context, $($field)+)
            - $crate::jit::context::ORIGIN) as i32
    };
}
pub(super) use at;

/// Emits an instruction whose memory operand is in a mode's bank of the TLB. GS holds the distance
/// from the kernel's banks to those of the process, so translations serve any process.
macro_rules! banked {
    ($a:expr, $mode:expr; $($instruction:tt)+) => {{
        const GS_PREFIX: u8 = 0x65;
        if $mode.is_user() {
            $a.push(GS_PREFIX);
        }
        dynasm!($a; $($instruction)+);
    }};
}
pub(super) use banked;

/// Makes this thread's GS hold what [`banked`] needs. Linux programs have no other use for it.
#[inline]
pub(super) fn select_banks(tlb: &Tlb) {
    const ARCH_SET_GS: libc::c_int = 0x1001;
    thread_local!(static SELECTED: Cell<usize> = const { Cell::new(0) });
    let distance = tlb.to_user_banks();
    if SELECTED.replace(distance) != distance {
        // SAFETY: it changes only the base of GS.
        let result = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, distance) };
        assert_eq!(result, 0, "the host refuses to set the base of GS");
    }
}

pub(super) const ORIGIN: usize = offset_of!(Context, host_stack);

pub(super) const HOST_RAX: u8 = 0;
pub(super) const HOST_RBP: u8 = 5;
/// Where the guest's RAX and RSP are.
pub(super) const GUEST_RAX: u8 = 9;
pub(super) const GUEST_RSP: u8 = 10;

/// The host register that holds a guest register. R9 to R11, the least used, stay in memory.
pub(super) fn home(guest: usize) -> Option<u8> {
    match guest {
        gpr::RAX => Some(GUEST_RAX),
        gpr::RSP => Some(GUEST_RSP),
        gpr::RBP => Some(11),
        gpr::R9..=gpr::R11 => None,
        _ => Some(guest as u8),
    }
}

/// Where a guest register that has no home is, while translated code runs.
pub(super) fn spill(guest: usize) -> i8 {
    (at!(spilled) + 8 * (guest - gpr::R9) as i32) as i8
}

/// Where a guest register is in the state.
pub(super) fn gpr_slot(guest: usize) -> i32 {
    at!(core.state.gpr) + 8 * guest as i32
}

pub(super) fn segment(index: usize) -> i32 {
    at!(core.state.segments) + (index * size_of::<Segment>()) as i32
}

pub(super) fn segment_base(index: usize) -> i32 {
    segment(index) + offset_of!(Segment, base) as i32
}

pub(super) fn selector(index: usize) -> i32 {
    segment(index) + offset_of!(Segment, selector) as i32
}

fn bank(mode: Mode, field: usize) -> i32 {
    at!(core.tlb.banks) + (Tlb::side(mode) * size_of::<Bank>() + field) as i32
}

pub(super) fn tlb_tag(mode: Mode, access: Access) -> i32 {
    bank(
        mode,
        offset_of!(Bank, entries) + offset_of!(Entry, tags) + 8 * access as usize,
    )
}

pub(super) fn tlb_host(mode: Mode) -> i32 {
    bank(mode, offset_of!(Bank, entries) + offset_of!(Entry, host))
}

/// `field` is an offset in a [`Detail`], of which there is one at the same index as each entry.
pub(super) fn tlb_detail(mode: Mode, field: usize) -> i32 {
    const { assert!(size_of::<Detail>() == size_of::<Entry>()) };
    bank(mode, offset_of!(Bank, details) + field)
}

/// `field` is an offset in the bank's jumps.
pub(super) fn jumps(mode: Mode, field: usize) -> i32 {
    bank(mode, offset_of!(Bank, jumps) + field)
}

impl Context {
    pub(super) fn split_flags(&mut self) {
        let all = self.core.state.rflags;
        self.flags = (all & 0xff) << 8 | all >> 11 & 1;
        self.core.state.rflags &= !rflags::ARITHMETIC;
    }

    pub(super) fn join_flags(&mut self) {
        self.core.state.rflags |=
            (self.flags >> 8 & 0xff | (self.flags & 1) << 11) & rflags::ARITHMETIC;
    }
}

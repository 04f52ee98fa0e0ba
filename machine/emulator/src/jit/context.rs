//! What translated code sees, and where it keeps the guest's registers.
//!
//! While translated code runs, RSP points into the [`Context`], RAX and RBP are scratch, and the
//! other thirteen host registers hold guest registers. The arithmetic flags live in the host's
//! flags, in [`Context::flags`], or in both; between blocks, always in the latter.

use std::io;
use std::mem::offset_of;
use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;
use memmap2::{Advice, MmapMut};
use reprise_pc::cpu::bits::{gpr, rflags};
use reprise_pc::cpu::{Probe, Segment};

use crate::core::Core;
use crate::mmu::jumps::Jumps;
use crate::mmu::tlb::{Detail, ENTRIES, Entry};
use crate::mmu::{Access, Mode};

#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Context {
    /// Below RSP, for our own subroutines and for the host's signal handlers.
    stack: [u8; 128 << 10],
    pub(super) host_stack: u64,
    pub(super) host_mxcsr: u64,
    /// As `lahf; seto al` leaves them in AX. Meanwhile they are clear in the state's RFLAGS.
    pub(super) flags: u64,
    /// The virtual address of the page being run. Translations do not depend on it.
    pub(super) page: u64,
    /// Instructions that may still retire. A block takes its whole length as it begins.
    pub(super) budget: i64,
    pub(super) code_base: u64,
    pub(super) stash: u64,
    /// From a byte of RAM to its place in the ledger.
    pub(super) to_ledger: u64,
    /// For FS and GS in 32-bit code: bits that spoil an address if the segment needs checking.
    pub(super) spoilers: [u64; 2],
    /// The guest's XMM registers and MXCSR are in the host's.
    pub(super) vectors_live: bool,
    /// SSE instructions can run as themselves without raising an exception on the host.
    pub(super) vectors_allowed: bool,
    /// Setting IF must be left to the interpreter.
    pub(super) wants_window: bool,
    /// SYSCALL and SYSRET can be translated code's own, and these are their code and stack segments.
    pub(super) gates_open: bool,
    pub(super) gate_segments: [[Segment; 2]; 2],
    /// Counts the hits in the TLB's second way, and wraps around.
    pub(super) second_tries: u8,
    pub(super) probe_gpr: [u64; 16],
    /// Host addresses and the values that they must hold, up to the first null.
    pub(super) probe_words: [[u64; 2]; Probe::MAX_WORDS + 1],
    pub core: Core,
}

/// A context on huge pages, where the host has them: translated code is all over it.
pub(crate) struct Housed(MmapMut);

const HUGE_PAGE: usize = 2 << 20;

impl Housed {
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

impl Deref for Housed {
    type Target = Context;

    #[inline]
    fn deref(&self) -> &Context {
        // SAFETY: the place is aligned and inside the mapping, which began as zeros. A context may be zeros.
        unsafe { &*self.0.as_ptr().add(self.offset()).cast() }
    }
}

impl DerefMut for Housed {
    #[inline]
    fn deref_mut(&mut self) -> &mut Context {
        // SAFETY: as above, and we borrow the mapping exclusively.
        unsafe { &mut *self.0.as_mut_ptr().add(self.offset()).cast() }
    }
}

/// A field's displacement from RSP.
macro_rules! at {
    ($($field:tt)+) => {
        (std::mem::offset_of!($crate::jit::Context, $($field)+) - $crate::jit::context::ORIGIN) as i32
    };
}
pub(super) use at;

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

pub(super) fn gpr_slot(guest: usize) -> i32 {
    at!(core.state.gpr) + 8 * guest as i32
}

pub(super) fn segment(index: usize) -> i32 {
    at!(core.state.segments) + (index * size_of::<Segment>()) as i32
}

pub(super) fn segment_base(index: usize) -> i32 {
    segment(index) + offset_of!(Segment, base) as i32
}

fn first_entry(mode: Mode) -> i32 {
    at!(core.tlb.entries) + (mode as usize * ENTRIES * size_of::<Entry>()) as i32
}

pub(super) fn tlb_tag(mode: Mode, access: Access) -> i32 {
    first_entry(mode) + offset_of!(Entry, tags) as i32 + 8 * access as i32
}

pub(super) fn tlb_host(mode: Mode) -> i32 {
    first_entry(mode) + offset_of!(Entry, host) as i32
}

/// `field` is an offset in a [`Detail`], of which there is one at the same index as each entry.
pub(super) fn tlb_detail(mode: Mode, field: usize) -> i32 {
    const { assert!(size_of::<Detail>() == size_of::<Entry>()) };
    at!(core.tlb.details) + (mode as usize * ENTRIES * size_of::<Detail>() + field) as i32
}

/// `field` is an offset in the mode's [`Jumps`].
pub(super) fn jumps(mode: Mode, field: usize) -> i32 {
    at!(core.tlb.jumps) + (mode as usize * size_of::<Jumps>() + field) as i32
}

impl Context {
    pub(super) fn split_flags(&mut self) {
        let all = self.core.state.rflags;
        self.flags = (all & 0xff) << 8 | all >> 11 & 1;
        self.core.state.rflags &= !rflags::ARITHMETIC;
    }

    pub(super) fn join_flags(&mut self) {
        self.core.state.rflags |= (self.flags >> 8 & 0xff | (self.flags & 1) << 11) & rflags::ARITHMETIC;
    }
}

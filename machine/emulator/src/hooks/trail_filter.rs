//! Leaving out of the trail the steps that cannot matter to its reader.
//!
//! The reader marks bytes of RAM and vector registers. While the trail is paused, the guest runs
//! translations that write no steps, and only test the marks of what they use. The first step that
//! uses anything marked resumes the trail. It then misses nothing until the reader has read it,
//! brought the marks up to date, and said that it may pause again.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use iced_x86::{Instruction, Mnemonic, OpKind};
use memmap2::{MmapOptions, MmapRaw};
use reprise_pc::Ram;

use crate::vex;

/// Translated code tests whole words, and so may read this many bytes beyond the last mark.
const SLACK: usize = 16;

/// What the reader of a [`Trail`](super::Trail) must see each use of. The trail may have other
/// steps too.
///
/// Only the emulator's thread uses it, between two runs. Its fields are atomic so that it can be
/// shared in [`Hooks`](super::Hooks).
#[derive(Debug)]
pub struct TrailFilter {
    /// A bit for each byte of RAM.
    marks: MmapRaw,
    vectors: AtomicU32,
    may_pause: AtomicBool,
}

/// The marks of RAM, by physical address. There are none beyond RAM.
#[derive(Clone, Copy)]
pub struct Marks<'a>(&'a [AtomicU64]);

fn size_for(ram: &Ram) -> usize {
    let end = ram.ranges().last().map_or(0, |range| range.end);
    end as usize / 8 + SLACK
}

impl TrailFilter {
    /// Nothing is marked. The host pays only for the pages that get marks.
    pub fn new(ram: &Ram) -> io::Result<Self> {
        let marks = MmapOptions::new()
            .len(size_for(ram))
            .no_reserve_swap()
            .map_anon()?;
        // Marks are sparse. Without that advice they only cost more.
        let _ = marks.advise(memmap2::Advice::NoHugePage);
        Ok(Self {
            marks: marks.into(),
            vectors: AtomicU32::new(0),
            may_pause: AtomicBool::new(true),
        })
    }

    #[inline(always)]
    pub fn marks(&self) -> Marks<'_> {
        // SAFETY: the mapping is aligned and this long, and is written only through these atomics.
        Marks(unsafe {
            std::slice::from_raw_parts(self.marks.as_ptr().cast(), self.marks.len() / 8)
        })
    }

    /// Marks the registers whose bits are set, and no others: each vector register has a bit
    /// for its lower half, and then one for its upper half.
    pub fn mark_vectors(&self, vectors: u32) {
        self.vectors.store(vectors, Relaxed);
    }

    /// No other register has a mark. So while one of them matters, the trail must not pause.
    pub fn allow_pause(&self, allowed: bool) {
        self.may_pause.store(allowed, Relaxed);
    }

    pub(crate) fn may_pause(&self) -> bool {
        self.may_pause.load(Relaxed)
    }

    pub(crate) fn vectors(&self) -> u32 {
        self.vectors.load(Relaxed)
    }

    /// Translated code may use the marks only if this holds.
    pub(crate) fn covers(&self, ram: &Ram) -> bool {
        self.marks.len() >= size_for(ram)
    }

    /// Added to an eighth of a byte's host address, it gives the host address of that byte's mark.
    pub(crate) fn host_distance(&self, ram: &Ram) -> u64 {
        (self.marks.as_ptr() as u64).wrapping_sub(ram.host_base() as u64 / 8)
    }
}

impl Marks<'_> {
    #[inline(always)]
    fn word(self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |word| word.load(Relaxed))
    }

    /// A bit for each of the 32 bytes from this address on.
    #[inline(always)]
    pub fn get(self, address: u64) -> u32 {
        let index = address as usize / 64;
        let shift = address % 64;
        let mut bits = self.word(index) >> shift;
        if shift > 32 {
            bits |= self.word(index + 1) << (64 - shift);
        }
        bits as u32
    }

    /// Flips the marks that [`get`](Self::get) gives in these bits.
    #[inline(always)]
    pub fn flip(self, address: u64, bits: u32) {
        let both = u128::from(bits) << (address % 64);
        for (index, bits) in (address as usize / 64..).zip([both as u64, (both >> 64) as u64]) {
            // A store that changes nothing would still make the host allocate the page.
            if bits != 0
                && let Some(word) = self.0.get(index)
            {
                word.store(word.load(Relaxed) ^ bits, Relaxed);
            }
        }
    }

    /// Whether any of these bytes is marked.
    #[inline]
    pub fn any(self, address: u64, length: usize) -> bool {
        let mut next = address as usize;
        let end = next.saturating_add(length);
        while next < end {
            let count = (64 - next % 64).min(end - next);
            if self.word(next / 64) >> (next % 64) << (64 - count) != 0 {
                return true;
            }
            next += count;
        }
        false
    }
}

/// The registers that an instruction may read or write, as [`TrailFilter::mark_vectors`] has them.
pub(crate) fn vectors_used(insn: &Instruction) -> u32 {
    use Mnemonic::*;
    const LOWER: u32 = 0x5555_5555;
    // AVX clears an upper half that it does not compute.
    let first = if vex::is_vex(insn) { 0b11 } else { 0b01 };
    let implied = match insn.mnemonic() {
        Fxsave | Fxsave64 | Fxrstor | Fxrstor64 => LOWER,
        Vzeroupper => !LOWER,
        Xsave | Xsave64 | Xrstor | Xrstor64 | Vzeroall => u32::MAX,
        Blendvps | Blendvpd | Pblendvb | Sha256rnds2 => first,
        Pcmpistrm | Pcmpestrm | Pcmpestrm64 | Vpcmpistrm | Vpcmpestrm | Vpcmpestrm64 => first,
        _ => 0,
    };
    let used = (0..insn.op_count()).map(|operand| match insn.op_kind(operand) {
        OpKind::Memory => insn.memory_index(),
        _ => insn.op_register(operand),
    });
    used.filter(|register| register.is_vector_register())
        .fold(implied, |all, register| {
            all | first << (register.number() % 16 * 2)
        })
}

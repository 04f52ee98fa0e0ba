//! The steps that the CPU has taken lately, for an observer who must know of each and cannot wait
//! for the interpreter. It says which instruction ran and which memory that used, and nothing of
//! their values.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use reprise_pc::{PhysAddr, VirtAddr};

/// Steps with none missing between them. It is shown before any event that follows them.
#[derive(Debug, Default)]
pub struct Trail {
    /// Instructions retired before the first step: before the CPU began to count, and since.
    pub origin: u64,
    pub start: u64,
    /// The first `length` are the steps.
    room: Vec<Footstep>,
    length: usize,
    /// What a footstep has for the start of RAM.
    pub base: u64,
    /// Of the steps that were interpreted, in order.
    pub details: Vec<Detail>,
    pub spans: Vec<Span>,
    /// By number. The list only grows for as long as `edition` stays the same.
    pub codes: Vec<Encoding>,
    pub edition: u64,
}

/// Translated code writes these itself.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Footstep {
    pub pc: u64,
    /// A place in [`Trail::codes`].
    pub code: u32,
    /// One more than a place in [`Trail::details`], or zero.
    pub detail: u32,
    /// Without a detail, where from [`Trail::base`] the instruction's load and its store begin, if
    /// it makes them. Neither crosses pages, and an update has only the store.
    pub load: u64,
    pub store: u64,
}

/// An instruction. An interrupt or an exception has no bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    bytes: [u8; 15],
    length: u8,
    pub bitness: u32,
}

#[derive(Clone, Debug)]
pub struct Detail {
    pub step: usize,
    /// Counted as [`Trail::start`] is. A step may be many iterations of a REP.
    pub end: u64,
    /// Its places in [`Trail::spans`].
    pub spans: Range<usize>,
}

/// A load or a store within one page, which may be a device's.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: PhysAddr,
    pub length: usize,
    pub is_write: bool,
}

impl Encoding {
    pub fn new(code: &[u8], bitness: u32) -> Self {
        let mut bytes = [0; 15];
        bytes[..code.len()].copy_from_slice(code);
        Self {
            bytes,
            length: code.len() as u8,
            bitness,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl Trail {
    #[inline]
    pub fn steps(&self) -> &[Footstep] {
        &self.room[..self.length]
    }

    /// For the CPU: the places of the next steps, of which it then [takes](Self::take) some.
    #[inline]
    pub fn ahead(&mut self, retired: u64, count: usize) -> &mut [Footstep] {
        self.start = if self.length == 0 {
            retired
        } else {
            self.start
        };
        self.room.resize(
            self.room.len().max(self.length + count),
            Footstep::default(),
        );
        &mut self.room[self.length..][..count]
    }

    #[inline]
    pub fn take(&mut self, count: usize) {
        self.length += count;
    }

    /// The instructions retired before the step with this index.
    pub fn position(&self, index: usize) -> u64 {
        let before = &self.details[..self.details.partition_point(|detail| detail.step < index)];
        let (known, count) = before
            .last()
            .map_or((0, self.start), |last| (last.step + 1, last.end));
        self.origin + count + (index - known) as u64
    }

    pub fn pc(&self, index: usize) -> VirtAddr {
        VirtAddr(self.steps()[index].pc)
    }

    /// All the accesses of a step that was interpreted, in order.
    #[inline]
    pub fn spans_of(&self, step: &Footstep) -> Option<&[Span]> {
        let place = step.detail.checked_sub(1)?;
        Some(&self.spans[self.details[place as usize].spans.clone()])
    }

    pub fn clear(&mut self) {
        self.length = 0;
        self.details.clear();
        self.spans.clear();
    }
}

/// What an observer has worked out about each of a trail's codes.
pub struct Studied<T> {
    edition: u64,
    known: Vec<T>,
}

impl<T> Default for Studied<T> {
    fn default() -> Self {
        Self {
            edition: 0,
            known: Vec::new(),
        }
    }
}

impl<T> Studied<T> {
    /// One for each code, by its number.
    pub fn all(&mut self, trail: &Trail, mut study: impl FnMut(usize, &Encoding) -> T) -> &[T] {
        if std::mem::replace(&mut self.edition, trail.edition) != trail.edition {
            self.known.clear();
        }
        self.known.extend(
            trail
                .codes
                .iter()
                .enumerate()
                .skip(self.known.len())
                .map(|(number, code)| study(number, code)),
        );
        &self.known
    }
}

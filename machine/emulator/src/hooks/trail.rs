//! A compact log of the latest steps, for an observer that must know of every instruction at the
//! JIT's speed.
//!
//! It says which instruction ran and which memory that used, but not the values. Translated code
//! appends a [`TrailStep`] for each instruction by itself. An interpreted instruction may make any
//! number of accesses, so its step points to a [`Detail`] that lists them. When the buffer is full,
//! the emulator returns and the observer reads it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use reprise_pc::{PhysAddr, VirtAddr};

use super::Selection;

/// Steps with none missing between them. It is shown before any event that follows them.
#[derive(Debug, Default)]
pub struct Trail {
    /// The instructions retired before the CPU began to count its own.
    pub origin: u64,
    /// The instructions that the CPU had counted before the first step.
    pub start: u64,
    /// The first `length` are the steps.
    buffer: Vec<TrailStep>,
    length: usize,
    /// The host address of guest-physical zero, which is subtracted from a step's `load` and
    /// `store`.
    pub base: u64,
    /// The details of the steps that were interpreted, in order.
    pub details: Vec<Detail>,
    pub spans: Vec<Span>,
    /// The instructions that steps refer to. The list only grows for as long as `edition` stays the
    /// same.
    pub codes: Vec<Encoding>,
    pub edition: u64,
}

/// One instruction of a [`Trail`]. Translated code writes these itself, so the layout is fixed.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TrailStep {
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
    pub selection: Selection,
}

/// What is known of an interpreted step beyond its [`TrailStep`].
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
            selection: Selection::ALL,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl Trail {
    #[inline]
    pub fn steps(&self) -> &[TrailStep] {
        &self.buffer[..self.length]
    }

    /// Makes room for `count` more steps, which the emulator fills and then
    /// [commits](Self::commit).
    #[inline]
    pub fn reserve(&mut self, retired: u64, count: usize) -> &mut [TrailStep] {
        self.start = if self.length == 0 {
            retired
        } else {
            self.start
        };
        self.buffer.resize(
            self.buffer.len().max(self.length + count),
            TrailStep::default(),
        );
        &mut self.buffer[self.length..][..count]
    }

    /// Makes the first `count` reserved steps part of the trail.
    #[inline]
    pub fn commit(&mut self, count: usize) {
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
    pub fn spans_of(&self, step: &TrailStep) -> Option<&[Span]> {
        let place = step.detail.checked_sub(1)?;
        Some(&self.spans[self.details[place as usize].spans.clone()])
    }

    pub fn clear(&mut self) {
        self.length = 0;
        self.details.clear();
        self.spans.clear();
    }
}

/// Keeps a value for each of a trail's [codes](Trail::codes), such as its decoded form, so that
/// each is worked out once.
pub struct CodeCache<T> {
    edition: u64,
    known: Vec<T>,
}

impl<T> Default for CodeCache<T> {
    fn default() -> Self {
        Self {
            edition: 0,
            known: Vec::new(),
        }
    }
}

impl<T> CodeCache<T> {
    /// The value for each code, by its number. It calls `compute` for the codes that are new.
    pub fn all(&mut self, trail: &Trail, mut compute: impl FnMut(usize, &Encoding) -> T) -> &[T] {
        if std::mem::replace(&mut self.edition, trail.edition) != trail.edition {
            self.known.clear();
        }
        self.known.extend(
            trail
                .codes
                .iter()
                .enumerate()
                .skip(self.known.len())
                .map(|(number, code)| compute(number, code)),
        );
        &self.known
    }
}

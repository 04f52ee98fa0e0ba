//! The real bounds in a process: its variables' sizes, its stack frames, and its blocks from malloc.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;

use reprise_pass::heap::{Allocator, GlibcHeap, HeapTracker, Library};
use reprise_pass::{Event, Findings, Guest, Pass, SeekError, Subscriptions};

use super::calls;
use super::history::History;
use super::record::Record;
use super::space::Space;
use crate::explain::details::{Bound, BoundKind};
use crate::unwind::Unwinder;

/// Where no headers can be read, the allocator's calls are followed for this many instructions.
const HEAP_WINDOW: u64 = 100_000_000;

impl Bound {
    pub(super) fn new(kind: BoundKind, addresses: Range<u64>) -> Self {
        Self {
            kind,
            name: None,
            start: addresses.start,
            end: addresses.end,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.end - self.start;
        match (self.kind, &self.name) {
            (_, Some(name)) => write!(f, "the {size}-byte variable `{name}`"),
            (BoundKind::Frame, _) => f.write_str("its stack frame"),
            (BoundKind::Block, _) => write!(f, "a block from malloc with {size} usable bytes"),
            _ => write!(f, "the mapping at {:#x}", self.start),
        }
    }
}

/// Answers for the steps of one history. It is quickest if they are asked for oldest first.
pub struct Bounds<'s> {
    space: &'s Space,
    allocator: OnceCell<Option<Allocator>>,
    heap: Option<HeapPass>,
}

impl<'s> Bounds<'s> {
    pub fn new(space: &'s Space) -> Self {
        Self {
            space,
            allocator: OnceCell::new(),
            heap: None,
        }
    }

    /// That of the object which a pointer points into, as a step begins.
    pub fn of(
        &mut self,
        history: &mut History,
        index: usize,
        pointer: u64,
    ) -> Result<Option<Bound>, SeekError> {
        if let Some((name, addresses)) = self.space.variable_at(pointer) {
            return Ok(Some(Bound {
                name: Some(name),
                ..Bound::new(BoundKind::Symbol, addresses)
            }));
        }
        let record = history.record(index);
        let at = record.at;
        let is_64_bit = record.width() == 8;
        let stack = self.space.mapping_at(record.stack());
        if pointer >= record.stack()
            && stack.is_some_and(|stack| stack.contains(&pointer))
            && let Some(slot) = self.slot_above(history, index, pointer)?
        {
            return Ok(Some(Bound::new(BoundKind::Frame, pointer..slot)));
        }
        let block = match is_64_bit {
            true => self.block(history, at, pointer)?,
            false => None,
        };
        Ok(block.map(|addresses| Bound::new(BoundKind::Block, addresses)))
    }

    /// The slots of the open calls, as far as the program's tables tell.
    pub fn unwind(&self, history: &mut History, index: usize) -> Result<Vec<u64>, SeekError> {
        history.look(index, |record, guest| {
            self.unwinder(record, guest).slots(&record.step)
        })
    }

    /// Whether the process's heap is glibc's, and its headers can be read.
    pub fn has_headers(&self) -> bool {
        self.allocator()
            .is_some_and(|allocator| allocator.library == Library::Glibc && !allocator.is_static)
    }

    fn allocator(&self) -> Option<&Allocator> {
        let find = || Allocator::find(&self.space.images);
        self.allocator.get_or_init(find).as_ref()
    }

    fn slot_above(
        &self,
        history: &mut History,
        index: usize,
        pointer: u64,
    ) -> Result<Option<u64>, SeekError> {
        let mut slots = self.unwind(history, index)?.into_iter();
        if let Some(slot) = slots.find(|&slot| slot >= pointer) {
            return Ok(Some(slot));
        }
        // A static program has no index of its tables, and musl has no tables.
        let mut calls = calls::open_calls(history, index)?.into_iter();
        let Some(call) = calls.find(|call| call.slot >= pointer) else {
            return Ok(None);
        };
        // A runtime moves its frames and their return addresses as it likes.
        history.look(index, |record, guest| {
            let unwinder = self.unwinder(record, guest);
            (!unwinder.is_runtime_code(call.target)).then_some(call.slot)
        })
    }

    fn unwinder<'a>(&'a self, record: &Record, guest: &'a Guest) -> Unwinder<'a> {
        Unwinder {
            guest,
            images: &self.space.images,
            width: record.width(),
        }
    }

    fn block(
        &mut self,
        history: &mut History,
        at: u64,
        pointer: u64,
    ) -> Result<Option<Range<u64>>, SeekError> {
        if self.has_headers() {
            return history.past.at(at, |guest| {
                GlibcHeap::around(pointer, guest)?.block_at(pointer)
            });
        }
        let Some(allocator) = self.allocator().cloned() else {
            return Ok(None);
        };
        self.heap.take_if(|heap| heap.position > at);
        let first = *history.past.span().start();
        let heap = self.heap.get_or_insert_with(|| HeapPass {
            tracker: HeapTracker::new(allocator, self.space.id),
            position: first.max(at.saturating_sub(HEAP_WINDOW)),
        });
        let from = std::mem::replace(&mut heap.position, at);
        if from < at {
            history.past.replay(from..at, heap, history.findings)?;
        }
        Ok(heap.tracker.block_at(pointer))
    }
}

struct HeapPass {
    tracker: HeapTracker,
    /// How far it has followed the run.
    position: u64,
}

impl Pass for HeapPass {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            addresses: self.tracker.addresses().collect(),
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Event::Address(address) = *event
            && self.tracker.observe(address, guest)
        {
            findings.resubscribe();
        }
    }
}

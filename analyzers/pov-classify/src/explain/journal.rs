//! The loads, stores and calls of a few processes, over the window that ends in an incident.

use std::collections::VecDeque;
use std::iter;
use std::ops::Range;
use std::rc::Rc;

use rangemap::{RangeMap, RangeSet};
use reprise_pass::Task;
use rustc_hash::FxHashMap;

use super::op::Op;
use crate::site::Site;

/// How many entries either way are searched for the rest of what one call of a routine did.
const NEARBY: usize = 1 << 16;

/// One run of a function, which stays for as long as an entry refers to it. The outermost that is
/// known has no call.
pub struct Frame {
    pub task: Rc<Task>,
    pub call: Option<Call>,
}

pub struct Call {
    pub caller: Rc<Frame>,
    pub op: Rc<Op>,
    pub at: u64,
    /// Where the return address is.
    pub slot: u64,
    /// The first six, by the usual calling convention. The function may take fewer.
    pub arguments: [u64; 6],
}

impl Frame {
    /// The calls that are open, innermost first.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        iter::successors(self.call.as_ref(), |call| call.caller.call.as_ref())
    }
}

/// A load or a store, or a system call with the buffer that it moved.
#[derive(Clone)]
pub struct Entry {
    pub at: u64,
    pub op: Rc<Op>,
    pub frame: Rc<Frame>,
    pub write: bool,
    pub span: Range<u64>,
    /// Where this instruction began its sweep over adjacent addresses.
    pub sweep: u64,
    /// For a system call, how many bytes it was asked to move.
    pub asked: Option<u64>,
    /// Whether it names a variable of its function, by the stack or frame pointer alone.
    pub local: bool,
    /// For any other store, what was there before, and a word beyond.
    pub replaced: Box<[u8]>,
}

impl Entry {
    pub fn site(&self) -> Site {
        Site {
            at: self.at,
            task: Some(Task::clone(&self.frame.task)),
            code: self.op.code.clone(),
        }
    }
}

/// A thread as it is at the end of the window.
pub struct ThreadState {
    pub frame: Rc<Frame>,
    /// Its last return, or call or jump by a pointer.
    pub last_jump: Option<Entry>,
    /// The exception that its last instruction raised, if any. After a page fault the span is the
    /// address.
    pub fault: Option<Entry>,
}

#[derive(Default)]
pub struct Journal {
    /// In order. Loads of a function's own variables are left out.
    pub entries: VecDeque<Entry>,
    /// Nothing before this position is known.
    pub start: u64,
    /// Stores onto the return address of an open call, with that address.
    pub overwritten_returns: Vec<(Entry, u64)>,
    /// Whether a budget has left something out since `start`.
    pub is_cut: bool,
    /// By thread ID.
    pub threads: FxHashMap<u32, ThreadState>,
    /// By process ID, at the window's end: what is mapped, and whether it can be written.
    pub mappings: FxHashMap<u32, RangeMap<u64, bool>>,
}

impl Journal {
    /// How many entries were made up to this position.
    fn through(&self, at: u64) -> usize {
        self.entries.partition_point(|entry| entry.at <= at)
    }

    /// The entries of the instruction that began at this position, or of the REP that was under
    /// way.
    pub fn at(&self, at: u64) -> impl Iterator<Item = &Entry> {
        let entries = self.entries.range(..self.through(at)).rev();
        let began = entries
            .clone()
            .next()
            .filter(|last| last.at == at || last.op.instruction.is_string_instruction());
        entries.take_while(move |entry| began.is_some_and(|began| began.at == entry.at))
    }

    pub fn find(&self, at: u64, write: bool, address: u64) -> Option<&Entry> {
        self.at(at)
            .find(|entry| entry.write == write && entry.span.contains(&address))
    }

    pub fn is_writable(&self, task: &Task, address: u64) -> Option<bool> {
        self.mappings.get(&task.pid)?.get(&address).copied()
    }

    /// Whether a store destroyed a pointer at this address. What dead frames left on the stack is
    /// none.
    pub fn replaces_pointer(&self, store: &Entry, address: u64) -> bool {
        let offset = (address - store.span.start) as usize;
        let width = usize::from(store.op.width);
        let Some(old) = store.replaced.get(offset..offset + width) else {
            return false;
        };
        let old = old
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u64::from(byte));
        let is_live = || {
            let stack = store
                .frame
                .call
                .as_ref()
                .map_or(0, |call| call.slot.saturating_sub(super::FRAME_SIZE));
            let Some(owner) = store
                .frame
                .calls()
                .find(|call| (stack..=call.slot).contains(&address))
            else {
                return true;
            };
            let since = self
                .entries
                .range(self.through(owner.at)..)
                .take_while(|entry| entry.at < store.at);
            since
                .filter(|entry| entry.write && entry.frame.task == store.frame.task)
                .any(|entry| entry.span.contains(&address))
        };
        self.is_writable(&store.frame.task, old).is_some() && is_live()
    }

    /// All that the same run of a function read, or else wrote, by instructions of its own.
    pub fn touched_with(&self, entry: &Entry) -> RangeSet<u64> {
        let here = self.through(entry.at);
        let nearby = self
            .entries
            .range(here.saturating_sub(NEARBY)..self.entries.len().min(here + NEARBY));
        let alike = nearby.filter(|other| {
            Rc::ptr_eq(&other.frame, &entry.frame) && other.write == entry.write && !other.local
        });
        alike
            .map(|other| other.span.clone())
            .chain(Some(entry.sweep..entry.span.end))
            .filter(|span| !span.is_empty())
            .collect()
    }
}

//! Who is to blame for a load or a store.
//!
//! `memcpy` only does as it is told. So the blame goes out through each routine that was handed the
//! buffer's address and its end, and through shared libraries, and stops at the call that chose
//! them. That keeps two bugs in one service apart, and two paths to one bug together, with no need
//! of symbols.

use std::rc::Rc;

use reprise_pass::structures::VmArea;

use super::journal::{Call, Entry, Frame, Journal};
use super::op::Op;

/// A smaller argument may be a length. One as far below zero is a length gone wrong.
const LOWEST_POINTER: u32 = 1 << 24;

/// The whole operation that an access is part of.
pub struct Operation<'a> {
    /// The address at which it began.
    pub start: u64,
    /// The instruction to blame, and its frame.
    pub op: &'a Op,
    pub frame: &'a Rc<Frame>,
    /// The call that was given its length, and as which argument.
    pub length: Option<(&'a Call, usize)>,
}

impl<'a> Operation<'a> {
    /// For the byte at `address`.
    pub fn of(entry: &'a Entry, address: u64, journal: &Journal) -> Self {
        let mut operation = Self {
            start: entry.sweep,
            op: &entry.op,
            frame: &entry.frame,
            length: None,
        };
        let mut end = entry
            .asked
            .filter(|&asked| asked > 0)
            .map(|asked| entry.span.start.wrapping_add(asked));
        let mut calls = entry.frame.calls();
        // A jump has no buffer, and its address of zero would match any null argument.
        if end.is_none() && address != 0 {
            let touched = journal.touched_with(entry);
            let from = touched.get(&address).map_or(address, |run| run.start);
            let is_start = |&(_, &pointer): &(usize, &u64)| (from..=address).contains(&pointer);
            if let Some(call) = calls.next()
                && let Some((index, &start)) = call.arguments[..4].iter().enumerate().find(is_start)
            {
                // A program that is not position-independent has pointers that are small.
                let is_pointer = |value| journal.is_writable(&entry.frame.task, value).is_some();
                let covers =
                    |length| is_length(length) && !is_pointer(length) && length > address - start;
                let length = length_after(call, index, covers);
                end = length.map(|index| start.wrapping_add(call.arguments[index]));
                operation = Self::at(call, start, length);
            }
        }
        for call in calls {
            let handed = |index: usize| {
                let start =
                    Some(call.arguments[index]).filter(|&start| start != 0 && start <= address)?;
                let length = length_after(call, index, |length| {
                    is_length(length) && Some(start.wrapping_add(length)) == end
                })?;
                Some(Self::at(call, start, Some(length)))
            };
            let Some(outer) = (0..4).find_map(handed) else {
                break;
            };
            operation = outer;
        }
        while let Some(call) = operation
            .frame
            .call
            .as_ref()
            .filter(|_| is_library(operation.op))
        {
            operation.op = &call.op;
            operation.frame = &call.caller;
        }
        operation
    }

    /// Passes the blame out of the routines that were called since this position.
    pub fn leave_calls_since(&mut self, at: u64) {
        while let Some(call) = self.frame.call.as_ref().filter(|call| call.at > at) {
            self.op = &call.op;
            self.frame = &call.caller;
        }
    }

    fn at(call: &'a Call, start: u64, length: Option<usize>) -> Self {
        Self {
            start,
            op: &call.op,
            frame: &call.caller,
            length: length.map(|index| (call, index)),
        }
    }
}

/// A length comes one or two places after its buffer, as for `read` and for `memcpy`.
fn length_after(call: &Call, buffer: usize, fits: impl Fn(u64) -> bool) -> Option<usize> {
    (buffer + 1..=buffer + 2).find(|&index| fits(call.arguments[index]))
}

fn is_length(value: u64) -> bool {
    matches!((value >> 32) as u32, 0 | u32::MAX) && (value as i32).unsigned_abs() < LOWEST_POINTER
}

fn is_library(op: &Op) -> bool {
    let file = op
        .code
        .location
        .as_ref()
        .map_or("", |location| &location.file);
    file.ends_with(".so") || file.contains(".so.") || file == VmArea::VDSO
}

//! The log of what system calls moved into and out of programs' memory.

use std::ops::Range;
use std::rc::Rc;

use rangemap::RangeSet;
use reprise_pass::{Guest, PAGE_SIZE, SystemCall, VirtAddr, limit};
use rustc_hash::FxHashMap;

limit!(
    static KEPT = "kept-transfers",
    1 << 21,
    "reads and writes that led to crashes and leaks",
    "the explanations of later crashes and leaks may not name their input",
);
limit!(
    static BUFFER = "whole-buffer",
    256 << 20,
    "bytes of a DECREE transmit or of a read that faults",
    "the remaining bytes are not examined",
);

/// A long buffer is read in pieces of this size.
pub const PIECE: u64 = 64 << 10;
/// At least this many of the latest transfers are held, which is far more than fit in the window of
/// an explanation. A value that is followed back to one that has gone makes its cause uncertain.
const RECENT: usize = 1 << 19;
/// A call copies just before it returns, so few others end in between. One that more have overtaken
/// is listed apart.
const NEARBY: usize = 1024;

/// The other end of a transfer.
#[derive(Clone, Debug)]
pub enum Peer {
    /// A connection's name, and how many bytes had gone this way before.
    Connection(Rc<str>, u64),
    /// A file, a pipe or a local socket, through which bytes are followed to their writer.
    Local,
}

/// One buffer that a system call filled or sent.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// From the instruction that made the call, to its return.
    pub span: Range<u64>,
    pub inward: bool,
    /// The bytes that it moved, and how many it was asked for.
    pub buffer: Range<u64>,
    pub asked: u64,
    pub peer: Peer,
    /// The address space, by the frame of its top page table.
    space: u64,
}

impl Transfer {
    /// For a call that has just returned.
    pub fn new(
        call: &SystemCall,
        guest: &Guest,
        inward: bool,
        buffer: Range<u64>,
        asked: u64,
        peer: Peer,
    ) -> Self {
        Self {
            span: call.at..guest.at,
            inward,
            buffer,
            asked,
            peer,
            space: space(guest.cpu.cr3),
        }
    }
}

fn space(cr3: u64) -> u64 {
    cr3 / PAGE_SIZE as u64
}

/// The recent transfers, and the older ones that may explain a crash or a leak.
#[derive(Default)]
pub struct Traffic {
    /// In the order in which they ended.
    transfers: Vec<Transfer>,
    /// Those among them that more than [`NEARBY`] others have overtaken.
    slow: Vec<Transfer>,
    /// How many have been logged since old ones were last dropped.
    fresh: usize,
    /// Of those that ended before `horizon`, only the ones that ended in `kept` are left.
    horizon: u64,
    kept: RangeSet<u64>,
    kept_count: usize,
}

impl Traffic {
    pub fn log(&mut self, transfer: Transfer) {
        let overtaker = self
            .transfers
            .len()
            .checked_sub(NEARBY)
            .map(|index| &self.transfers[index]);
        if overtaker.is_some_and(|other| other.span.end > transfer.span.start) {
            self.slow.push(transfer.clone());
        }
        // The call that leaks ends after its window does.
        if self.kept.contains(&transfer.span.start) {
            self.kept.insert(transfer.span.end..transfer.span.end + 1);
        }
        self.transfers.push(transfer);
        self.fresh += 1;
        if self.fresh == 2 * RECENT {
            self.fresh = RECENT;
            self.horizon = self.transfers[self.transfers.len() - RECENT].span.end;
            for list in [&mut self.transfers, &mut self.slow] {
                list.retain(|transfer| {
                    transfer.span.end >= self.horizon || self.kept.contains(&transfer.span.end)
                });
            }
        }
    }

    /// Something has just happened that the transfers of this window may explain.
    pub fn keep(&mut self, window: Range<u64>) {
        let known = self
            .kept
            .last()
            .map_or(0, |last| last.end)
            .max(window.start);
        let count = self.kept_count + self.since(known).len();
        if KEPT.allows(count) {
            self.kept_count = count;
            let logged = self.transfers.last().map_or(0, |last| last.span.end);
            self.kept
                .insert(window.start..window.end.max(logged).max(window.start) + 1);
        }
    }

    /// Whether a transfer that ended at this position may have been dropped.
    pub fn has_forgotten(&self, at: u64) -> bool {
        at < self.horizon && !self.kept.contains(&at)
    }

    /// Those that ended after `at`.
    pub fn since(&self, at: u64) -> &[Transfer] {
        ended_after(&self.transfers, at)
    }

    /// Those of the calls that were made in this window, by the position of their call.
    pub fn by_call(&self, window: &Range<u64>) -> FxHashMap<u64, Vec<&Transfer>> {
        let mut calls = FxHashMap::<_, Vec<_>>::default();
        for transfer in self.since(window.start) {
            if window.contains(&transfer.span.start) {
                calls.entry(transfer.span.start).or_default().push(transfer);
            }
        }
        calls
    }

    /// The call on whose behalf the kernel stored to this address then, or else loaded from it.
    pub fn moving(&self, at: u64, cr3: u64, inward: bool, address: u64) -> Option<&Transfer> {
        self.since(at)
            .iter()
            .take(NEARBY)
            .chain(ended_after(&self.slow, at))
            .find(|transfer| {
                transfer.inward == inward
                    && transfer.space == space(cr3)
                    && transfer.span.contains(&at)
                    && transfer.buffer.contains(&address)
            })
    }
}

fn ended_after(transfers: &[Transfer], at: u64) -> &[Transfer] {
    &transfers[transfers.partition_point(|transfer| transfer.span.end <= at)..]
}

/// What a read may have filled before it failed for a bad address. The bytes stay to be read again.
pub fn filled_before_fault(buffer: &Range<u64>, guest: &Guest) -> Range<u64> {
    buffer.start..buffer.start + read_user(buffer, guest).len() as u64
}

/// As much of the running process's buffer as can be read.
pub fn read_user(buffer: &Range<u64>, guest: &Guest) -> Vec<u8> {
    let mut data = Vec::new();
    for piece in pieces(buffer, guest) {
        if !BUFFER.allows(data.len() + piece.len()) {
            break;
        }
        data.extend(piece);
    }
    data
}

/// The same, a piece at a time.
pub fn pieces<'a>(
    buffer: &Range<u64>,
    guest: &'a Guest,
) -> impl Iterator<Item = Vec<u8>> + use<'a> {
    let mut left = buffer.clone();
    std::iter::from_fn(move || {
        let mut piece = vec![0; PIECE.min(left.end.saturating_sub(left.start)) as usize];
        let length = guest.read_user(VirtAddr(left.start), &mut piece);
        piece.truncate(length);
        left.start += length as u64;
        (length > 0).then_some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transfer(span: Range<u64>, address: u64) -> Transfer {
        Transfer {
            span,
            inward: true,
            buffer: address..address + 1,
            asked: 1,
            peer: Peer::Local,
            space: 0,
        }
    }

    #[test]
    fn a_slow_call_that_led_to_an_incident_outlasts_any_noise() {
        let mut traffic = Traffic::default();
        (10..5000).for_each(|at| traffic.log(transfer(at..at + 1, 0)));
        traffic.log(transfer(1..5001, 7));
        traffic.keep(0..5002);
        (6000..6000 + 3 * RECENT as u64).for_each(|at| traffic.log(transfer(at..at + 1, 0)));
        assert_eq!(traffic.moving(2, 0, true, 7).unwrap().span, 1..5001);
        assert!(!traffic.has_forgotten(2) && traffic.has_forgotten(7000));
        assert!(traffic.moving(7000, 0, true, 0).is_none());
    }
}

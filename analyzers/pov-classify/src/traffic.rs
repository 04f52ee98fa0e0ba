//! The log of what system calls moved into and out of programs' memory.

use std::ops::Range;
use std::rc::Rc;

use reprise_pass::{Guest, PAGE_SIZE, SystemCall, VirtAddr};

/// Beyond this many, the older half of those since the last incident is forgotten.
const MAX_TRANSFERS: usize = 1 << 20;
/// A call copies just before it returns, so few others end in between.
const MAX_OVERTAKEN: usize = 1024;
/// How much of one buffer is looked at.
const MAX_READ: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub enum Peer {
    /// Its name, and how many bytes had gone this way before.
    Connection(Rc<str>, u64),
    /// A file, a pipe or a local socket, through which bytes are followed to their writer.
    Local,
}

#[derive(Clone, Debug)]
pub struct Transfer {
    /// From the instruction that made the call, to its return.
    pub span: Range<u64>,
    pub inward: bool,
    /// The bytes that it moved, and how many it was asked for.
    pub buffer: Range<u64>,
    pub asked: u64,
    pub peer: Peer,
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
        Self { span: call.at..guest.at, inward, buffer, asked, peer, space: space(guest.cpu.cr3) }
    }
}

fn space(cr3: u64) -> u64 {
    cr3 / PAGE_SIZE as u64
}

#[derive(Default)]
pub struct Traffic {
    /// In the order in which they ended.
    transfers: Vec<Transfer>,
    kept: usize,
}

impl Traffic {
    pub fn log(&mut self, transfer: Transfer) {
        if self.transfers.len() == MAX_TRANSFERS {
            self.transfers.drain(self.kept..self.kept.midpoint(MAX_TRANSFERS));
        }
        self.transfers.push(transfer);
    }

    /// Something has happened that the log so far may explain.
    pub fn keep(&mut self) {
        self.kept = self.transfers.len().min(MAX_TRANSFERS / 2);
    }

    /// Those that ended after `at`.
    pub fn since(&self, at: u64) -> &[Transfer] {
        &self.transfers[self.transfers.partition_point(|transfer| transfer.span.end <= at)..]
    }

    /// The call on whose behalf the kernel stored to this address then, or else loaded from it.
    pub fn moving(&self, at: u64, cr3: u64, inward: bool, address: u64) -> Option<&Transfer> {
        self.since(at).iter().take(MAX_OVERTAKEN).find(|transfer| {
            transfer.inward == inward
                && transfer.space == space(cr3)
                && transfer.span.contains(&at)
                && transfer.buffer.contains(&address)
        })
    }
}

/// What a read may have filled before it failed for a bad address. The bytes stay to be read again.
pub fn filled_before_fault(buffer: &Range<u64>, guest: &Guest) -> Range<u64> {
    buffer.start..buffer.start + read_user(buffer, guest).len() as u64
}

/// As much of the running process's buffer as can be read.
pub fn read_user(buffer: &Range<u64>, guest: &Guest) -> Vec<u8> {
    let mut data = vec![0; (buffer.end - buffer.start).min(MAX_READ) as usize];
    let length = guest.read_user(VirtAddr(buffer.start), &mut data);
    data.truncate(length);
    data
}

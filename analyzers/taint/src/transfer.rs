//! The bytes that a system call has moved, and where in RAM they are.

use std::ops::Range;

use reprise_decree::Call;
use reprise_pass::structures::{File, Inode};
use reprise_pass::syscalls::{Io, Move};
use reprise_pass::{DecreeCall, Fault, Guest, PAGE_SIZE, PhysAddr, SystemCall, VirtAddr};

/// Linux moves no more in one call.
const LONGEST_TRANSFER: u64 = 1 << 31;

/// Bytes in one page, and how many of the same buffer come before them.
pub struct Piece {
    pub offset: u64,
    pub start: PhysAddr,
    pub length: usize,
}

pub fn by_page(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let next = |start: &u64| (start | (PAGE_SIZE as u64 - 1)).checked_add(1);
    let starts =
        std::iter::successors(Some(range.start), next).take_while(move |&start| start < range.end);
    starts.map(move |start| start..next(&start).map_or(range.end, |next| next.min(range.end)))
}

/// Those of the running process's buffers that are mapped, up to `length` bytes.
pub fn in_buffers(guest: &Guest, buffers: &[Range<u64>], length: u64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut offset = 0;
    for buffer in buffers {
        let end = buffer.end.min(
            buffer
                .start
                .saturating_add(length.min(LONGEST_TRANSFER) - offset),
        );
        for part in by_page(buffer.start..end) {
            let length = (part.end - part.start) as usize;
            pieces.extend(guest.physical(VirtAddr(part.start)).map(|start| Piece {
                offset,
                start,
                length,
            }));
            offset += length as u64;
        }
    }
    pieces
}

/// Those of a file that are in the page cache.
pub fn in_file(inode: Inode, offsets: Range<u64>) -> Result<Vec<Piece>, Fault> {
    let mut pieces = Vec::new();
    for part in by_page(offsets.clone()) {
        let offset = part.start - offsets.start;
        let length = (part.end - part.start) as usize;
        let page = inode.page(part.start / PAGE_SIZE as u64)?;
        pieces.extend(page.map(|page| Piece {
            offset,
            start: page + part.start % PAGE_SIZE as u64,
            length,
        }));
    }
    Ok(pieces)
}

/// What a call that has just returned did, with how many bytes.
pub fn of(call: &SystemCall, guest: &Guest) -> Option<(Io, u64)> {
    let (inward, fd, buffer, count) = match call.decree() {
        Some(Call::Receive {
            fd, buffer, count, ..
        }) => (true, fd, buffer, count),
        Some(Call::Transmit {
            fd, buffer, count, ..
        }) => (false, fd, buffer, count),
        _ => {
            let length = u64::try_from(call.result?)
                .ok()
                .filter(|&length| length > 0)?;
            return Some((Io::of(call, guest)?, length.min(LONGEST_TRANSFER)));
        }
    };
    let buffers = Vec::from_iter(Some(
        u64::from(buffer)..u64::from(buffer) + u64::from(count),
    ));
    let length = call.moved.filter(|&moved| moved > 0)?.into();
    Some((
        Io::Move(Move {
            inward,
            fd,
            buffers,
            peeks: false,
            position: None,
        }),
        length,
    ))
}

/// Where in a file the `length` bytes begin that have just been moved, if it has positions.
pub fn start_in(file: File, length: u64) -> Result<Option<u64>, Fault> {
    Ok(file
        .position()?
        .checked_sub(length)
        .filter(|_| file.inode().and_then(Inode::is_regular) == Ok(true)))
}

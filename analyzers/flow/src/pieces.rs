//! Where in RAM the bytes of a buffer or a file are.

use std::ops::Range;

use reprise_introspect::structures::Inode;
use reprise_introspect::{Fault, Guest};
use reprise_pc::{PAGE_SIZE, PhysAddr, VirtAddr};

/// Linux moves no more in one call.
pub const LONGEST_TRANSFER: u64 = 1 << 31;

/// Bytes in one page, and how many of the same buffer come before them.
#[derive(Clone, Copy)]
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

/// Those of buffers that are known by their physical addresses.
pub fn in_ram(buffers: &[Range<PhysAddr>]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut offset = 0;
    for part in buffers.iter().flat_map(|it| by_page(it.start.0..it.end.0)) {
        pieces.push(Piece {
            offset,
            start: PhysAddr(part.start),
            length: (part.end - part.start) as usize,
        });
        offset += part.end - part.start;
    }
    pieces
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

//! Watching critical data, whose pages move as they are first touched and copied on write.

use std::ops::Range;

use reprise_pass::{Access, Guest, PAGE_SIZE, PhysAddr, VirtAddr, limit};

limit!(
    static SIZE = "critical-data",
    16 << 20,
    "bytes of one piece of a model's critical data",
    "`behavior` does not see stores to the rest",
);

/// One piece of a process's critical data.
#[derive(Clone)]
pub struct Watched {
    start: u64,
    /// What it should hold, by the stores that have been seen.
    contents: Vec<u8>,
    /// For each of its pages: the offsets in it, and where those were last in RAM.
    pieces: Vec<(Range<usize>, Option<PhysAddr>)>,
}

impl Watched {
    pub fn new(start: u64, size: u64, guest: &Guest) -> Self {
        let mut contents = vec![0; SIZE.clamp(size) as usize];
        let mut pieces = Vec::new();
        let mut done = 0;
        guest.read_user(VirtAddr(start), &mut contents);
        while done < contents.len() {
            let at = VirtAddr(start) + done as u64;
            let from = done;
            done = contents.len().min(done + PAGE_SIZE - at.offset());
            pieces.push((from..done, guest.physical(at)));
        }
        Self {
            start,
            contents,
            pieces,
        }
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<PhysAddr>> {
        self.pieces.iter().filter_map(|(offsets, physical)| {
            physical.map(|physical| physical..physical + offsets.len() as u64)
        })
    }

    /// Its process is running. Says whether a page has moved, and the first offset that was written
    /// meanwhile: the kernel may fill a page that it has only just brought in.
    pub fn follow(&mut self, guest: &Guest) -> (bool, Option<usize>) {
        let mut has_moved = false;
        let mut written = None;
        for (offsets, physical) in &mut self.pieces {
            let at = VirtAddr(self.start) + offsets.start as u64;
            if std::mem::replace(physical, guest.physical(at)) != *physical {
                let known = &mut self.contents[offsets.clone()];
                let before = known.to_vec();
                guest.read_user(at, known);
                let changed = before.iter().zip(known).position(|(old, new)| old != new);
                has_moved = true;
                written = written.or(changed.map(|offset| offsets.start + offset));
            }
        }
        (has_moved, written)
    }

    /// The first offset that this store is to, if any.
    pub fn store(&mut self, access: &Access) -> Option<usize> {
        let span = access.span();
        let mut first = None;
        for (offsets, start) in self
            .pieces
            .iter()
            .filter_map(|(offsets, physical)| Some((offsets, physical.as_ref()?.0)))
        {
            for address in span.start.0.max(start)..span.end.0.min(start + offsets.len() as u64) {
                let offset = offsets.start + (address - start) as usize;
                self.contents[offset] = access.data[(address - span.start.0) as usize];
                first.get_or_insert(offset);
            }
        }
        first
    }
}

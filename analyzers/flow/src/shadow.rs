//! The labels of RAM. A bit for each byte says whether it has one, and only a page that does takes
//! more memory.

use std::sync::Arc;

use reprise_base::limit;
use reprise_pc::{PAGE_SIZE, Ram};
use reprise_replayer::hooks::{Marks, TrailFilter};

use crate::label::Label;
use crate::row::{Lanes, Row, WIDTH, each, low};

// Their labels take eight times as much of the host's memory.
limit!(
    static LABELLED = "taint-memory",
    512 << 20,
    "bytes of RAM with labels in it",
    "labels written to further pages are dropped",
);

/// Pages whose labels have all been overwritten are not looked for until there are this many pages.
const FIRST_SWEEP: usize = 512;

/// The label of each byte of RAM, by its physical address.
pub struct Shadow<L> {
    /// It marks the bytes that have labels.
    pub(crate) filter: Arc<TrailFilter>,
    /// A label counts only if its byte is marked.
    pages: Vec<Option<Box<[L; PAGE_SIZE]>>>,
    used: usize,
    /// The count of pages at which to free those that have no label left.
    next_sweep: usize,
    /// Some labels found no room.
    pub overflowed: bool,
}

fn split(address: u64) -> (usize, usize) {
    (address as usize / PAGE_SIZE, address as usize % PAGE_SIZE)
}

/// No range here crosses pages.
impl<L: Label> Shadow<L> {
    pub fn new(ram: &Ram) -> Self {
        let end = ram.ranges().last().map_or(0, |range| range.end);
        let filter = TrailFilter::new(ram)
            .expect("the host has room for an eighth of what it has just mapped");
        Self {
            filter: Arc::new(filter),
            pages: vec![None; split(end).0],
            used: 0,
            next_sweep: FIRST_SWEEP,
            overflowed: false,
        }
    }

    /// Which bytes have labels.
    #[inline(always)]
    pub(crate) fn marks(&self) -> Marks<'_> {
        self.filter.marks()
    }

    /// Those of these lanes that have labels.
    #[inline(always)]
    pub(crate) fn marked(&self, address: u64, lanes: Lanes) -> Lanes {
        self.marks().get(address) as Lanes & lanes
    }

    /// `lanes` must all have labels.
    #[inline(always)]
    pub(crate) fn load(&self, address: u64, lanes: Lanes, row: &mut Row<L>) {
        let (frame, offset) = split(address);
        row.lanes = lanes;
        if lanes != 0
            && let Some(page) = &self.pages[frame]
        {
            each(lanes, |lane| {
                row.labels[lane] = page[(offset + lane) % PAGE_SIZE]
            });
        }
    }

    /// Gives these lanes what the row has in them.
    #[inline(always)]
    pub(crate) fn store(&mut self, address: u64, lanes: Lanes, row: &Row<L>) {
        let (frame, offset) = split(address);
        let mut labelled = row.lanes & lanes;
        if labelled != 0 {
            if self.pages.get(frame).is_some_and(Option::is_none) {
                self.add_page(frame);
            }
            match self.pages.get_mut(frame) {
                Some(Some(page)) => each(labelled, |lane| {
                    page[(offset + lane) % PAGE_SIZE] = row.labels[lane]
                }),
                _ => labelled = 0,
            }
        }
        let marks = self.marks();
        marks.flip(address, (self.marked(address, lanes) ^ labelled).into());
    }

    #[cold]
    fn add_page(&mut self, frame: usize) {
        if self.used >= self.next_sweep {
            self.sweep();
        }
        if LABELLED.allows((self.used + 1) * PAGE_SIZE) {
            let page = vec![L::NONE; PAGE_SIZE].try_into().expect("it is a page");
            self.pages[frame] = Some(page);
            self.used += 1;
        } else {
            self.overflowed = true;
        }
    }

    /// A garbage collector's heap passes labels through many pages, and then overwrites them.
    fn sweep(&mut self) {
        let marks = self.filter.marks();
        for (frame, page) in self.pages.iter_mut().enumerate() {
            let freed = page.take_if(|_| !marks.any((frame * PAGE_SIZE) as u64, PAGE_SIZE));
            self.used -= usize::from(freed.is_some());
        }
        self.next_sweep = FIRST_SWEEP.max(self.used + self.used / 2);
    }

    fn rows(address: u64, length: usize) -> impl Iterator<Item = (u64, Lanes)> {
        (0..length)
            .step_by(WIDTH)
            .map(move |done| (address + done as u64, low((length - done).min(WIDTH))))
    }

    pub fn any(&self, address: u64, length: usize) -> bool {
        self.marks().any(address, length)
    }

    /// The label of one byte.
    pub fn at(&self, address: u64) -> L {
        let mut row = Row::default();
        self.load(address, self.marked(address, 1), &mut row);
        row.get(0)
    }

    pub fn get(&self, address: u64, length: usize) -> Vec<L> {
        let mut labels = Vec::with_capacity(length + WIDTH);
        let mut row = Row::default();
        for (address, lanes) in Self::rows(address, length) {
            self.load(address, self.marked(address, lanes), &mut row);
            labels.extend(row.all());
        }
        labels.truncate(length);
        labels
    }

    pub fn set(&mut self, address: u64, labels: &[L]) {
        for ((address, lanes), labels) in
            Self::rows(address, labels.len()).zip(labels.chunks(WIDTH))
        {
            self.store(address, lanes, &Row::of(labels));
        }
    }

    pub fn clear(&mut self, address: u64, length: usize) {
        let Some(page @ Some(_)) = self.pages.get_mut(split(address).0) else {
            return;
        };
        if length == PAGE_SIZE {
            *page = None;
            self.used -= 1;
        }
        let marks = self.marks();
        if marks.any(address, length) {
            for (address, lanes) in Self::rows(address, length) {
                marks.flip(address, self.marked(address, lanes).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::OffsetLabel;

    #[test]
    fn pages_whose_labels_are_overwritten_are_freed_and_the_others_are_kept() {
        let ram = Ram::new(16 << 20).unwrap();
        let mut shadow = Shadow::new(&ram);
        let label = |frame: u64| OffsetLabel::of(frame as u32 + 1);
        let address = |frame| frame * PAGE_SIZE as u64 + frame;
        for frame in 0..4000 {
            shadow.set(address(frame), &[label(frame)]);
            if frame % 100 != 0 {
                shadow.set(address(frame), &[OffsetLabel::NONE]);
            }
        }
        assert!(shadow.used <= FIRST_SWEEP);
        for frame in (0..4000).step_by(100) {
            assert_eq!(shadow.at(address(frame)), label(frame));
        }
    }
}

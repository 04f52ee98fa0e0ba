//! The labels of the bytes that the guest has written to its disk.

use reprise_base::limit;
use reprise_pc::DiskTransfer;
use rustc_hash::FxHashMap;

use crate::label::Label;
use crate::pieces;
use crate::shadow::Shadow;

limit!(
    static LABELLED = "labelled-disk",
    256 << 20,
    "bytes of the disk's sectors with labels in them",
    "labels written to further sectors are dropped",
);

const SECTOR: usize = 512;

/// Only the sectors that have a label, by their numbers.
#[derive(Default)]
pub struct DiskShadow<L>(FxHashMap<u64, Box<[L; SECTOR]>>);

impl<L: Label> DiskShadow<L> {
    pub fn transfer(&mut self, transfer: &DiskTransfer, ram: &mut Shadow<L>) {
        for piece in pieces::in_ram(&transfer.buffers) {
            let mut done = 0;
            while done < piece.length {
                let position = transfer.offset + piece.offset + done as u64;
                let sector = position / SECTOR as u64;
                let within = position as usize % SECTOR;
                let length = (SECTOR - within).min(piece.length - done);
                let address = piece.start.0 + done as u64;
                if transfer.is_write {
                    let labels = ram.any(address, length).then(|| ram.get(address, length));
                    self.write(sector, within..within + length, labels);
                } else if let Some(labels) = self.0.get(&sector) {
                    ram.set(address, &labels[within..][..length]);
                }
                done += length;
            }
        }
    }

    fn write(&mut self, sector: u64, part: std::ops::Range<usize>, labels: Option<Vec<L>>) {
        let is_known = self.0.contains_key(&sector);
        if !is_known && (labels.is_none() || !LABELLED.allows((self.0.len() + 1) * SECTOR)) {
            return;
        }
        let all = self
            .0
            .entry(sector)
            .or_insert_with(|| Box::new([L::NONE; _]));
        match labels {
            Some(labels) => all[part].copy_from_slice(&labels),
            None => all[part].fill(L::NONE),
        }
        if all.iter().all(|label| label.is_none()) {
            self.0.remove(&sector);
        }
    }
}

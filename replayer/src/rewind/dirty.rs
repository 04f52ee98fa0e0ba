//! The pages that a run can change: those of RAM and of the disk.

use std::io;

use reprise_pc::{Frame, PageSet, VolumeId};

use super::versions::{Delta, Put};
use crate::Machine;

/// A set of pages of RAM and one of the disk, in the order of a savepoint's deltas.
#[derive(Default)]
pub(super) struct DirtyPages([PageSet; 2]);

impl DirtyPages {
    /// What the machine has noted as written, as of its last digest.
    pub fn of(machine: &Machine) -> Self {
        Self(machine.dirty_pages())
    }

    /// Has the machine note this instead.
    pub fn replace(self, machine: &mut Machine) {
        machine.set_dirty_pages(self.0);
    }

    pub fn add(&mut self, deltas: &[Delta; 2]) {
        self.0
            .iter_mut()
            .zip(deltas)
            .for_each(|(pages, delta)| *pages |= &delta.pages);
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(PageSet::len).sum()
    }

    pub fn into_volumes(self) -> impl Iterator<Item = (VolumeId, PageSet)> {
        [VolumeId::RAM, VolumeId::DISK].into_iter().zip(self.0)
    }

    /// Hands `put` the pages as they are now.
    pub fn store(self, machine: &Machine, put: Put) -> io::Result<[Delta; 2]> {
        let [ram, disk] = self.0;

        let frames = ram
            .iter()
            .map(|page| put(machine.ram.page(Frame(page as usize))));
        let ram = Delta {
            versions: frames.collect::<io::Result<_>>()?,
            pages: ram,
        };
        let blocks = disk
            .iter()
            .map(|page| put(&machine.written_disk_page(page)?));
        Ok([
            ram,
            Delta {
                versions: blocks.collect::<io::Result<_>>()?,
                pages: disk,
            },
        ])
    }
}

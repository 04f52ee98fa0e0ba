//! The pages that a run can change: those of RAM and of the disk.

use std::io;

use super::shelf::{Delta, Put};
use crate::cpu::CpuError;
use crate::overlay::Page;
use crate::{Frame, Machine, PageSet, VolumeError, VolumeId};

/// Some of each, in the order of a savepoint's deltas.
#[derive(Default)]
pub(super) struct Dirt([PageSet; 2]);

impl Dirt {
    /// What the machine has noted as written, as of its last digest.
    pub fn of(machine: &Machine) -> Self {
        Self([
            machine.digester.dirtied.clone(),
            machine.attachments.disk.changed.clone(),
        ])
    }

    /// Has the machine note this instead.
    pub fn replace(self, machine: &mut Machine) {
        [machine.digester.dirtied, machine.attachments.disk.changed] = self.0;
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
        let overlay = &machine.attachments.disk.overlay;
        let frames = ram
            .iter()
            .map(|page| put(machine.ram.page(Frame(page as usize))));
        let ram = Delta {
            versions: frames.collect::<io::Result<_>>()?,
            pages: ram,
        };
        let blocks = disk.iter().map(|page| put(&overlay.read(page)?));
        Ok([
            ram,
            Delta {
                versions: blocks.collect::<io::Result<_>>()?,
                pages: disk,
            },
        ])
    }
}

/// Without `contents`, the page becomes as its image has it.
pub(super) fn put(
    machine: &mut Machine,
    volume: VolumeId,
    page: u32,
    contents: Option<Page>,
) -> Result<(), CpuError> {
    let frame = Frame(page as usize);
    let overlay = &mut machine.attachments.disk.overlay;
    match (volume, contents) {
        (VolumeId::RAM, _) => {
            let contents = contents.unwrap_or_else(|| *machine.ram.original_page(frame));
            machine.ram.write(frame.address(), &contents)?;
        }
        (_, Some(contents)) => overlay.write(page, &contents).map_err(VolumeError::Write)?,
        (_, None) => overlay.remove(page),
    }
    Ok(())
}

//! What a guest can read besides its memory. It is fixed for the run, so reading it is not logged.

use std::ops::Range;

use reprise_schema::{Disk, NamedImage};
use reprise_store::{Store, StoreError};

use crate::volume::Source;
use crate::{PAGE_SIZE, Volume, VolumeId};

/// The job's description, the disks and the archives of copied files.
pub struct Attachments {
    pub(crate) job: Vec<u8>,
    /// All the disks are one volume, so that one set of pages holds all that was written to them.
    pub(crate) disk: Volume,
    /// Where each disk lies in it.
    pub(crate) extents: Vec<Range<u64>>,
    pub(crate) archives: Vec<Volume>,
}

/// Lays disks end to end, each from the start of a page.
pub(crate) fn extents(disks: &[Disk]) -> Vec<Range<u64>> {
    let mut end = 0u64;
    let place = |disk: &Disk| {
        let start = end.next_multiple_of(PAGE_SIZE as u64);
        end = start.saturating_add(disk.size).min(Volume::MAX_SIZE);
        start..end
    };
    disks.iter().map(place).collect()
}

impl Default for Attachments {
    fn default() -> Self {
        Self::blank(&[], &[])
    }
}

impl Attachments {
    pub fn open(
        store: &Store,
        job: &[u8],
        disks: &[Disk],
        archives: &[NamedImage],
    ) -> Result<Self, StoreError> {
        let mut attachments = Self::blank(job, &[]);
        attachments.extents = extents(disks);
        let size = attachments.extents.last().map_or(0, |last| last.end);
        attachments.disk = Volume::new(VolumeId::DISK, size, None);
        for (Disk { image, .. }, extent) in disks.iter().zip(&attachments.extents) {
            let role = if extent.start == 0 {
                "root disk"
            } else {
                "disk"
            };
            let source = Source {
                name: format!("the {role} {}", image.name),
                blocks: store.open(image.hash)?,
            };
            attachments.disk.add_image(extent.start, source);
        }
        for (id, archive) in (2..).zip(archives) {
            let source = Source {
                name: format!("the copy of {}", archive.name),
                blocks: store.open(archive.hash)?,
            };
            attachments.archives.push(Volume::new(
                VolumeId(id),
                source.blocks.size(),
                Some(source),
            ));
        }
        Ok(attachments)
    }

    /// Volumes of these sizes, from the disk on, with no image behind them.
    pub(crate) fn blank(job: &[u8], sizes: &[u64]) -> Self {
        let mut volumes = (1..)
            .zip(sizes)
            .map(|(id, &size)| Volume::new(VolumeId(id), size, None));
        let disk = volumes
            .next()
            .unwrap_or_else(|| Volume::new(VolumeId::DISK, 0, None));
        Self {
            job: job.into(),
            extents: Vec::from_iter(std::iter::once(0..disk.size())),
            disk,
            archives: volumes.collect(),
        }
    }

    /// Where a disk lies in the volume. One that the run was not given is empty.
    pub(crate) fn extent(&self, disk: u8) -> Range<u64> {
        self.extents.get(usize::from(disk)).cloned().unwrap_or(0..0)
    }

    /// The disks and then the archives, in the order of their numbers.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = &Volume> {
        std::iter::once(&self.disk).chain(&self.archives)
    }

    pub(crate) fn volumes_mut(&mut self) -> impl Iterator<Item = &mut Volume> {
        std::iter::once(&mut self.disk).chain(&mut self.archives)
    }
}

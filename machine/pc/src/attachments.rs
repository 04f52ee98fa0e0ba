//! What a guest can read besides its memory. It is fixed for the run, so reading it is not logged.

use reprise_schema::{Disk, NamedImage};
use reprise_store::{Store, StoreError};

use crate::volume::Source;
use crate::{Volume, VolumeId};

/// The job's description, the root disk and the archives of copied files.
pub struct Attachments {
    pub(crate) job: Vec<u8>,
    pub(crate) disk: Volume,
    pub(crate) archives: Vec<Volume>,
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
        disk: Option<&Disk>,
        archives: &[NamedImage],
    ) -> Result<Self, StoreError> {
        let mut attachments = Self::blank(job, &[]);
        if let Some(Disk { image, size }) = disk {
            let source = Source {
                name: format!("the root disk {}", image.name),
                blocks: store.open(image.hash)?,
            };
            attachments.disk = Volume::new(VolumeId::DISK, *size, Some(source));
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
            disk,
            archives: volumes.collect(),
        }
    }

    /// The disk and then the archives, in the order of their numbers.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = &Volume> {
        std::iter::once(&self.disk).chain(&self.archives)
    }

    pub(crate) fn volumes_mut(&mut self) -> impl Iterator<Item = &mut Volume> {
        std::iter::once(&mut self.disk).chain(&mut self.archives)
    }
}

//! An image as the guest sees it: the disk, or an archive. Writes never reach the image.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use reprise_store::{Blocks, StoreError};

use crate::coverage::Coverage;
use crate::overlay::{self, Overlay, Page};
use crate::{Absent, PAGE_SIZE, PageSet, VolumeId};

#[derive(Debug, thiserror::Error)]
pub enum VolumeError {
    #[error("{0} ends before byte {1}")]
    Beyond(VolumeId, u64),
    #[error(transparent)]
    Absent(#[from] Absent),
    #[error("cannot read {0}: {1}")]
    Image(String, StoreError),
    #[error(
        "the trace's pages exceed the limit of {} MiB in the temporary directory; if you trust \
         the trace, set REPRISE_TEMP_BUDGET to more MiB",
        .0 >> 20
    )]
    Budget(u64),
    #[error("cannot read the guest's pages back from the temporary directory (set by TMPDIR): {0}")]
    Read(io::Error),
    #[error("cannot keep the guest's pages in the temporary directory (set by TMPDIR): {0}")]
    Write(io::Error),
}

/// An image in the store, and what to call it if it is damaged.
pub(crate) struct Source {
    pub name: String,
    pub blocks: Blocks,
}

impl Source {
    fn read(&self, block: u64) -> Result<Page, VolumeError> {
        self.blocks
            .read(block)
            .map_err(|cause| VolumeError::Image(self.name.clone(), cause))
    }
}

/// The blocks that a guest wrote before its snapshot, which holds them.
pub(crate) struct Layer {
    snapshot: Source,
    /// For the first block of each run, the run's end and the snapshot's block that it begins at.
    runs: BTreeMap<u32, (u32, u64)>,
}

impl Layer {
    /// `None` if the snapshot is too short to hold these runs from its block `next` on.
    pub fn new(snapshot: Blocks, mut next: u64, blocks: &[Range<u32>]) -> Option<Self> {
        let mut runs = BTreeMap::new();
        for run in blocks {
            runs.insert(run.start, (run.end, next));
            next = Some(next + run.len() as u64)
                .filter(|&end| end <= snapshot.size() / PAGE_SIZE as u64)?;
        }
        Some(Self {
            snapshot: Source {
                name: "the snapshot".into(),
                blocks: snapshot,
            },
            runs,
        })
    }

    fn find(&self, block: u32) -> Option<(&Source, u64)> {
        let (&first, &(end, start)) = self.runs.range(..=block).next_back()?;
        (block < end).then(|| (&self.snapshot, start + u64::from(block - first)))
    }
}

/// The disks or an archive: images from the store, with the guest's writes laid over them.
pub struct Volume {
    id: VolumeId,
    size: u64,
    /// By the page at which each begins.
    images: BTreeMap<u32, Source>,
    pub(crate) layer: Option<Layer>,
    pub(crate) overlay: Overlay,
    /// The most bytes that the overlay may take.
    pub(crate) budget: u64,
    /// The pages written since this was last emptied.
    pub(crate) changed: PageSet,
    pub(crate) coverage: Coverage,
}

impl Volume {
    /// Just under 16 TiB, so that pages have 32-bit numbers.
    pub const MAX_SIZE: u64 = u32::MAX as u64 * PAGE_SIZE as u64;

    /// Zeros follow the image.
    pub(crate) fn new(id: VolumeId, size: u64, image: Option<Source>) -> Self {
        Self {
            id,
            size: size.min(Self::MAX_SIZE),
            images: image.map(|image| (0, image)).into_iter().collect(),
            layer: None,
            overlay: Overlay::default(),
            budget: u64::MAX,
            changed: PageSet::new(),
            coverage: Coverage::default(),
        }
    }

    /// Has the pages from this offset on come from another image.
    pub(crate) fn add_image(&mut self, offset: u64, image: Source) {
        self.images
            .insert((offset / PAGE_SIZE as u64) as u32, image);
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn id(&self) -> VolumeId {
        self.id
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), VolumeError> {
        for (page, within, part) in self.pieces(offset, buffer.len())? {
            buffer[part].copy_from_slice(&self.page(page)?[within]);
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), VolumeError> {
        for (page, within, part) in self.pieces(offset, bytes.len())? {
            let mut contents = if within.len() == PAGE_SIZE {
                [0; PAGE_SIZE]
            } else {
                self.page(page)?
            };
            contents[within].copy_from_slice(&bytes[part]);
            self.put(page, &contents)?;
        }
        Ok(())
    }

    /// Splits a range of bytes into pages: each one's number, its part of the page and of the
    /// range.
    fn pieces(
        &self,
        offset: u64,
        len: usize,
    ) -> Result<impl Iterator<Item = (u32, Range<usize>, Range<usize>)> + use<>, VolumeError> {
        let end = offset.saturating_add(len as u64);
        if end > self.size {
            return Err(VolumeError::Beyond(self.id, end));
        }
        let start = offset as usize;
        let end = end as usize;
        Ok(
            (start / PAGE_SIZE..end.div_ceil(PAGE_SIZE)).map(move |page| {
                let base = page * PAGE_SIZE;
                let from = start.max(base);
                let to = end.min(base + PAGE_SIZE);
                (
                    page as u32,
                    from - base..to - base,
                    from - start..to - start,
                )
            }),
        )
    }

    pub(crate) fn page(&self, page: u32) -> Result<Page, VolumeError> {
        self.coverage
            .reach(overlay::offset(page), 1)
            .map_err(|page| Absent {
                volume: self.id,
                page,
            })?;
        if self.overlay.pages().contains(page) {
            return self.overlay.read(page).map_err(VolumeError::Read);
        }
        let layered = self.layer.as_ref().and_then(|layer| layer.find(page));
        let image = self.images.range(..=page).next_back();
        match layered.or(image.map(|(first, image)| (image, (page - first).into()))) {
            Some((source, block)) => source.read(block),
            None => Ok([0; PAGE_SIZE]),
        }
    }

    /// Replaces a whole page, which need not have been there.
    pub(crate) fn put(&mut self, page: u32, contents: &Page) -> Result<(), VolumeError> {
        self.changed.insert(page);
        self.coverage.supply(page);
        self.overlay
            .write(page, contents)
            .map_err(VolumeError::Write)?;
        if self.overlay.size() > self.budget {
            Err(VolumeError::Budget(self.budget))
        } else {
            Ok(())
        }
    }

    /// The pages written since the snapshot.
    pub(crate) fn written(&self) -> &PageSet {
        self.overlay.pages()
    }

    /// The pages that differ from the image: those written since the snapshot, and before it.
    pub(crate) fn differing(&self) -> PageSet {
        let runs = self.layer.iter().flat_map(|layer| &layer.runs);
        runs.flat_map(|(&first, &(end, _))| first..end)
            .chain(self.written())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use reprise_store::Store;

    use super::*;

    #[test]
    fn a_volume_acts_as_an_array_and_leaves_its_image_alone() {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let store = Store::at(folder.path());
        let mut model: Vec<u8> = (0..10_000).map(|_| random.u8(..)).collect();
        let id = store.put(&model).unwrap();
        model.resize(30_000, 0);
        let image = Source {
            name: String::new(),
            blocks: store.open(id).unwrap(),
        };
        let mut volume = Volume::new(VolumeId::DISK, 30_000, Some(image));
        for _ in 0..300 {
            let start = random.usize(..model.len());
            let range = start..random.usize(start..=model.len());
            let mut bytes = vec![random.u8(..2); range.len()];
            if random.u8(..4) == 0 {
                volume.write(start as u64, &bytes).unwrap();
                model[range].copy_from_slice(&bytes);
            } else {
                volume.read(start as u64, &mut bytes).unwrap();
                assert!(bytes == model[range]);
            }
        }
        store.verify(id).unwrap();
        assert!(matches!(
            volume.read(29_999, &mut [0; 2]),
            Err(VolumeError::Beyond(..))
        ));
    }

    #[test]
    fn an_absent_page_is_an_error_until_it_is_replaced() {
        let mut volume = Volume::new(VolumeId::DISK, 1 << 20, None);
        volume.coverage.restrict([0].into());
        assert!(matches!(
            volume.read(4095, &mut [0; 2]),
            Err(VolumeError::Absent(Absent { page: 1, .. }))
        ));
        assert!(volume.write(4096, &[1; 512]).is_err());
        volume.write(4096, &[1; 4096]).unwrap();
        volume.read(4095, &mut [0; 2]).unwrap();
    }
}

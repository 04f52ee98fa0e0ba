//! An image in use: only held, read a block at a time, or mapped whole.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use memmap2::Mmap;
use reprise_schema::ImageId;

use crate::manifest::{self, Manifest};
use crate::{BLOCK_SIZE, Block, Store, StoreError};

/// While this lives, the image cannot be [removed](Store::remove).
#[derive(Debug)]
pub struct ImageLock {
    pub(crate) id: ImageId,
    pub(crate) file: File,
}

/// An image whose blocks are checked as they are read.
#[derive(Debug)]
pub struct Blocks {
    pub(crate) held: ImageLock,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) store: Store,
}

impl Blocks {
    /// In bytes.
    pub fn size(&self) -> u64 {
        self.manifest.length()
    }

    /// Zeros follow the image's end.
    pub fn read(&self, number: u64) -> Result<Block, StoreError> {
        let ImageLock { id, file } = &self.held;
        let mut block = [[0; BLOCK_SIZE]];
        manifest::read(file, self.size(), number, &mut block)
            .map_err(|cause| self.store.unreadable(*id, cause))?;
        if self.manifest.matches(number, &block[0]) {
            Ok(block[0])
        } else {
            Err(self.store.damaged(*id))
        }
    }
}

/// An image that has been checked whole, and is mapped read-only.
#[derive(Debug)]
pub struct Image {
    blocks: Blocks,
    map: Mmap,
}

impl Image {
    #[allow(unsafe_code)]
    pub(crate) fn map(blocks: Blocks) -> io::Result<Self> {
        // SAFETY: images are read-only files that are replaced by renaming, never changed in place.
        let map = unsafe { Mmap::map(&blocks.held.file) }?;
        Ok(Self { blocks, map })
    }

    pub fn id(&self) -> ImageId {
        self.blocks.held.id
    }

    /// The open file, for those who want a copy-on-write mapping of their own.
    pub fn file(&self) -> &File {
        &self.blocks.held.file
    }

    pub fn into_blocks(self) -> Blocks {
        self.blocks
    }
}

impl Deref for Image {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl AsRef<[u8]> for Image {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

use std::fs::File;
use std::io;
use std::ops::Deref;

use memmap2::Mmap;
use reprise_schema::ImageId;

/// A stored image, mapped read-only. Only [`Store::verify`](crate::Store::verify) checks its hash.
#[derive(Debug)]
pub struct Image {
    id: ImageId,
    file: File,
    map: Mmap,
}

impl Image {
    #[allow(unsafe_code)]
    pub(crate) fn map(id: ImageId, file: File) -> io::Result<Self> {
        // SAFETY: images are read-only files that are replaced by renaming, never changed in place.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Self { id, file, map })
    }

    pub fn id(&self) -> ImageId {
        self.id
    }

    /// The open file, for those who want a copy-on-write mapping of their own.
    pub fn file(&self) -> &File {
        &self.file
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

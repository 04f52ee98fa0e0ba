//! Adding images. Each is synced before its name is returned, and takes the place of a damaged
//! copy.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use reprise_base::fs::{Existing, Staged, access};
use reprise_schema::ImageId;

use super::cache::ENTRIES;
use super::indexes::INDEXES;
use crate::manifest::Manifest;
use crate::{Store, StoreError};

impl Store {
    /// Stores an image, unless a sound copy is there already, and returns its hash.
    pub fn put(&self, contents: &[u8]) -> Result<ImageId, StoreError> {
        let id = ImageId::of(contents);
        if self.get(id).is_err() {
            self.replace(&self.path(id), contents)
                .map_err(|cause| self.unwritable(cause))?;
        }
        Ok(id)
    }

    /// Like [`put`](Self::put), for an image that `fill` writes as a stream.
    pub fn put_with(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<ImageId, StoreError> {
        let staged = self.stage_image()?;
        let hashing = Hashing {
            file: staged.file(),
            hasher: blake3::Hasher::new(),
            failed: false,
        };
        // BLAKE3 is fast only on long pieces.
        let mut writer = BufWriter::with_capacity(1 << 18, hashing);
        let filled = fill(&mut writer).and_then(|()| writer.flush());
        let (hashing, _) = writer.into_parts();
        match filled {
            Err(cause) if hashing.failed => return Err(self.unwritable(cause)),
            Err(cause) => return Err(StoreError::Contents(cause)),
            Ok(()) => {}
        }
        let id = ImageId::from(*hashing.hasher.finalize().as_bytes());
        if self.get(id).is_err() {
            publish(staged, &self.path(id)).map_err(|cause| self.unwritable(cause))?;
        }
        Ok(id)
    }

    /// Like [`put`](Self::put), for an image that `fill` writes in any order. Its holes take no
    /// space.
    pub fn put_file<E: From<StoreError>>(
        &self,
        fill: impl FnOnce(&File) -> Result<(), E>,
    ) -> Result<ImageId, E> {
        let staged = self.stage_image()?;
        fill(staged.file())?;
        let (manifest, id) = Manifest::of(staged.file()).map_err(|cause| self.unwritable(cause))?;
        if self.get(id).is_err() {
            publish(staged, &self.path(id)).map_err(|cause| self.unwritable(cause))?;
            self.keep_manifest(id, manifest);
        }
        Ok(id)
    }

    /// A file with no name, for work that may be too large for memory and for /tmp.
    pub fn scratch(&self) -> Result<File, StoreError> {
        self.stage_image()?
            .file()
            .try_clone()
            .map_err(|cause| self.unwritable(cause))
    }

    fn stage_image(&self) -> Result<Staged, StoreError> {
        self.stage(&self.images_folder())
            .map_err(|cause| self.unwritable(cause))
    }

    fn stage(&self, folder: &Path) -> io::Result<Staged> {
        self.create_folder(folder)?;
        Staged::new(folder).inspect(|staged| self.give_to_owner(staged.file()))
    }

    /// Writes one of the store's files, read-only.
    pub(crate) fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let staged = self.stage(reprise_base::fs::folder_of(path))?;
        staged.file().write_all(contents)?;
        publish(staged, path)
    }

    /// Makes the cache's folders now, for a process that is about to lose the right to.
    pub fn create_cache(&self) -> io::Result<()> {
        [ENTRIES, INDEXES]
            .iter()
            .try_for_each(|folder| self.create_folder(&self.root().join(folder)))
    }

    /// Like [`create_cache`](Self::create_cache), for the folders of images and names.
    pub fn create_image_folders(&self) -> io::Result<()> {
        self.create_folder(&self.images_folder())?;
        self.create_folder(&self.names_folder())
    }

    pub(crate) fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let missing = Vec::from_iter(
            folder
                .ancestors()
                .take_while(|it| *it != self.root() && !it.exists()),
        );
        access::create_dir_all(folder)?;
        missing
            .into_iter()
            .flat_map(File::open)
            .for_each(|made| self.give_to_owner(&made));
        Ok(())
    }

    /// What root adds to another user's store would otherwise be closed to that user. Only root can
    /// do this.
    pub(crate) fn give_to_owner(&self, file: &File) {
        let _ = self
            .root()
            .metadata()
            .and_then(|root| fchown(file, Some(root.uid()), None));
    }
}

fn publish(staged: Staged, path: &Path) -> io::Result<()> {
    tracing::trace!(path = %path.display(), "writing to the store");
    let mut permissions = staged.file().metadata()?.permissions();
    permissions.set_readonly(true);
    staged.file().set_permissions(permissions)?;
    staged.publish(path, Existing::Replace)
}

/// Hashes what goes into a file.
struct Hashing<'a> {
    file: &'a File,
    hasher: blake3::Hasher,
    /// Tells a full disk from a failure of whoever writes.
    failed: bool,
}

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file
            .write_all(bytes)
            .inspect_err(|_| self.failed = true)?;
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

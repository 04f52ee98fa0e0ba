//! Listing what a store holds, and removing from it.

use std::collections::HashMap;
use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use reprise_base::fs::TEMPORARY_PREFIX;
use reprise_schema::ImageId;

use super::{IMAGES, NAMES, parse_name};
use crate::{Store, StoreError};

/// One image, as [`Store::list`] describes it.
#[derive(Debug)]
pub struct Stored {
    pub id: ImageId,
    /// The bytes that it takes on the host's disk, where its holes take none.
    pub size: u64,
    /// When it was stored, in seconds since 1970.
    pub time: i64,
    pub names: Vec<String>,
}

impl Store {
    /// Every image, oldest first.
    pub fn list(&self) -> Result<Vec<Stored>, StoreError> {
        let mut names: HashMap<_, Vec<_>> = HashMap::new();
        for file in self.files(NAMES)? {
            let file_name = file.file_name().display().to_string();
            if let Some((id, name)) = parse_name(&fs::read(file.path()).unwrap_or_default())
                && !file_name.starts_with(TEMPORARY_PREFIX)
            {
                names
                    .entry(id)
                    .or_default()
                    .push(if file_name.starts_with('_') {
                        name.into()
                    } else {
                        file_name
                    });
            }
        }
        let stored = |file: DirEntry| {
            let id = file.file_name().to_str()?.parse().ok()?;
            let stat = fs::metadata(file.path()).ok()?;
            let names = names.remove(&id).unwrap_or_default();
            Some(Stored {
                id,
                size: stat.blocks() * 512,
                time: stat.mtime(),
                names,
            })
        };
        let mut images: Vec<_> = self.files(IMAGES)?.into_iter().filter_map(stored).collect();
        images.sort_by_key(|image| image.time);
        Ok(images)
    }

    /// Fails if some process [holds](Self::hold) the image. Until the result is dropped, none can.
    pub fn claim(&self, id: ImageId) -> Result<Option<File>, StoreError> {
        let Ok(file) = File::open(self.path(id)) else {
            return Ok(None);
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(id)),
            _ => Ok(Some(file)),
        }
    }

    /// Removes an image and its names, unless it is in use.
    pub fn remove(&self, image: &Stored) -> Result<(), StoreError> {
        let _claim = self.claim(image.id)?;
        self.forget(image.id);
        let names = image.names.iter().map(|name| self.name_path(name));
        self.unlink([self.path(image.id)].into_iter().chain(names))
    }

    /// Removes the halves of images that killed processes left, and returns the bytes that they
    /// took.
    pub fn remove_abandoned(&self) -> Result<u64, StoreError> {
        // A writer locks its file before it writes.
        let is_abandoned = |file: File| {
            file.metadata().is_ok_and(|stat| stat.len() > 0) && !reprise_base::fs::is_locked(&file)
        };
        let mut files = self.files(IMAGES)?;
        files.retain(|file| {
            file.file_name()
                .as_encoded_bytes()
                .starts_with(TEMPORARY_PREFIX.as_bytes())
                && File::open(file.path()).is_ok_and(is_abandoned)
        });
        let size = files
            .iter()
            .flat_map(DirEntry::metadata)
            .map(|stat| stat.blocks() * 512)
            .sum();
        self.unlink(files.iter().map(DirEntry::path)).map(|()| size)
    }

    /// The files in one of the store's folders, in order of name. A folder that was never made is
    /// empty.
    pub(crate) fn files(&self, folder: &str) -> Result<Vec<DirEntry>, StoreError> {
        let path = self.root().join(folder);
        let mut files = match fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>)
        {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|cause| StoreError::Read { path, cause })?,
        };
        files.sort_by_cached_key(DirEntry::file_name);
        Ok(files)
    }

    pub(crate) fn unlink(
        &self,
        mut paths: impl Iterator<Item = PathBuf>,
    ) -> Result<(), StoreError> {
        paths.try_for_each(|path| match fs::remove_file(path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(self.unwritable(cause)),
            _ => Ok(()),
        })
    }
}

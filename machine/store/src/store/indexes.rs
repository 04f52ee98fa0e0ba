//! The traces' indexes: files in the cache that grow by appending, within one budget.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use reprise_base::fs::access;
use reprise_schema::ImageId;

use crate::{Store, StoreError};

pub(crate) const INDEXES: &str = "cache/indexes";

impl Store {
    /// Opens an index, for writing too if the store allows, and marks it as just used.
    pub fn open_index(&self, key: ImageId) -> Option<File> {
        let open = |write| {
            OpenOptions::new()
                .read(true)
                .write(write)
                .open(self.index_path(key))
        };
        let file = open(true).or_else(|_| open(false)).ok()?;
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// Creates an index, or opens it if another process was quicker.
    pub fn create_index(&self, key: ImageId) -> io::Result<File> {
        self.create_folder(&self.root().join(INDEXES))?;
        let path = self.index_path(key);
        access::create_new(&path)
            .inspect(|file| self.give_to_owner(file))
            .or_else(|_| OpenOptions::new().read(true).write(true).open(path))
    }

    /// Removes an index. A process that has it open keeps it until it ends.
    pub fn remove_index(&self, key: ImageId) {
        tracing::debug!(index = %key, "removing an index");
        let _ = fs::remove_file(self.index_path(key));
    }

    /// The bytes that all indexes take.
    pub fn indexes_size(&self) -> Result<u64, StoreError> {
        Ok(self.indexes()?.iter().map(|(_, stat)| stat.len()).sum())
    }

    /// Removes those that were used longest ago, until the rest take no more than this.
    pub fn trim_indexes(&self, mut room: u64) -> Result<(), StoreError> {
        let beyond = self.indexes()?.into_iter().skip_while(|(_, stat)| {
            let fits = stat.len() < room;
            room = room.saturating_sub(stat.len());
            fits
        });
        self.unlink(beyond.map(|(path, _)| path))
    }

    /// All indexes, the most recently used first.
    fn indexes(&self) -> Result<Vec<(PathBuf, Metadata)>, StoreError> {
        let files = self.files(INDEXES)?.into_iter();
        let mut indexes: Vec<_> = files
            .filter_map(|file| Some((file.path(), file.metadata().ok()?)))
            .collect();
        indexes.sort_by_key(|(_, stat)| (-stat.mtime(), -stat.mtime_nsec()));
        Ok(indexes)
    }

    fn index_path(&self, key: ImageId) -> PathBuf {
        self.root().join(INDEXES).join(key.to_string())
    }
}

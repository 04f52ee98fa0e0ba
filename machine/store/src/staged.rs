//! Files that appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use reprise_schema::ImageId;
use tempfile::NamedTempFile;

pub const PREFIX: &str = ".new-";

/// A read-only file under a temporary name. Dropping it removes it.
pub struct Staged(NamedTempFile);

impl Staged {
    pub fn new(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let read_only = Permissions::from_mode(0o444);
        let file = tempfile::Builder::new().prefix(PREFIX).permissions(read_only).tempfile_in(folder)?;
        // The lock shows that the writer lives. Where there are no locks, no file counts as abandoned.
        let _ = file.as_file().lock();
        Ok(Self(file))
    }

    pub fn holding(folder: &Path, contents: &[u8]) -> io::Result<Self> {
        let mut staged = Self::new(folder)?;
        staged.0.write_all(contents)?;
        Ok(staged)
    }

    pub fn file(&self) -> &File {
        self.0.as_file()
    }

    /// Syncs first, so that a power cut cannot leave the name on half of the contents.
    pub fn publish(self, path: &Path) -> io::Result<()> {
        self.0.as_file().sync_data()?;
        self.0.persist(path)?;
        Ok(())
    }
}

/// A writer locks its file before it writes, so one that has contents and no lock was left behind.
pub fn is_abandoned(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| file.metadata().is_ok_and(|stat| stat.len() > 0) && file.try_lock_shared().is_ok())
}

/// Hashes what goes into a staged file.
pub struct Hashing {
    staged: Staged,
    hasher: blake3::Hasher,
    /// Tells a full disk from a failure of whoever writes.
    pub failed: bool,
}

impl Hashing {
    pub fn new(staged: Staged) -> Self {
        Self { staged, hasher: blake3::Hasher::new(), failed: false }
    }

    pub fn finish(self) -> (Staged, ImageId) {
        (self.staged, ImageId::from(*self.hasher.finalize().as_bytes()))
    }
}

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.staged.0.as_file().write_all(bytes).inspect_err(|_| self.failed = true)?;
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

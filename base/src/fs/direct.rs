//! Changing folders with this process's own rights.

use std::fs::{self, File, TryLockError};
use std::io::{self, Error, ErrorKind, Read, Result, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, linkat};
use tempfile::{Builder, NamedTempFile, TempPath};
use walkdir::WalkDir;

use crate::fs::{
    Durability, Existing, Folders, Found, TEMPORARY_PREFIX, access, data_ranges, folder_of,
};

/// The [`Folders`] of a process that is not confined.
pub struct Direct;

impl Folders for Direct {
    fn create(&self, path: &Path, existing: Existing) -> Result<File> {
        let (file, temporary) = named_in(folder_of(path))?.into_parts();
        rename(temporary, path, existing)?;
        sync(folder_of(path));
        Ok(file)
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        access::create_dir_all(path)
    }

    fn stage(&self, folder: &Path) -> Result<File> {
        let file = tempfile::tempfile_in(folder)?;
        // Where the file system has modes at all, a nameless file starts with the umask's.
        let _ = rustix::fs::fchmod(&file, 0o600.into());
        access::share(&file, folder)?;
        // This shows that its temporary name is not abandoned.
        let _ = file.lock();
        Ok(file)
    }

    fn publish(
        &self,
        staged: &File,
        path: &Path,
        existing: Existing,
        durability: Durability,
    ) -> Result<()> {
        let folder = folder_of(path);
        if durability == Durability::Synced {
            // Otherwise a power cut could leave the name on half of the contents.
            staged.sync_data()?;
        }
        let source = format!("/proc/self/fd/{}", staged.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let temporary = match Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .make_in(folder, link)
        {
            Ok(linked) => linked.into_temp_path(),
            // Some file systems, such as NFS and FAT, cannot name a file that has no name.
            Err(_) => copy(staged, folder)?,
        };
        rename(temporary, path, existing)?;
        let _ = staged.unlock();
        if durability == Durability::Synced {
            sync(folder);
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let _claim = claim(path)?;
        fs::remove_file(path)
    }

    fn open(&self, path: &Path) -> Result<File> {
        File::open(path)
    }

    fn walk(&self, root: &Path) -> Vec<Found> {
        let entries = WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        let found = entries.filter_map(|entry| match entry {
            Ok(entry) if entry.file_type().is_dir() => None,
            Ok(entry) => Some(Found::File(entry.into_path().into())),
            Err(error) if error.loop_ancestor().is_some() => None,
            Err(error) => Some(Found::Unreadable(error.path()?.into())),
        });
        found.collect()
    }
}

/// Whether a writer holds this file's lock.
pub fn is_locked(file: &File) -> bool {
    matches!(
        file.try_lock_shared().map(|()| file.unlock()),
        Err(TryLockError::WouldBlock)
    )
}

/// Creates a temporary file that is locked from the start, so that nobody takes it for abandoned.
/// Some file systems have no locks.
fn named_in(folder: &Path) -> Result<NamedTempFile> {
    let file = Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(folder, access::create_new)?;
    let _ = file.as_file().lock();
    Ok(file)
}

fn copy(mut original: &File, folder: &Path) -> Result<TempPath> {
    let (mut copy, path) = named_in(folder)?.into_parts();
    let metadata = original.metadata()?;
    copy.set_len(metadata.len())?;
    for range in data_ranges(original)? {
        original.seek(SeekFrom::Start(range.start))?;
        copy.seek(SeekFrom::Start(range.start))?;
        io::copy(&mut original.take(range.end - range.start), &mut copy)?;
    }
    let _ = copy.set_permissions(metadata.permissions());
    copy.sync_data()?;
    Ok(path)
}

fn rename(temporary: TempPath, path: &Path, existing: Existing) -> Result<()> {
    match temporary.persist_noclobber(path) {
        Err(taken)
            if taken.error.kind() == ErrorKind::AlreadyExists && existing == Existing::Replace =>
        {
            let _claim = claim(path)?;
            taken.path.persist(path)?;
        }
        renamed => renamed?,
    }
    Ok(())
}

/// A folder that may be written and not read cannot be synced, nor can any on some file systems.
fn sync(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Fails if the file is being written. Until the result is dropped, nobody else replaces it.
fn claim(path: &Path) -> Result<Option<File>> {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    while let Some(old) = path.is_file().then(|| File::open(path).ok()).flatten() {
        // Nobody writes an image, though its readers lock it.
        if old.metadata()?.permissions().readonly() {
            break;
        }
        if is_locked(&old) {
            return Err(Error::new(
                ErrorKind::ResourceBusy,
                "another process is still writing it",
            ));
        }
        // Whoever else locks it now does so for a moment.
        let _ = old.lock();
        if path.metadata().map(identity).ok() == Some(identity(old.metadata()?)) {
            return Ok(Some(old));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied_with_its_holes() {
        let folder = tempfile::tempdir().unwrap();
        // Once unlinked, it can get no name again.
        let staged = NamedTempFile::new_in(&folder).unwrap().into_file();
        staged.write_all_at(b"middle", 4 << 20).unwrap();
        staged.set_len(8 << 20).unwrap();
        let path = folder.path().join("copy");
        Direct
            .publish(&staged, &path, Existing::Keep, Durability::Synced)
            .unwrap();

        let mut expected = vec![0; 8 << 20];
        expected[4 << 20..][..6].copy_from_slice(b"middle");
        assert!(fs::read(&path).unwrap() == expected);
        assert!(path.metadata().unwrap().blocks() * 512 < 1 << 20);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

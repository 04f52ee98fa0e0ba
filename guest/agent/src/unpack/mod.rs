//! Unpacks the host's archives over what the guest already has.
//!
//! The host does not know how the guest's folders are linked, so paths follow the guest's links and
//! only their last part is replaced. A folder that is already there stays as it is.

mod source;
#[cfg(test)]
mod tests;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, futimens, utimensat};
use tar::{Archive, Entry, EntryType};

use crate::channel::Channel;
use crate::error::{AgentError, Attempt};
use source::Source;

pub fn archive(host: &mut impl Channel, index: u32, root: &Path) -> Result<(), AgentError> {
    let source = Source::new(host, index);
    let mut new_folders = Vec::new();
    for entry in Archive::new(source.cursor()).entries_with_seek().to("read an archive")? {
        let entry = entry.to("read an archive")?;
        let path = root.join(entry.path().to("read an archive")?);
        make(&source, &entry, &path, &mut new_folders).map_err(|cause| match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::OutOfMemory => AgentError::Full(path),
            _ => AgentError::Unpack { path, cause },
        })?;
    }
    // Filling a folder changes its time, so that comes last.
    new_folders
        .iter()
        .try_for_each(|(path, times)| utimensat(CWD, path, times, AtFlags::empty()))
        .to("date a folder")
}

fn make(
    source: &Source<impl Channel>,
    entry: &Entry<impl Read>,
    path: &Path,
    new_folders: &mut Vec<(PathBuf, Timestamps)>,
) -> io::Result<()> {
    let header = entry.header();
    let mode = Permissions::from_mode(header.mode()?);
    let time = Timespec { tv_sec: header.mtime()? as i64, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    match header.entry_type() {
        EntryType::Directory if path.is_dir() => {}
        EntryType::Directory => {
            replace(path, || fs::create_dir(path))?;
            fs::set_permissions(path, mode)?;
            new_folders.push((path.into(), times));
        }
        EntryType::Symlink => {
            let target = entry.link_name()?.ok_or(ErrorKind::InvalidData)?;
            if !is_settled(path, &target) {
                replace(path, || symlink(&target, path))?;
                utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
        }
        _ => {
            let file = replace(path, || File::create_new(path))?;
            let start = entry.raw_file_position();
            source.copy(start..start + entry.size(), &file)?;
            file.set_permissions(mode)?;
            futimens(&file, &times)?;
        }
    }
    Ok(())
}

/// Whether a link is best left unmade: its path is a folder, or leads to its target already. With
/// a merged /usr, the link from /bin/ls to /usr/bin/ls would otherwise replace the program.
fn is_settled(path: &Path, target: &Path) -> bool {
    let Ok(here) = path.metadata() else { return false };
    let there = path.with_file_name(target).metadata();
    here.is_dir() || there.is_ok_and(|there| (there.dev(), there.ino()) == (here.dev(), here.ino()))
}

/// Runs `create`, and once more if the way had to be cleared.
fn replace<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => fs::remove_file(path)?,
        Err(error) if error.kind() == ErrorKind::NotFound => fs::create_dir_all(path.parent().ok_or(error)?)?,
        outcome => return outcome,
    }
    create()
}

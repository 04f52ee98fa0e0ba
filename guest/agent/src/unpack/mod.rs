//! Unpacks the host's archives over what the guest already has.
//!
//! The host does not know how the guest's folders are linked, so paths follow the guest's links and
//! only their last part is replaced. A folder that is already there stays as it is.

mod source;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

use linux_raw_sys::general::EXT4_SUPER_MAGIC;
use rustix::fs::{
    AtFlags, CWD, Mode, Timespec, Timestamps, chmod, fchmod, futimens, lstat, rename, stat, statfs,
    symlink, unlink, utimensat,
};
use rustix::io::{self, Errno};
use tar_core::EntryType;

use crate::error::{AgentError, Cause, Context};
use crate::{files, path};
pub use source::{Attached, Reader};
use source::{Entry, Source};

/// Unless it `replaces`, only what the guest lacks is made.
pub fn archive(reader: impl Reader, root: &[u8], replaces: bool) -> Result<(), AgentError> {
    let mut source = Source::new(reader);
    let mut new_folders = Vec::new();
    while let Some(entry) = source.entry(root).to("read an archive")? {
        if !replaces && lstat(&entry.path[..]).is_ok() {
            continue;
        }
        make(&mut source, &entry, &mut new_folders).map_err(|cause| {
            let path = path::display(&entry.path);
            let is_disk = statfs(root).is_ok_and(|system| system.f_type == EXT4_SUPER_MAGIC.into());
            match cause {
                Cause::System(Errno::NOSPC) if is_disk => AgentError::DiskFull(path),
                Cause::System(Errno::NOSPC | Errno::NOMEM) => AgentError::Full(path),
                _ => AgentError::Unpack { path, cause },
            }
        })?;
    }
    // Filling a folder changes its time, so that comes last.
    new_folders
        .iter()
        .try_for_each(|(path, times)| utimensat(CWD, &path[..], times, AtFlags::empty()))
        .to("date a folder")
}

fn make(
    source: &mut Source<impl Reader>,
    entry: &Entry,
    new_folders: &mut Vec<(Vec<u8>, Timestamps)>,
) -> Result<(), Cause> {
    let path = entry.path.as_slice();
    let mode = Mode::from(entry.mode);
    let time = Timespec {
        tv_sec: entry.time,
        tv_nsec: 0,
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    match entry.kind {
        EntryType::Directory if files::is_dir(path) => {}
        EntryType::Directory => {
            replace(path, || files::create_dir(path))?;
            chmod(path, mode)?;
            new_folders.push((path.into(), times));
        }
        EntryType::Symlink => {
            let target = entry.target.as_deref().ok_or(Cause::Malformed)?;
            if !is_settled(path, target) {
                replace(path, || symlink(target, path))?;
                utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
        }
        _ => {
            // Services may be running. They must see the whole of the old file or of the new, and
            // may not open a secret before it has its mode.
            let draft = path::join(path::parent(path).unwrap_or(path), ".reprise-draft");
            let file = replace(&draft, || files::create_new(&draft[..], 0o600))?;
            let mut complete = || {
                source.copy(entry.contents.clone(), &file)?;
                fchmod(&file, mode)?;
                futimens(&file, &times)?;
                Ok(rename(&draft[..], path)?)
            };
            return complete().inspect_err(|_| _ = unlink(&draft[..]));
        }
    }
    Ok(())
}

/// Whether a link is best left unmade: its path is a folder, or leads to its target already. With
/// a merged /usr, the link from /bin/ls to /usr/bin/ls would otherwise replace the program.
fn is_settled(path: &[u8], target: &[u8]) -> bool {
    let Ok(here) = stat(path) else { return false };
    let there = stat(path::join(path::parent(path).unwrap_or(path), target));
    files::kind(&here).is_dir()
        || there.is_ok_and(|there| (there.st_dev, there.st_ino) == (here.st_dev, here.st_ino))
}

/// Runs `create`, and once more if the way had to be cleared.
fn replace<T>(path: &[u8], create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(Errno::EXIST) => unlink(path)?,
        Err(Errno::NOENT) => files::create_dir_all(path::parent(path).ok_or(Errno::NOENT)?)?,
        outcome => return outcome,
    }
    create()
}

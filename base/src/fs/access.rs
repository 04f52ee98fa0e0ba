//! Who may read what is written: its owner, and in a team's folder that team.
//!
//! A team's folder has the setgid bit, is open to its group, and is closed to everyone else. No
//! folder is that way by accident. The umask plays no part, since it is usually too wide for a
//! secret and too narrow for a team.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{ErrorKind, Result};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

use crate::fs::folder_of;

const SETGID: u32 = 0o2000;
const OWNER: u32 = 0o700;
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const READ_WRITE: u32 = 0o666;

fn is_a_teams(mode: u32) -> bool {
    mode & SETGID != 0 && mode & GROUP != 0 && mode & OTHERS == 0
}

/// The mode of a new folder inside `parent`.
fn folder_mode(parent: &Path) -> u32 {
    let team = parent
        .metadata()
        .map(|parent| parent.mode())
        .ok()
        .filter(|&mode| is_a_teams(mode));
    OWNER | team.map_or(0, |mode| mode & (SETGID | GROUP))
}

/// Gives a file that is still private the mode of a new one in `folder`.
pub(crate) fn share(file: &File, folder: &Path) -> Result<()> {
    match folder_mode(folder) {
        OWNER => Ok(()),
        team => file.set_permissions(Permissions::from_mode(team & READ_WRITE)),
    }
}

/// Makes a file for reading and writing, and fails if its name is taken.
pub fn create_new(path: &Path) -> Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(OWNER & READ_WRITE)
        .open(path)?;
    share(&file, folder_of(path))?;
    Ok(file)
}

/// Makes a folder, and those above it that are missing.
pub fn create_dir_all(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = folder_of(path);
    if parent != path && !parent.exists() {
        create_dir_all(parent)?;
    }
    match (
        DirBuilder::new().mode(OWNER).create(path),
        folder_mode(parent),
    ) {
        (Err(error), _) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        (made, OWNER) => made,
        (made, team) => {
            made.and_then(|()| File::open(path)?.set_permissions(Permissions::from_mode(team)))
        }
    }
}

/// Makes a folder in the temporary folder, which only its owner can enter.
pub fn private_temp_dir() -> Result<TempDir> {
    tempfile::Builder::new()
        .prefix("reprise-")
        .permissions(Permissions::from_mode(OWNER))
        .tempdir()
}

/// Whether this folder is open to others than a team, and we may close it.
pub fn is_open(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|found| {
        let is_ours = [0, found.uid()].contains(&rustix::process::geteuid().as_raw());
        is_ours
            && found.is_dir()
            && found.mode() & (GROUP | OTHERS) != 0
            && !is_a_teams(found.mode())
    })
}

/// Leaves a file or folder as open as a new one would be. What is read-only stays so.
pub fn close(path: &Path) -> Result<()> {
    // A confined process can change a mode only through a descriptor.
    let file = File::open(path)?;
    let owners = file.metadata()?.mode() & OWNER;
    let setgid = if path.is_dir() { SETGID } else { 0 };
    let mode = folder_mode(folder_of(path)) & (setgid | owners | owners >> 3);
    file.set_permissions(Permissions::from_mode(mode))
}

/// [Closes](close) a folder and all that is beneath it. It goes on past what cannot be closed.
pub fn close_all(folder: &Path) {
    let _ = close(folder);
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => close_all(&entry.path()),
            Ok(kind) if kind.is_file() => _ = close(&entry.path()),
            _ => {}
        }
    }
}

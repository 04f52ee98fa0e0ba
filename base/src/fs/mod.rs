//! How Reprise writes a file, since any of them can hold a guest's secrets or be the only copy of
//! some evidence.
//!
//! A new file is private to its owner, unless its folder is [a team's](access). It never replaces
//! one that is still being written. This crate does not know what a file holds, and no error names
//! a path.

pub mod access;
pub mod descriptors;
mod direct;
mod sparse;
mod staged;

use std::ffi::OsString;
use std::fs::File;
use std::io::Result;
use std::path::Path;
use std::sync::OnceLock;

pub use direct::{Direct, is_locked};
pub use sparse::data_ranges;
pub use staged::Staged;

/// Begins the name that a file has for the moment between being finished and replacing another.
pub const TEMPORARY_PREFIX: &str = ".new-";

/// What to do if the path already has a file.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Existing {
    Keep,
    Replace,
}

impl Existing {
    pub fn replace_if(force: bool) -> Self {
        if force { Self::Replace } else { Self::Keep }
    }
}

/// Whether a file must be on the disk before it gets its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Durability {
    Synced,
    /// For one of thousands of files that can be made again.
    Unsynced,
}

/// One result of walking a folder. Paths are `OsString`s, which need not be UTF-8 to be sent.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Found {
    File(OsString),
    /// A folder that cannot be listed, or a link that leads nowhere.
    Unreadable(OsString),
}

/// Every operation that takes a path in a folder. A confined process cannot do these itself, and
/// [has another do them](delegate_to).
pub trait Folders: Sync {
    /// Makes a file that is of use while it grows. It is locked until it is closed, which shows
    /// that it is being written.
    fn create(&self, path: &Path, existing: Existing) -> Result<File>;
    /// Makes a folder, unless it exists.
    fn create_folder(&self, path: &Path) -> Result<()>;
    /// Makes a file with no name, which may later get one in this folder.
    fn stage(&self, folder: &Path) -> Result<File>;
    /// Names a staged file.
    fn publish(
        &self,
        staged: &File,
        path: &Path,
        existing: Existing,
        durability: Durability,
    ) -> Result<()>;
    fn remove(&self, path: &Path) -> Result<()>;
    /// Opens a file for reading. One of the process's own outputs may be newer than its
    /// confinement.
    fn open(&self, path: &Path) -> Result<File>;
    /// A file, or all files beneath a folder in order of name. Links are followed.
    fn walk(&self, root: &Path) -> Vec<Found>;
}

static DELEGATE: OnceLock<&dyn Folders> = OnceLock::new();

/// Sends all operations on folders to `folders`, for the whole process and for good. Later calls do
/// nothing.
pub fn delegate_to(folders: &'static dyn Folders) {
    DELEGATE.get_or_init(|| folders);
}

fn folders() -> &'static dyn Folders {
    DELEGATE.get().copied().unwrap_or(&Direct)
}

/// See [`Folders::create`].
pub fn create(path: &Path, existing: Existing) -> Result<File> {
    folders().create(path, existing)
}

/// See [`Folders::create_folder`].
pub fn create_folder(path: &Path) -> Result<()> {
    folders().create_folder(path)
}

/// See [`Folders::walk`].
pub fn walk(root: &Path) -> Vec<Found> {
    folders().walk(root)
}

/// See [`Folders::open`].
pub fn open(path: &Path) -> Result<File> {
    folders().open(path)
}

/// Removes a file, unless it is being written.
pub fn remove(path: &Path) -> Result<()> {
    folders().remove(path)
}

/// The folder that a file is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// A path as text that tells it from any other. A byte that is no UTF-8 shows as `\xe8`.
pub fn path_text(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}

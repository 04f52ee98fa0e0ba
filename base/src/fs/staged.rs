//! Files that appear whole or not at all.

use std::fs::File;
use std::io::Result;
use std::path::Path;

use crate::fs::{Durability, Existing, folders};

/// A file with no name yet, so nothing is left of it however the process ends.
pub struct Staged(File);

impl Staged {
    pub fn new(folder: &Path) -> Result<Self> {
        folders().stage(folder).map(Self)
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Syncs it, and gives it a name in its folder.
    pub fn publish(self, path: &Path, existing: Existing) -> Result<()> {
        folders().publish(&self.0, path, existing, Durability::Synced)
    }

    pub fn publish_unsynced(self, path: &Path, existing: Existing) -> Result<()> {
        folders().publish(&self.0, path, existing, Durability::Unsynced)
    }
}

//! Files in the temporary folder. They have no names, and so cannot be left behind.

use std::fs::File;
use std::io::{self, Write};

use crate::{QueueError, Result};

/// A folder that cannot take this many bytes counts as full.
const LEAST_SPACE: usize = 1 << 20;

pub(crate) fn file() -> Result<File> {
    tempfile::tempfile().map_err(QueueError::Temporary)
}

/// Fails if the folder is missing, unwritable or full.
pub(crate) fn check() -> Result<()> {
    check_space(file()?).map_err(QueueError::Temporary)
}

/// Fails if this new file's folder is full.
pub(crate) fn check_space(mut file: File) -> io::Result<()> {
    file.write_all(&vec![1; LEAST_SPACE])
}

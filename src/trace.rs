//! Opening a trace.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use reprise_base::fs::path_text;

use crate::error::{Error, Result};

/// An open trace, pack, or series of parts. It dereferences to the reader of its contents, which
/// has the `header`.
pub struct Trace {
    path: PathBuf,
    name: String,
    reader: reprise_schema::Trace,
}

impl Trace {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_parts(&[path])
    }

    /// Opens the parts of a rotated recording, given in order, as one trace.
    pub fn open_parts(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let Some((first, later)) = paths.split_first() else {
            return Err(Error::InvalidOption("give at least one file".into()));
        };
        let mut name = path_text(first.as_ref());
        if let Some(last) = later.last() {
            name = format!("{name} to {}", path_text(last.as_ref()));
        }
        let reader = match reprise_schema::Trace::open_parts(paths) {
            Ok(reader) => reader,
            Err(source) => return Err(Error::ReadTrace { name, source }),
        };
        tracing::debug!(
            trace = name,
            engine = %reader.header.engine,
            images = ?reader.header.images(),
            "opened",
        );
        Ok(Self {
            path: first.as_ref().into(),
            name,
            reader,
        })
    }

    /// The path of its first file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What messages call it: its path, or those of its first and last parts.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn into_reader(self) -> reprise_schema::Trace {
        self.reader
    }
}

impl Deref for Trace {
    type Target = reprise_schema::Trace;

    fn deref(&self) -> &Self::Target {
        &self.reader
    }
}

//! The files in a package.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{AptError, succeed};

/// A downloaded package.
pub struct Package {
    name: String,
    tar: Vec<u8>,
}

impl Package {
    pub(crate) fn open(name: &str, deb: &Path) -> Result<Self, AptError> {
        Ok(Self {
            name: name.into(),
            tar: succeed(Command::new("dpkg-deb").arg("--fsys-tarfile").arg(deb))?,
        })
    }

    /// All that it would install, as a tar.
    pub fn tar(&self) -> &[u8] {
        &self.tar
    }

    /// The path and contents of the first regular file whose name starts with `wanted`, in a folder
    /// whose path ends with `folder`.
    pub fn file(&self, folder: &str, wanted: &'static str) -> Result<(PathBuf, Vec<u8>), AptError> {
        let matches = |path: &Path| {
            path.parent().is_some_and(|parent| parent.ends_with(folder))
                && path
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(wanted.as_bytes()))
        };
        let found = self.files()?.into_iter().find(|(path, _)| matches(path));
        let (path, contents) = found.ok_or_else(|| AptError::NoFile {
            package: self.name.clone(),
            wanted,
        })?;
        Ok((path, contents.into()))
    }

    /// The path and contents of every regular file.
    pub fn files(&self) -> Result<Vec<(PathBuf, &[u8])>, AptError> {
        let mut files = Vec::new();
        for entry in tar::Archive::new(io::Cursor::new(&self.tar)).entries_with_seek()? {
            let entry = entry?;
            let rest = self
                .tar
                .get(entry.raw_file_position() as usize..)
                .unwrap_or_default();
            let contents = rest
                .get(..entry.size() as usize)
                .ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
            if entry.header().entry_type().is_file() {
                files.push((entry.path()?.into_owned(), contents));
            }
        }
        Ok(files)
    }
}

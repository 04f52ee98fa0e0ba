//! The user's files, read and checked before any guest runs.

use std::path::Path;

use reprise_guest::Job;
use reprise_schema::ImageId;
use reprise_store::Store;

use crate::CgcError;
use crate::ids::Rules;
use crate::poll::Poll;

pub(crate) const MAX_EXECUTABLE: usize = 128 << 20;

/// A checked CGC executable, or the file of a PoV, that has been put in the store.
#[derive(Clone, Debug)]
pub struct Executable {
    /// Its file name, without the folder.
    pub name: String,
    /// Where the archive puts it in the guest.
    pub(crate) path: String,
    /// The tar archive in the store that holds it.
    pub archive: ImageId,
    pub(crate) size: u64,
}

/// The kind of a proof of vulnerability.
pub enum Pov {
    /// A CGC executable, which runs in the guest.
    Program,
    /// XML, which the referee plays.
    Script(Poll),
}

pub(crate) fn read(path: &Path, limit: usize) -> Result<Vec<u8>, CgcError> {
    reprise_base::read(path, limit as u64 >> 20)
        .map_err(|cause| CgcError::Unreadable(path.into(), cause))
}

fn check(path: &Path, contents: &[u8]) -> Result<(), CgcError> {
    reprise_decree::Executable::parse(contents)
        .map(drop)
        .map_err(|error| CgcError::Malformed(path.into(), error))
}

impl Executable {
    /// Reads and checks a CGC executable, and puts it in the store.
    pub fn load(store: &Store, path: &Path) -> Result<Self, CgcError> {
        let contents = read(path, MAX_EXECUTABLE)?;
        check(path, &contents).and_then(|()| Self::store(store, path, &contents))
    }

    pub(crate) fn store(store: &Store, file: &Path, contents: &[u8]) -> Result<Self, CgcError> {
        let name = file.file_name().unwrap_or_default().display().to_string();
        // A PoV may have its target's name.
        let path = format!("/cgc/{:.16}/{name}", ImageId::of(contents));
        Ok(Self {
            archive: Job::archive(store, &path, contents)?,
            name,
            path,
            size: contents.len() as u64,
        })
    }
}

impl Pov {
    /// Reads and checks a PoV of either kind.
    pub fn load(path: &Path) -> Result<Self, CgcError> {
        Self::parse(path, &read(path, MAX_EXECUTABLE)?)
    }

    /// The contest named both kinds `.pov`, so the contents decide.
    pub(crate) fn parse(path: &Path, contents: &[u8]) -> Result<Self, CgcError> {
        match contents {
            [0x7f, ..] => check(path, contents).map(|()| Self::Program),
            text => Poll::parse(text)
                .map(Self::Script)
                .map_err(|error| CgcError::Script(path.into(), error)),
        }
    }
}

/// Reads a file of IDS rules.
pub fn load_rules(path: &Path) -> Result<Rules, CgcError> {
    Rules::parse(&read(path, Rules::MAX_SIZE)?).map_err(|error| CgcError::Rules(path.into(), error))
}

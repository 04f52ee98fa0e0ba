//! The user's files, read and checked before any guest runs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use reprise_cgc_ids::Rules;
use reprise_cgc_poll::Poll;
use reprise_guest::Job;
use reprise_schema::ImageId;
use reprise_store::Store;

use crate::CgcError;

const MAX_EXECUTABLE: usize = 128 << 20;

/// A sound executable, in the store.
#[derive(Clone, Debug)]
pub struct Executable {
    pub name: String,
    /// Where the archive puts it in the guest.
    pub(crate) path: String,
    pub(crate) archive: ImageId,
}

pub enum Pov {
    Program(Executable),
    Script(Poll),
}

fn read(path: &Path, limit: usize) -> Result<Vec<u8>, CgcError> {
    let mut contents = Vec::new();
    match File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut contents)) {
        Ok(length) if length > limit => Err(CgcError::TooLarge(path.into(), limit >> 20)),
        Ok(_) => Ok(contents),
        Err(cause) => Err(CgcError::Unreadable(path.into(), cause)),
    }
}

impl Executable {
    pub fn load(store: &Store, path: &Path) -> Result<Self, CgcError> {
        Self::store(store, path, &read(path, MAX_EXECUTABLE)?)
    }

    fn store(store: &Store, file: &Path, contents: &[u8]) -> Result<Self, CgcError> {
        reprise_decree::Executable::parse(contents)
            .map_err(|error| CgcError::Malformed(file.into(), error))?;
        let name = file.file_name().unwrap_or_default().display().to_string();
        // A PoV may have its target's name.
        let path = format!("/cgc/{:.16}/{name}", ImageId::of(contents));
        Ok(Self { archive: Job::archive(store, &path, contents)?, name, path })
    }
}

impl Pov {
    /// The contest named both kinds `.pov`, so the contents decide.
    pub fn load(store: &Store, path: &Path) -> Result<Self, CgcError> {
        match read(path, MAX_EXECUTABLE)? {
            binary if binary.starts_with(b"\x7f") => {
                Executable::store(store, path, &binary).map(Self::Program)
            }
            text => {
                Poll::parse(&text).map(Self::Script).map_err(|error| CgcError::Script(path.into(), error))
            }
        }
    }
}

pub fn load_rules(path: &Path) -> Result<Rules, CgcError> {
    Rules::parse(&read(path, Rules::MAX_SIZE)?).map_err(|error| CgcError::Rules(path.into(), error))
}

//! The job for a session of the Cyber Grand Challenge.

use std::path::Path;

use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};
use tar::{Builder, EntryType};

use super::Job;
use super::item::{header, name};
use crate::description::{Archive, Contest, Description};

impl Job {
    /// `archives` hold the programs that the contest names.
    pub fn contest(contest: Contest, archives: Vec<(String, ImageId)>) -> Self {
        let description = Description {
            workdir: b"/".into(),
            archives: archives.iter().map(|_| Archive::default()).collect(),
            contest: Some(contest),
            ..Description::default()
        };
        Self {
            description: crate::encode(&description),
            archives,
        }
    }

    /// Stores an archive that gives the guest one program, at `path`.
    pub fn archive(store: &Store, path: &str, program: &[u8]) -> Result<ImageId, StoreError> {
        let mut builder = Builder::new(Vec::new());
        let mut header = header(EntryType::Regular, 0o555, 0);
        header.set_size(program.len() as u64);
        let archive = builder
            .append_data(&mut header, name(Path::new(path)), program)
            .and(builder.into_inner());
        // Unlike a stream, this writes nothing to a store that has it already.
        store.put(&archive.map_err(StoreError::Contents)?)
    }
}

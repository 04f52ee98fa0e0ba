//! A command for a guest that is already running.

use std::io::{self, Write};
use std::path::PathBuf;

use reprise_store::Store;

use super::item::Item;
use super::needs::Environment;
use super::{Request, Root, bytes, describe};
use crate::{GuestError, Protocol};

/// A command for a running guest, and its files. Unlike a [`Job`](super::Job), it stores nothing:
/// an archive is made if and when the agent asks.
pub struct Exec {
    /// What the agent reads first.
    pub description: Vec<u8>,
    items: Vec<Item>,
}

impl Exec {
    /// The request's variables are set over the run's, and a relative `workdir` starts at the run's
    /// folder.
    pub fn assemble(store: &Store, request: Request) -> Result<Self, GuestError> {
        let given = request.workdir;
        // Only the agent knows the run's folder.
        let workdir = if given.is_absolute() {
            given.clone()
        } else {
            "/".into()
        };
        // A recording does not say which agent it has, so this must do for the oldest.
        let request = Request {
            workdir,
            root: Root::Prepared,
            agent: Protocol::FIRST,
            ..request
        };
        let (mut description, items) = describe(&Environment::here(store)?, store, &request)?;
        description.workdir = bytes(given);
        Ok(Self {
            description: crate::encode(&description),
            items,
        })
    }

    /// The host's regular files that its archives are made of.
    pub fn host_files(&self) -> impl Iterator<Item = &PathBuf> {
        let nodes = self.items.iter().flat_map(|item| &item.nodes);
        nodes.filter_map(|(place, metadata)| metadata.is_file().then_some(&place.host))
    }

    /// How many archives the agent may ask for.
    pub fn archives(&self) -> usize {
        self.items.len()
    }

    /// # Panics
    /// Unless `index` is below the number of [`archives`](Self::archives).
    pub fn archive(&self, index: usize, out: &mut dyn Write) -> io::Result<()> {
        self.items[index].archive(out)
    }
}

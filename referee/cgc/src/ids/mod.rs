//! The rule language of the Cyber Grand Challenge's network appliance, its IDS.
//!
//! [`Rules`] are parsed once, and a [`Filter`] applies them to one session, a chunk at a time. This
//! module opens no file and no connection.

mod filter;
mod parse;
mod rule;

use std::sync::Arc;

pub use filter::{Filter, MAX_CHUNK, Verdict};

/// Why a file of rules is refused. Whoever opened the file adds its name.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: String,
}

/// Who sent a chunk. The server is the challenge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// A file's rules, in its order. They are cheap to clone, and by default there are none.
#[derive(Clone, Debug, Default)]
pub struct Rules(Arc<[rule::Rule]>);

impl Rules {
    /// The most bytes that a file may have.
    pub const MAX_SIZE: usize = 1 << 20;

    /// Parses a file of rules. One malformed line refuses the whole file, as in the final.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        parse::rules(file).map(|rules| Self(rules.into()))
    }
}

//! Between this crate's types and their Cap'n Proto messages.

pub(crate) mod events;
pub(crate) mod header;

use capnp::message::{Reader, ReaderOptions};
use capnp::serialize::{self, OwnedSegments};

/// Parses a message. Pointers may overlap, so reading is limited to a few times the message's size.
fn parse(bytes: &[u8]) -> capnp::Result<Reader<OwnedSegments>> {
    serialize::read_message(bytes, *ReaderOptions::new().traversal_limit_in_words(Some(bytes.len() / 4)))
}

fn malformed(what: &str) -> capnp::Error {
    capnp::Error::failed(what.into())
}

/// Lists are far shorter than 2^32, since their frame's size is limited.
fn length<T>(list: &[T]) -> u32 {
    list.len().try_into().unwrap_or(u32::MAX)
}

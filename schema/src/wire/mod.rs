//! Between this crate's types and their Cap'n Proto messages.

mod events;
pub(crate) mod frame;
pub(crate) mod header;
mod notes;

use capnp::message::{Reader, ReaderOptions};
use capnp::serialize::{self, OwnedSegments};

/// Parses a message. Pointers may overlap, so reading is limited to a few times the message's size.
fn parse(bytes: &[u8]) -> capnp::Result<Reader<OwnedSegments>> {
    serialize::read_message(
        bytes,
        *ReaderOptions::new().traversal_limit_in_words(Some(bytes.len() / 4)),
    )
}

fn malformed(what: &str) -> capnp::Error {
    capnp::Error::failed(what.into())
}

/// A key, link or signature, where no bytes mean none.
fn optional<const N: usize>(bytes: &[u8]) -> capnp::Result<Option<[u8; N]>> {
    let sized = || {
        bytes
            .try_into()
            .map_err(|_| malformed("a key, link or signature has the wrong length"))
    };
    (!bytes.is_empty()).then(sized).transpose()
}

/// Lists are far shorter than 2^32, since their frame's size is limited.
fn length<T>(list: &[T]) -> u32 {
    list.len().try_into().unwrap_or(u32::MAX)
}

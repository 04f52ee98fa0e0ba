//! The file around the messages: a preamble, then frames chained by BLAKE3.
//!
//! ```text
//! preamble   magic[8]  version:u16  oldest_reader:u16
//! frame      length:u32  !length:u32  zstd[length]  check[16]
//! ```

pub(crate) const MAGIC: [u8; 8] = *b"\x89REPRISE";
/// The format that this crate writes, and the newest that it reads.
pub const FORMAT_VERSION: u16 = 1;
pub(crate) const OLDEST_READER: u16 = 1;
pub(crate) const PREAMBLE_SIZE: usize = 12;
/// A frame ends with this much of its link. The chain and signatures use the whole.
pub(crate) const CHECK_SIZE: usize = 16;
/// No message is larger than this once unpacked.
pub const MAX_MESSAGE_SIZE: usize = 16 << 20;

/// Stands for all of a file up to the end of a frame.
pub type Link = [u8; 32];

pub(crate) fn preamble() -> Vec<u8> {
    [
        &MAGIC[..],
        &FORMAT_VERSION.to_le_bytes(),
        &OLDEST_READER.to_le_bytes(),
    ]
    .concat()
}

pub(crate) fn first_link(preamble: &[u8]) -> Link {
    blake3::hash(preamble).into()
}

pub(crate) fn next_link(previous: &Link, packed: &[u8]) -> Link {
    blake3::keyed_hash(previous, packed).into()
}

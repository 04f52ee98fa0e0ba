//! Reprise's trace file: what it holds, and reading and writing it.
//!
//! This crate knows the format and nothing of the machine that the format describes. Everything
//! it reads is treated as hostile.
#![forbid(unsafe_code)]
#![warn(clippy::cast_possible_truncation)]

mod entry;
mod event;
mod framing;
mod header;
mod image;
mod order;
mod reader;
mod source;
mod tally;
mod wire;
mod writer;

#[allow(clippy::all, clippy::pedantic, clippy::restriction, dead_code)]
#[rustfmt::skip]
mod generated {
    pub mod trace_capnp;
}

pub use entry::{Entry, Keyframe, Pages, Seal};
pub use event::{
    Action, Ending, Event, Fingerprint, Kind, Mark, MemoryDigest, Moment, PointKind, Source, Word,
};
pub use framing::{FORMAT_VERSION, Link, MAX_MESSAGE_SIZE};
pub use header::{Disk, Engine, Header, NamedImage, Note, Pack, Setting};
pub use image::ImageId;
pub use reader::{Entries, EntryPosition, Trace, TraceError};
pub use tally::Tally;
pub use writer::Writer;

//! What each system call is called, what it takes, and how its arguments read.
//!
//! One [table] says what each call takes, in the types that the [`Decoder`] knows. A [`Call`] reads
//! what goes in as the call is made, and what comes out as it returns. [`Io`] says which bytes a
//! call moved, and where to. [`IoRings`] sees the [`Operation`]s that go through io_uring instead.

#[macro_use]
mod names;
#[macro_use]
mod decode;

mod call;
mod detail;
mod io;
mod multiplex;
mod operation;
mod rings;
pub mod table;
#[cfg(test)]
mod tests;
mod value;

pub use call::{Call, INTERRUPTED, error, error_name, restart};
pub use decode::Decoder;
pub use detail::Detail;
pub use io::{Io, Move};
pub use operation::{Completion, Operation, Submission};
pub use rings::{IoRings, Progress};
pub use value::{Commas, Value};

/// The longest path that the kernel takes, with its final zero.
pub const PATH_MAX: usize = 4096;

use crate::SystemCall;
use decode::types::Type;

/// What a call is called, if its number is known.
pub fn name(call: &SystemCall) -> Option<&'static str> {
    Some(table::numbered(call.abi, call.number).name).filter(|name| !name.is_empty())
}

/// For each argument that a call takes, whether it points to a C string.
pub fn arguments(call: &SystemCall) -> impl Iterator<Item = bool> + use<> {
    let kinds = table::numbered(call.abi, call.number)
        .signature
        .arguments
        .iter();
    kinds.map(|kind| matches!(kind, Type::Path | Type::Text))
}

/// Whether any system call has this name.
pub fn exists(name: &str) -> bool {
    table::named(name).is_some()
}

//! Bounds on what hostile input may cost: reading a file up to a size, and the [`Limit`]s of analyses.
#![forbid(unsafe_code)]

mod file;
mod limit;

pub use file::{read, text};
#[doc(hidden)]
pub use inventory;
pub use limit::{Exceeded, Limit, with_commas};

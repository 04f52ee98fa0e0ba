//! What every other crate needs: reading a file up to a size, writing one safely ([`fs`]), and the
//! [`Limit`]s of analyses. It knows nothing of guests or traces.
#![forbid(unsafe_code)]

mod file;
pub mod fs;
mod limit;
mod toml_advice;

pub use file::{read, text};
#[doc(hidden)]
pub use inventory;
pub use limit::{Exceeded, Limit, with_commas};
pub use toml_advice::single_bracket_advice;

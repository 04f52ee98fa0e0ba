//! What passes share to report that they could not see something. It is no pass itself.
#![forbid(unsafe_code)]

mod causes;
mod selection;

pub use causes::Causes;
pub use selection::Selection;

//! A guest's connections.
//!
//! Each has a number, its *session*, that depends only on the packets before it. So a capture, a
//! list of system calls and a detector agree on it without having met.

mod segment;
mod servers;
mod tracker;

pub use segment::{Protocol, Segment};
pub use servers::{Servers, Serving};
pub use tracker::{Connection, Ending, Passage, Tracker};

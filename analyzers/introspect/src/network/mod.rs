//! A guest's connections, and the bytes that pass through them.
//!
//! This is the one place where streams are rebuilt. A [`Frame`] is taken at the card or on the
//! loopback, and parsed into a [`Segment`]. The [`Tracker`] finds its [`Connection`], and delivers
//! each byte of a TCP stream once and in order, whatever order the segments came in.
//!
//! Each connection has a number, its *session*, that depends only on the packets before it. So a
//! capture, a list of system calls and a detector agree on it without sharing any state.

mod connection;
mod frame;
mod openssl;
mod reassembly;
mod requests;
mod segment;
mod servers;
mod tcp;
#[cfg(test)]
mod tests;
mod tracker;

pub use connection::{Connection, Ending};
pub use frame::{Frame, Link};
pub use openssl::PlainText;
pub use requests::{Decrypted, Job, Observed, Request, Requests, Work};
pub use segment::{Contents, Protocol, Segment, TcpHeader};
pub use servers::{Servers, Serving};
pub use tracker::{Delivery, Placement, Tracker};

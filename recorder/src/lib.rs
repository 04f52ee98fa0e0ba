//! Runs a guest live, and logs each input as the guest uses it.
//!
//! The same logic serves every [`Cpu`](reprise_pc::cpu::Cpu). One that counts instructions is
//! stopped at counts; one that cannot is stopped at synchronous points or described by landmarks.
//! This crate never replays.
#![forbid(unsafe_code)]

mod boot;
mod error;
mod landmark;
mod live;
mod pacer;
mod recorder;
mod streams;
mod terminal;

pub use boot::Guest;
pub use error::RecordError;
pub use recorder::{Recorder, Recording, Run};
pub use streams::Streams;
pub use terminal::RawMode;

//! Runs a guest live, and logs each input as the guest uses it.
//!
//! The same logic serves every [`Cpu`](reprise_pc::cpu::Cpu). One that counts instructions is
//! stopped at counts; one that cannot is stopped at synchronous points or described by landmarks.
//! This crate never replays.
#![forbid(unsafe_code)]

mod boot;
mod branch;
mod clock;
mod dialogue;
mod error;
mod exec;
mod intervals;
mod journal;
mod landmark;
mod live;
mod outcome;
mod output;
mod pacer;
mod prepared;
mod recorder;
mod schedule;
mod streams;
mod syncer;
mod terminal;
mod uncounted;
mod waker;
mod world;

pub use boot::Guest;
pub use branch::Branch;
pub use dialogue::{Dialogue, DialogueEvent, EmulatorCache};
pub use error::RecordError;
pub use exec::{ExecClient, ExecError};
pub use journal::Parts;
pub use outcome::Outcome;
pub use output::{Sink, Undelivered};
pub use prepared::Base;
pub use recorder::{Recorder, Run};
pub use schedule::{Extent, SaveOptions};
pub use streams::Streams;
pub use terminal::{RawMode, Stdin, is_in_foreground};
pub use world::{Progress, World};

//! The referee of the Cyber Grand Challenge: it runs a challenge set in a recorded guest, stands
//! between it and a poll or a proof of vulnerability, and gives the live verdict.
//!
//! Each session is one recording from the booted guest's snapshot. The guest is hostile, and has no
//! network. This crate prints nothing, and never replays.
#![forbid(unsafe_code)]

mod error;
mod files;
pub mod ids;
mod link;
mod outcome;
pub mod poll;
mod recorded;
mod referee;
mod runner;
mod session;
mod setup;
mod throw;

pub use error::CgcError;
pub use files::{Executable, Pov, load_rules};
pub use outcome::{Crash, End, Outcome};
pub use recorded::Recorded;
pub use reprise_guest::protocol::Registers;
pub use runner::SessionRunner;
pub use session::Session;
pub use setup::{Setup, Throw, random_seed};
pub use throw::Judgement;

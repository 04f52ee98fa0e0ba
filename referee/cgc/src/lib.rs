//! The referee of the Cyber Grand Challenge: it runs a challenge set in a recorded guest, stands
//! between it and a poll or a proof of vulnerability (PoV), and gives the live verdict.
//!
//! A [`SessionRunner`] starts a [`Session`] from a [`Setup`]. The session is the client's
//! connection to the challenge: a [`poll::Poll`] is played against it, and its bytes pass through
//! the [`ids`] rules. To throw a PoV, the runner also negotiates with it, and returns a
//! [`Judgement`].
//!
//! Each session is one recording from the booted guest's snapshot. The guest is hostile, and has no
//! network. This crate prints nothing, and never replays.
#![forbid(unsafe_code)]

mod error;
mod files;
pub mod ids;
mod outcome;
pub mod poll;
mod recorded;
mod referee;
mod runner;
mod session;
mod setup;
mod supervisor;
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

//! From a deviation to what was compromised, and from there to a plan of recovery.
//!
//! A model's attacks, resources and components form a Bayesian network. What a replay shows is the
//! [`Evidence`], from which a [`Diagnoser`] makes a [`Diagnosis`]. A [`Trust`] file carries its
//! probabilities over to the next trace. A [`Plan`] says how to go on, and [`branch`] gives the
//! state to go on from. This crate runs no live guest.
#![forbid(unsafe_code)]

mod branch;
mod deviation;
mod diagnosis;
mod dialogue;
mod evidence;
mod losses;
mod network;
mod plan;
mod remedy;
mod requests;
mod session;
mod trust;

pub use branch::{BranchError, Edit, branch};
pub use deviation::{DeviationGroup, RequestId};
pub use diagnosis::{Diagnoser, Diagnosis, Suspect};
pub use dialogue::{Dialogue, Step};
pub use evidence::Evidence;
pub use plan::{Offender, Plan};
pub use remedy::{Choice, Remedy};
pub use requests::REQUESTS;
pub use session::{Reply, Session, Turn};
pub use trust::Trust;

//! From a deviation to what was compromised, and from there to a plan of recovery.
//!
//! A model's attacks, resources and components form a Bayesian network. What a replay shows is the
//! [`Evidence`], from which a [`Diagnoser`] makes a [`Diagnosis`]. A [`Trust`] file carries its
//! probabilities over to the next trace. A [`Plan`] says how to go on, and [`branch`] gives the
//! state to go on from. This crate runs no live guest.
#![forbid(unsafe_code)]

mod branch;
mod diagnosis;
mod evidence;
mod network;
mod plan;
mod requests;
mod trust;

pub use branch::{BranchError, Edit, branch};
pub use diagnosis::{Diagnoser, Diagnosis, Suspect};
pub use evidence::{Evidence, Request};
pub use plan::{Choice, Plan};
pub use requests::REQUESTS;
pub use trust::Trust;

//! The passes that hold a service to what is normal for it: [`behavior`] to a model, and
//! [`intrusion`] to a baseline. Neither imports the other.
#![forbid(unsafe_code)]

pub mod behavior;
pub mod intrusion;

//! Data flow, forwards and backwards: which bytes of the machine were made from which.
//!
//! Each byte of RAM and of the registers may have a [`Label`]. The emulator keeps translating, and
//! leaves a trail of the instructions that ran and the addresses that they used. The [`Engine`]
//! moves labels along that. It sees no values, and nothing of a branch: what a byte decides only by
//! an `if` has no label.
//!
//! The same rules, given the values of one step, let [`backward`] trace a byte to where it began.
//!
//! The crate knows nothing of sources, sinks or findings. Those are for the passes.
#![forbid(unsafe_code)]

pub mod backward;
mod disk;
mod engine;
pub mod faulted;
mod flags;
mod label;
mod offsets;
pub mod pieces;
mod row;
mod rules;
mod shadow;

pub use engine::{Engine, State};
pub use flags::FlagLabel;
pub use label::{Label, Lookup};
pub use offsets::{How, LAST_NUMBER, OffsetLabel, Sets};
pub use rules::{Lookups, Reach};
pub use shadow::Shadow;

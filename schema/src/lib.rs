//! Reprise's trace file: what it holds, and reading and writing it.
//!
//! This crate knows the format and nothing of the machine that the format describes. Everything
//! it reads is treated as hostile.
#![forbid(unsafe_code)]
#![warn(clippy::cast_possible_truncation)]

mod header;
mod image;

pub use header::{Engine, Setting};
pub use image::ImageId;

//! The store: kernels, snapshots, disks and copied files, each kept once under its hash.
//!
//! Traces name the images that they need, so `images/` is the user's data, removed only on request.
//! `names/` points at some of them, and `cache/` holds what can be rebuilt. Every file but an index
//! appears by an atomic rename, and processes share a store without waiting for each other. No byte
//! of an image is handed out unchecked. This crate does not know what an image means, runs no
//! program and never touches the network.
#![deny(unsafe_code)]

mod error;
mod manifest;
mod store;

pub use error::StoreError;
pub use manifest::{BLOCK_SIZE, Block};
pub use store::Store;
pub use store::image::{Blocks, Image, ImageLock};
pub use store::inventory::Stored;

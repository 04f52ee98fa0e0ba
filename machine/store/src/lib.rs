//! The store: kernels, snapshots and copied files, each kept once under the hash of its contents.
//!
//! Traces name the images that they need, so `images/` is the user's data and nothing here deletes
//! from it. `names/` points at some of them, and `cache/` holds what can be rebuilt. Every file
//! appears by an atomic rename, so processes share a store without locks. This crate does not know
//! what an image means, runs no program and never touches the network.
#![deny(unsafe_code)]

mod error;
mod image;
mod staged;
mod store;

pub use error::StoreError;
pub use image::Image;
pub use store::Store;

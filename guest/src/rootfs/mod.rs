//! Root disks: whatever `--rootfs` names becomes an ext4 image in the store.
//!
//! An ext4 image is copied. A tar, a folder or a container's layers are gathered into a tree of
//! names in memory, with the files' contents in one scratch file, and then written as ext4. So no
//! name from an image ever reaches the host's file system. This crate needs no root, runs no
//! program and never touches the network.

mod config;
mod container;
mod disk;
mod error;
mod format;
mod import;
mod tree;

pub use config::Config;
pub use error::{Problem, RootfsError};
pub use import::Rootfs;

const BLOCK: u64 = 4096;
/// The most that an image may unpack to, all layers together.
const MAX_UNPACKED: u64 = 64 << 30;

fn is_zero(block: &[u8]) -> bool {
    *block == [0; BLOCK as usize][..block.len()]
}

//! The project's chores: set-up, tests, code generation, the nested KVM rigs and the benchmark.
//!
//! `cargo xtask` runs them, and the end-to-end tests use the rigs and the game as a library. Nothing here is
//! part of the product, which it knows only as a program to run.
#![forbid(unsafe_code)]

pub mod bench;
pub mod codegen;
pub mod debian;
pub mod dist;
pub mod fuzz;
pub mod game;
mod initrd;
pub mod packages;
pub mod process;
pub mod python;
pub mod release;
pub mod rig;
pub mod test;

use std::path::{Path, PathBuf};

/// The top folder of the workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a folder of the workspace")
}

/// Cargo's folder for what it builds.
fn target() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

//! Linux kernel images: unpacking them, reading their symbols, patching them so that they can be
//! recorded, and loading them into a machine.
//!
//! Images are the user's files, and may be anything. This crate never runs a guest.
#![forbid(unsafe_code)]

mod boot;
mod kallsyms;
mod kernel;
pub mod shim;
mod unpack;

pub use boot::{Boot, BootError, KERNEL_ARGUMENTS};
pub use kallsyms::Symbols;
pub use kernel::{Kernel, KernelError};

//! Linux kernel images: unpacking them, reading their symbols and types, patching them so that they
//! can be recorded, and loading them into a machine at a random address.
//!
//! Images are the user's files, and may be anything. This crate never runs a guest.
#![forbid(unsafe_code)]

mod boot;
mod kallsyms;

mod kernel;
mod notes;
pub mod shim;
mod symbols;
mod types;

pub use boot::{Boot, BootError, KERNEL_ARGUMENTS};
pub use kernel::kaslr::KaslrError;
pub use kernel::{IMAGE_MAP, Kernel, KernelError};
pub use notes::{KernelNotes, NotesError};
pub use symbols::{Symbol, Symbols};
pub use types::{Member, TableError, Types, VolatilityTable};

//! Assembles what a guest runs: the [`System`] that boots, and the [`Job`] that it is then given.
//!
//! A system is a kernel and an initramfs that holds our agent; it is booted once and stored. A job
//! is a command and the host's files that it needs, as archives in the store. This crate reads host
//! files and may run apt. It never runs what it copies, and knows nothing of the machine.
#![forbid(unsafe_code)]

pub mod rootfs;
// The job's description is shared with the agent, which has no `std`.
extern crate alloc;

mod busybox;
#[path = "../agent/src/job.rs"]
mod description;
mod error;
mod job;
#[path = "../agent/src/contest/protocol.rs"]
pub mod protocol;
mod system;
pub mod workloads;

pub use description::{Address, Contest, HOST_NAME, LOADER, Protocol, Terminal};
pub use error::GuestError;
pub use job::{CopySpec, Exec, Job, Request, Root};
pub use system::{KERNEL_ARGUMENTS, System, check_kernel_arguments};

/// For the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::busybox::{applets, is_usable};
    pub use crate::job::{Abi, Elf, Format, Loader, glibc_libraries};
    pub use crate::system::{Modules, release, without_wrapper};
}

/// The static program that is the guest's first process.
const AGENT: &[u8] = include_bytes!(env!("REPRISE_AGENT"));
/// What the guest has as [`LOADER`].
const LOADER_PROGRAM: &[u8] = include_bytes!(env!("REPRISE_LOADER"));

/// Encodes a value in the form that the agent reads.
fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data can be encoded")
}

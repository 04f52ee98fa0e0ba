//! DECREE, the Cyber Grand Challenge's environment: its calls, its executables, its generator, and
//! what a proof of vulnerability agrees with the referee.
//!
//! The loader, beside this library, provides that environment to one program in a Linux guest. The
//! referee and the passes share these definitions with it. Nothing here makes a system call, and
//! what the loader uses needs no heap.
#![cfg_attr(freestanding, no_std)]
#![forbid(unsafe_code)]

mod abi;
mod executable;
mod generator;
mod launch;
mod negotiation;
mod space;
#[cfg(not(freestanding))]
mod transcript;

pub use abi::{Call, Errno, FLAG_PAGE, PAGE_SIZE, REGISTERS, STACK, USER_END};
pub use executable::{Executable, Flaw, FormatError, Segment};
pub use generator::{Generator, Seed, SeedError};
pub use launch::{Launch, Role};
pub use negotiation::{Claim, Negotiation, Refusal};
pub use space::{Access, AddressSpace};
#[cfg(not(freestanding))]
pub use transcript::{Transcript, Verdict};

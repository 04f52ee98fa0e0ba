//! A [`Cpu`](reprise_pc::cpu::Cpu) on the host's unmodified KVM, and whether this host can offer
//! one.
//!
//! KVM is asked for as little as possible: no interrupt controller, no timer, no paravirtual
//! feature, and no MSR beyond a short list. Everything else exits to the machine's own devices.
//! What to log is the recorder's business, not this crate's.

mod error;
pub mod host;
mod kick;
mod memory;
mod setup;
mod state;
mod vcpu;

pub use error::KvmError;
pub use vcpu::KvmCpu;

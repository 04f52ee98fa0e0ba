//! The virtual PC: RAM, devices, snapshots and the one run loop that recording and replay share.
//!
//! A run is a pure function of a snapshot and of [`Inputs`]. No device touches the host, and
//! nothing here knows Linux's insides. The processor is whatever implements [`cpu::Cpu`].

mod address;
pub mod clock;
pub mod cpu;
mod devices;
mod digest;
pub mod firmware;
mod inputs;
mod machine;
pub mod profile;
mod ram;
mod snapshot;

pub use address::{Frame, PAGE_SIZE, PhysAddr, VirtAddr};
pub use devices::channel::{Attachments, abi};
pub use digest::differing_frame;
pub use inputs::{Inputs, Observer, Plan, Question};
pub use machine::Machine;
pub use ram::{Ram, RamError, Unmapped};
pub use snapshot::{Snapshot, SnapshotError};

/// Names all that a guest can observe of the devices and the CPU model. Traces depend on it.
pub const MACHINE_VERSION: u16 = 1;

//! The virtual PC: RAM, devices, snapshots and the one run loop that recording and replay share.
//!
//! A run is a pure function of a snapshot and of [`Inputs`]. No device touches the host, and
//! nothing here knows Linux's insides. The processor is whatever implements [`Cpu`].

mod address;
pub mod cpu;
pub mod profile;
mod ram;

pub use address::{Frame, PAGE_SIZE, PhysAddr, VirtAddr};
pub use ram::{Ram, RamError, Unmapped};

//! The virtual PC: RAM, devices, snapshots and the one run loop that recording and replay share.
//!
//! A run is a pure function of a snapshot and of [`Inputs`]. A snapshot's [`Model`] says which
//! machine to build. No device touches the host, and
//! nothing here knows Linux's insides. The processor is whatever implements [`cpu::Cpu`].
//! Hooks for watching a run belong to the emulator, and going back in one to the replayer.

pub mod abi;
mod address;
mod attachments;
mod checkpoint;
pub mod clock;
mod coverage;
pub mod cpu;
mod devices;
mod digest;
pub mod firmware;
mod inputs;
mod keyframe;
mod machine;
pub mod model;
mod overlay;
pub mod profile;
mod ram;
mod restore;
mod snapshot;
mod stored;
mod timekeeping;
mod volume;

pub use address::{Frame, PAGE_SIZE, PhysAddr, VirtAddr};
pub use attachments::Attachments;
pub use checkpoint::{Checkpoint, StartError};
pub use coverage::{Absent, PageSet, VolumeId};

pub use digest::differing_frame;
pub use inputs::{Arrivals, DiskTransfer, Inputs, Packet, Question};
pub use keyframe::Selection;
pub use machine::{Machine, Plan, Planner};
pub use model::{MACHINE_VERSION, Model};
pub use overlay::Page;
pub use ram::{Ram, RamError, StoreFilter, Unmapped};
pub use restore::SavedState;
pub use snapshot::{Snapshot, SnapshotError};
pub use volume::{Volume, VolumeError};

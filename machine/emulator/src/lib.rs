//! An x86-64 [`Cpu`](reprise_pc::cpu::Cpu) in software: a reference interpreter, and a JIT that
//! falls back on it for everything rare.
//!
//! The guest is hostile: nothing that it does may crash this process or reach beyond its RAM.

pub mod bench;
mod core;
mod dry_run;
mod emulator;
mod first_runs;
pub mod hooks;
pub mod host;
mod interpreter;
mod jit;
mod mmu;
mod trail_writer;
mod trap;
pub mod vex;

pub use dry_run::DryRun;
pub use emulator::{Backend, Emulator, Fault, HostTooOld};

//! The product from end to end. All of it is one program, which also runs inside the nested rigs.

// Tests start in the order of their names, and the rigs take so long that the rest fit beside them.
#[path = "rigs.rs"]
mod _rigs;
mod adversary;
mod bad_input;
mod divergence;
mod exec;
mod export;
mod introspect;
mod kaslr;
mod long_runs;
mod network;
mod pack;
mod passes;
mod prepare;
mod processes;
mod programs;
mod record;

mod rootfs;
mod samples;
mod serving;
mod store;
mod strace;
mod support;
mod syscalls;
mod verify;
mod workloads;

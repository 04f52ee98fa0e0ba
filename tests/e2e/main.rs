//! The product from end to end. All of it is one program, which also runs inside the nested rigs.

mod adversary;
mod bad_input;
mod divergence;
mod exec;
mod kaslr;
mod network;
mod prepare;
mod programs;
mod record;
mod rigs;
mod rootfs;
mod samples;
mod store;
mod support;
mod syscalls;
mod workloads;

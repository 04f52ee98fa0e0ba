//! Workloads: small guest programs that try an engine where recording is hardest.
//!
//! `workloads AMOUNT NAME...` runs each named one in a process of its own, and stops at the first
//! that fails. Most run for AMOUNT milliseconds and not for a count, since the CPUs that record
//! them differ in speed by a hundred times. Each prints something that depends on where its
//! interrupts landed.
//!
//! The program that goes into guests is built `freestanding`, as the agent is. Otherwise it serves
//! only to be checked.
#![cfg_attr(freestanding, no_std, no_main)]
#![cfg_attr(
    not(freestanding),
    allow(dead_code, reason = "nothing calls the entry point")
)]

#[macro_use]
mod linux;

mod compat;
mod devices;
mod loops;
mod memory;
mod runtime;
#[path = "../../agent/src/runtime/symbols.rs"]
mod symbols;
mod time;
mod vectors;
mod work;

use linux::{Child, Result};
use syscalls::Errno;

type Workload = fn(usize) -> Result;

const WORKLOADS: [(&str, Workload); 20] = [
    ("32-bit", compat::run),
    ("arithmetic", work::arithmetic),
    ("avx", vectors::avx),
    ("counter", loops::counter),
    ("disk", devices::disk),
    ("fresh-pages", work::fresh_pages),
    ("idle", time::idle),
    ("long-copy", loops::long_copy),
    ("network", devices::network),
    ("paging", memory::paging),
    ("preemption", preemption),
    ("rdtsc", time::counter),
    ("rewrite", memory::rewrite),
    ("signals", loops::signals),
    ("sse", loops::sse),
    ("stopwatch", time::stopwatch),
    ("string-faults", memory::string_faults),
    ("system-calls", work::system_calls),
    ("transcendentals", vectors::transcendentals),
    ("x87", loops::x87),
];

/// Three busy processes, which preempt each other.
fn preemption(milliseconds: usize) -> Result {
    [loops::counter, loops::signals, loops::sse]
        .map(|workload| Child::start(|| workload(milliseconds)))
        .into_iter()
        .try_for_each(|child| child?.wait())
}

fn run<'a>(mut words: impl Iterator<Item = &'a str>) -> Result {
    let amount = words.nth(1).and_then(|word| word.parse().ok());
    let amount = amount.ok_or(Errno::EINVAL)?;
    words.try_for_each(|name| {
        let found = WORKLOADS.iter().find(|&&(known, _)| known == name);
        let (_, workload) = found.ok_or(Errno::ENOENT)?;
        Child::start(|| workload(amount))?.wait()
    })
}

#[cfg(not(freestanding))]
fn main() {}

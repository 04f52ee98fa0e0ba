//! The interface of an analysis pass, and the runner that shows one replay to many of them.
//!
//! A pass says what it wants to see, reads the machine when it sees it, and reports findings. It
//! cannot change the run, and nothing in the guest helps it.
#![forbid(unsafe_code)]

mod finding;
mod runner;

use std::collections::BTreeSet;

pub use finding::{Finding, Severity};
pub use reprise_introspect::{Abi, Linux, SystemCall, Task};
use reprise_pc::Ram;
pub use reprise_pc::VirtAddr;
use reprise_pc::cpu::CpuState;
pub use runner::{Analyzer, Kernels};

/// A pass as the command line knows it.
#[derive(Clone, Copy)]
pub struct PassInfo {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it judges a run, and so runs when no pass is named.
    pub vets: bool,
    /// Makes the pass for one trace. There is no `Linux` if the guest's kernel is not understood.
    pub new: fn(Option<&Linux>) -> Box<dyn Pass>,
}

pub trait Pass {
    /// Asked at the start, and again after the pass calls [`Findings::resubscribe`].
    fn subscriptions(&self) -> Subscriptions;

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings);

    /// The replay is over, whether or not it reached the run's end.
    fn finish(&mut self, _guest: &Guest, _findings: &mut Findings) {}
}

/// Events that no pass subscribes to cost nothing.
#[derive(Clone, Debug, Default)]
pub struct Subscriptions {
    pub system_calls: bool,
    pub addresses: BTreeSet<VirtAddr>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A call has returned, or is known never to.
    SystemCall(SystemCall),
    /// The instruction at this address is about to run.
    Address(VirtAddr),
}

/// The machine at one instant.
#[non_exhaustive]
pub struct Guest<'a> {
    /// Instructions retired.
    pub at: u64,
    pub cpu: &'a CpuState,
    pub ram: &'a Ram,
    pub linux: Option<&'a Linux>,
}

impl Guest<'_> {
    pub fn task(&self) -> Option<Task> {
        self.linux?.current_task(self.ram)
    }
}

/// Where a pass reports.
pub struct Findings<'a> {
    analyzer: &'static str,
    sink: &'a mut dyn FnMut(&'static str, Finding),
    resubscribe: bool,
}

impl Findings<'_> {
    pub fn report(&mut self, finding: Finding) {
        (self.sink)(self.analyzer, finding);
    }

    /// Has the pass asked for its subscriptions again before the next instruction.
    pub fn resubscribe(&mut self) {
        self.resubscribe = true;
    }
}

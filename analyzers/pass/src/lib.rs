//! The interface of an analysis pass, and the runner that shows one replay to many of them.
//!
//! A pass says what it wants to see, reads the machine when it sees it, and reports findings. It
//! cannot change the run, and nothing in the guest helps it.
#![forbid(unsafe_code)]

mod analyzer;
mod causes;
mod connections;
mod decree;
mod details;
pub mod files;
mod filter;
mod finding;
mod focus;
mod folder;
mod given;
mod kinds;
mod limits;
mod missing_part;
pub mod offsets;
mod options;
mod request_text;
mod runner;
mod selection;

pub use analyzer::{Analyzer, Kernels, kernel_notes};
pub use causes::Causes;
pub use connections::SessionDetails;
pub use decree::{DecreeCall, DecreeTask};
pub use filter::{ProcessFilter, guest_path};
pub use finding::{Attachment, Finding, REPLAY, Severity};
pub use focus::{Focus, Scope};
pub use folder::{Folder, TraceFolder};
pub use given::Given;
pub use kinds::{FindingKind, NoDetails, WithFile};
pub use options::Options;
#[doc(hidden)]
pub use reprise_base::inventory;
pub use reprise_base::{Exceeded, Limit, limit};
pub use reprise_flow::backward::{
    Budget, Byte, Effect, Flow, Hop, How, Place, Step, Touch, TraceBack, Transition, disassemble,
};
pub use reprise_introspect::{
    Abi, Event, Fault, Guest, Life, Linux, Location, Memory, Program, Signal, Subscriptions,
    SystemCall, Task, WaitStatus, network, stack, structures, syscalls,
};
pub use reprise_introspect::{Image, heap};
pub use reprise_pc::clock::READ_PORT as CLOCK_PORT;
pub use reprise_pc::cpu::paging::Walk;
pub use reprise_pc::cpu::{CpuState, Fpu, Registers, bits};
pub use reprise_pc::{DiskTransfer, PAGE_SIZE, Packet, PhysAddr, Ram, VirtAddr};
pub use reprise_replayer::hooks::{
    Access, Action, Executed, Rings, StrayReturn, SystemRegisters, TrailFilter, Watches, Watchlist,
    trail,
};
pub use reprise_replayer::{At, SeekError, cpu_time};
pub use reprise_schema::Ending;
pub use request_text::{quote_request, readable, shown_text, summary_of};
pub use runner::Past;
pub use selection::Selection;

/// A pass as the command line knows it.
#[derive(Clone, Copy)]
pub struct PassInfo {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it judges a run, and so runs when no pass is named.
    pub vets: bool,
    /// Declares its [`Options`]: `augment_args` of a `clap::Args`, or `|none| none`.
    pub options: fn(clap::Command) -> clap::Command,
    /// Makes the pass for one trace. There is no `Linux` if the guest's kernel is not understood.
    pub new: fn(Option<&Linux>, &Options) -> Box<dyn Pass>,
}

/// An analysis that watches a replay. A pass that panics is dropped, which leaves the trace
/// unchecked, and the others go on.
pub trait Pass {
    /// A database keeps findings under this. For a pass of your own, raise it when they change, and
    /// traces are vetted anew. The built-in ones go by a hash of their source.
    fn version(&self) -> u32 {
        1
    }

    /// The hashes of the files that an option's file names in turn. They key its findings, as the
    /// option's own does.
    fn other_inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// What it cannot know if the trace begins after the run did, as a later part of a recording
    /// does. Such a trace is unchecked, and so is one that stops before the run does. `None` is for
    /// a pass that only lists what it sees.
    fn depends_on(&self) -> Option<&'static str> {
        Some("what happened earlier")
    }

    /// Asked at the start, and again after the pass calls [`Findings::resubscribe`].
    fn subscriptions(&self) -> Subscriptions;

    /// The replay begins, or goes on after a gap.
    fn start(&mut self, _guest: &Guest, _findings: &mut Findings) {}

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings);

    /// The replay is over, whether or not it reached the run's end, or has come to a gap.
    fn finish(&mut self, _guest: &Guest, _findings: &mut Findings) {}

    /// Follows each `finish`, for a pass that looks back. An error counts as a panic does.
    fn conclude(&mut self, _past: &mut Past, _findings: &mut Findings) -> Result<(), SeekError> {
        Ok(())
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

    /// Makes the runner ask the pass for its subscriptions again, before the next instruction.
    pub fn resubscribe(&mut self) {
        self.resubscribe = true;
    }
}

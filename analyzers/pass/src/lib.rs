//! The interface of an analysis pass, and the runner that shows one replay to many of them.
//!
//! A pass says what it wants to see, reads the machine when it sees it, and reports findings. It
//! cannot change the run, and nothing in the guest helps it.
#![forbid(unsafe_code)]

mod analyzer;
mod causes;
mod events;
mod excerpt;
mod filter;
mod finding;
mod focus;
mod folder;
mod given;
mod limits;
pub mod offsets;
mod options;
mod past;
mod runner;
mod selection;

pub use analyzer::{Analyzer, Kernels, kernel_notes};
pub use causes::Causes;
pub use events::{Event, Subscriptions};
pub use filter::{ProcessFilter, guest_path};
pub use finding::{Attachment, Finding, Severity};
pub use focus::{Focus, Scope};
pub use folder::{Folder, Shelf};
pub use given::Given;
pub use options::Options;
pub use past::Past;
pub use reprise_bounded::{Exceeded, Limit, limit};
pub use reprise_introspect::{
    Abi, Fault, Life, Linux, Location, Memory, Program, Signal, SystemCall, Task, WaitStatus, structures,
};
pub use reprise_pc::clock::READ_PORT as CLOCK_PORT;
use reprise_pc::cpu::bits::gpr::{R8, R9, RCX, RDI, RDX, RSI};
pub use reprise_pc::cpu::paging::Walk;
pub use reprise_pc::cpu::{
    Access, Action, CpuState, Executed, Fpu, Rings, StrayReturn, SystemRegisters, bits, trail,
};
pub use reprise_pc::{PAGE_SIZE, Packet, PhysAddr, Ram, VirtAddr, Watches, Watchlist};
use reprise_pc::{View, Volume};
pub use reprise_replayer::{
    At, Budget, Byte, Effect, Flow, Hop, How, Place, SeekError, Step, Touch, Transition, cpu_time,
    disassemble,
};
pub use reprise_schema::Ending;
pub use runner::REPLAY;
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

/// One that panics is dropped, which leaves the trace unchecked, and the others go on.
pub trait Pass {
    /// A database keeps findings under this. For a pass of your own, raise it when they change, and traces are vetted
    /// anew. The built-in ones go by a hash of their source.
    fn version(&self) -> u32 {
        1
    }

    /// The hashes of the files that an option's file names in turn. They key its findings, as the option's own does.
    fn other_inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// What it cannot know if the trace begins after the run did, as a later part of a recording does. Such a trace is
    /// unchecked, and so is one that stops before the run does. `None` is for a pass that only lists what it sees.
    fn depends_on(&self) -> Option<&'static str> {
        Some("what it would have learned there")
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

/// The machine at one instant.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Guest<'a> {
    /// Instructions retired.
    pub at: u64,
    pub cpu: &'a CpuState,
    pub ram: &'a Ram,
    pub disk: &'a Volume,
    pub linux: Option<&'a Linux>,
    epoch: u64,
}

impl<'a> Guest<'a> {
    pub fn new(&View { at, cpu, ram, disk, epoch }: &View<'a>, linux: Option<&'a Linux>) -> Self {
        Self { at, cpu, ram, disk, linux, epoch }
    }

    /// The nanoseconds since the run began, by the guest's clock. It all but stands still between interrupts.
    pub fn time(&self) -> u64 {
        reprise_pc::clock::now(self.ram).saturating_sub(self.epoch)
    }

    /// The way to the kernel's structures, if the kernel is understood.
    pub fn memory(&self) -> Option<Memory<'a>> {
        Some(Memory::new(self.linux?, self.ram, self.disk))
    }

    pub fn task(&self) -> Option<Task> {
        self.memory()?.task()
    }

    /// Reads the running process's memory as it would, and says how many bytes could be read.
    pub fn read_user(&self, address: VirtAddr, buffer: &mut [u8]) -> usize {
        let memory = self.memory();
        let mm = || memory.as_ref()?.current().ok()?.mm().ok()?;
        reprise_introspect::read_user(self.ram, self.cpu.cr3, mm, address, buffer)
    }

    /// Where an address is in RAM, by the page tables now in use.
    pub fn physical(&self, address: VirtAddr) -> Option<PhysAddr> {
        Walk::new(self.ram, self.cpu.cr3, address).target().filter(|_| address.is_canonical())
    }

    /// The word of `width` bytes at this address of the running process, or zero.
    pub fn user_word(&self, address: VirtAddr, width: usize) -> u64 {
        let mut bytes = [0; 8];
        self.read_user(address, &mut bytes[..width]);
        u64::from_le_bytes(bytes)
    }

    /// Its C string there, or as much as can be read of the first `limit` bytes. It asks for no page beyond the end.
    pub fn user_string(&self, address: VirtAddr, limit: usize) -> Vec<u8> {
        let mut text = Vec::new();
        loop {
            let (done, next) = (text.len(), address + text.len() as u64);
            text.resize(limit.min(done + PAGE_SIZE - next.offset()), 0);
            let length = self.read_user(next, &mut text[done..]);
            let end = done + text[done..][..length].iter().position(|&byte| byte == 0).unwrap_or(length);
            if end < text.len() || end == limit {
                text.truncate(end);
                return text;
            }
        }
    }

    /// Names an address of the kernel or of the running process, if it can.
    pub fn symbolize(&self, address: VirtAddr) -> Option<Location> {
        self.memory()?.symbolize(address).ok()?
    }

    /// One of the first six arguments of a 64-bit function that is about to begin.
    pub fn argument(&self, index: usize) -> u64 {
        self.cpu.gpr[[RDI, RSI, RDX, RCX, R8, R9][index]]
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

//! What a pass can ask to see, and what it is then shown.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Fault, Life, SystemCall, Task};
use reprise_pc::{DiskTransfer, Packet, VirtAddr};
use reprise_replayer::At;
use reprise_replayer::hooks::{
    Access, Executed, Rings, StrayReturn, SystemRegisters, Trail, TrailFilter, Watches,
};

/// Each field asks for the [`Event`] of like name. Events that no pass subscribes to cost nothing.
#[derive(Clone, Debug, Default)]
pub struct Subscriptions {
    pub system_calls: bool,
    /// Each call then has its `location`, which takes as long to find as all the rest.
    pub call_locations: bool,
    pub lives: bool,
    pub switches: bool,
    pub returns_to_user: bool,
    pub addresses: BTreeSet<VirtAddr>,
    pub first_runs: Rings,
    /// That code is interpreted, at about a hundredth of the usual speed.
    pub instructions: Rings,
    /// That code stays translated, at about a third of the usual speed. Other passes may add the
    /// other ring.
    pub trail: Rings,
    /// The trail may then leave out steps that use nothing which this marks. It does so only while
    /// no other pass asks for a trail.
    pub trail_filter: Option<Arc<TrailFilter>>,
    pub exceptions: Rings,
    /// A call that is made while no pass asks for this is missing from the ledger.
    pub stray_returns: Rings,
    pub system_registers: bool,
    /// Keep a list's `Arc` for as long as it is unchanged.
    pub accesses: Watches,
    pub packets: bool,
    pub disk: bool,
    pub wake: Option<At>,
}

/// Something that has happened in the guest, or is about to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A call has just been made, and the kernel has not yet looked at it.
    SystemCallEntry(&'a SystemCall),
    /// A call has returned, or is known never to. In that case its task may not be the one running.
    SystemCall(&'a SystemCall),
    /// Something happens to the running task, or would be known if the kernel's memory made sense.
    Life(Result<&'a Life, Fault>),
    /// The kernel is on this task's stack, and is about to make it the running one.
    Switch(Result<&'a Task, Fault>),
    /// The kernel has just returned to user mode, from a call, a fault or an interrupt.
    ReturnToUser,
    /// The instruction at this address is about to run.
    Address(VirtAddr),
    /// The instruction at this address is about to run, and its bytes have not run there before in
    /// this address space. The text of the kernel's image is left out. A long run may report an
    /// instruction again.
    FirstRun {
        address: VirtAddr,
        length: u8,
        user: bool,
    },
    /// An instruction has completed, or an exception or interrupt has been taken in its place.
    Instruction(&'a Executed),
    /// Some thousands of instructions have completed, and no other event has come between them.
    Trail(&'a Trail),
    /// An instruction has faulted, and the kernel's handler is about to begin.
    Exception(&'a Executed),
    /// A return has gone where no call led it to. RIP is its target.
    StrayReturn(&'a Executed, StrayReturn),
    /// An instruction has changed system registers. These are their old values.
    SystemRegisters(&'a Executed, &'a SystemRegisters),
    /// Watched bytes have been read or written, by the CPU or else by a device. Only the CPU's
    /// reads show.
    Access(Option<&'a Executed>, &'a Access),
    /// A frame has come to the guest's card, or left it.
    Packet(&'a Packet),
    /// The disk has read or written something. A read's `Access` events come before this.
    Disk(&'a DiskTransfer),
    /// The run has come to the place that was asked for, or was past it already. Each comes once.
    Wake,
}

impl Subscriptions {
    /// Whether this event is among those asked for.
    pub fn include(&self, event: &Event) -> bool {
        match *event {
            Event::SystemCallEntry(_) | Event::SystemCall(_) => self.system_calls,
            Event::Life(_) => self.lives,
            Event::Switch(_) => self.switches,
            Event::ReturnToUser => self.returns_to_user,
            Event::Address(address) => self.addresses.contains(&address),
            Event::FirstRun { user, .. } => self.first_runs.has(user),
            Event::Instruction(step) => self.instructions.has(step.user),
            Event::Trail(_) => self.trail != Rings::default(),
            Event::Exception(step) => self.exceptions.has(step.user),
            Event::StrayReturn(step, _) => self.stray_returns.has(step.user),
            Event::SystemRegisters(..) => self.system_registers,
            Event::Access(_, access) => self.accesses.cover(access),
            Event::Packet(_) => self.packets,
            Event::Disk(_) => self.disk,
            Event::Wake => self.wake.is_some(),
        }
    }
}

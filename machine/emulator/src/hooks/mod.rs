//! What an observer can ask the emulator to report, and the reports that it gets.
//!
//! The observer fills in [`Hooks`] and passes them to
//! [`Emulator::run_hooked`](crate::Emulator::run_hooked), which then also returns for each thing
//! that was asked for. No hook changes what the guest does.

mod executed;
mod ledger;
mod selection;
pub mod trail;
pub(crate) mod trail_filter;
mod watches;

use std::collections::BTreeSet;
use std::ops::{BitOrAssign, Range};
use std::sync::Arc;

pub use executed::{Access, Action, Executed, StrayReturn, SystemRegisters};
pub use ledger::Ledger;
use reprise_pc::cpu::{CpuState, Stop};
use reprise_pc::{PhysAddr, StoreFilter, VirtAddr};
pub use selection::Selection;
pub use trail::Trail;
pub use trail_filter::{Marks, TrailFilter};
pub use watches::{Watches, Watchlist};

/// Why the emulator returned from a run with hooks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunExit {
    /// For a reason that any CPU can have.
    Stop(Stop),
    Hook(Hook),
    Executed(Box<Executed>),
    /// The trail must be read and emptied before the next step.
    Trail,
}

/// What an observer wants to be told of. The rest costs nothing.
#[derive(Clone, Debug, Default)]
pub struct Hooks {
    pub system_calls: bool,
    pub returns_to_user: bool,
    pub addresses: BTreeSet<VirtAddr>,
    pub first_runs: FirstRuns,
    /// Whose steps go in the [`Trail`].
    pub trail: Rings,
    /// With this, the trail may leave out the steps that use nothing that is marked.
    pub trail_filter: Option<Arc<TrailFilter>>,
    /// [`Hook::Wake`] comes once this many instructions have retired, or the clock has been raised
    /// past this many nanoseconds. It comes again and again until they are moved.
    pub wake_at: Option<u64>,
    pub wake_time: Option<u64>,
    /// Whose every instruction is reported as [`Executed`]. The fields below choose more steps to
    /// report so.
    pub instructions: Rings,
    pub exceptions: Rings,
    /// Keeps the [`Ledger`] of calls, and reports the returns that it does not bear
    /// out.
    pub stray_returns: Rings,
    pub system_registers: bool,
    pub watches: Watches,
}

impl StoreFilter for Hooks {
    fn wants(&self, span: &Range<PhysAddr>) -> bool {
        self.watches.transfers || self.watches.touch(true, span)
    }
}

/// A choice of privilege levels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rings {
    pub user: bool,
    pub kernel: bool,
}

impl Rings {
    pub const USER: Self = Self {
        user: true,
        kernel: false,
    };
    pub const KERNEL: Self = Self {
        user: false,
        kernel: true,
    };
    pub const BOTH: Self = Self {
        user: true,
        kernel: true,
    };

    /// Whether it includes user mode, or if `user` is false, the kernel.
    #[inline]
    pub fn has(self, user: bool) -> bool {
        if user { self.user } else { self.kernel }
    }

    #[inline]
    pub fn has_mode_of(self, state: &CpuState) -> bool {
        self.has(state.cpl() == 3)
    }
}

impl BitOrAssign for Rings {
    fn bitor_assign(&mut self, other: Self) {
        self.user |= other.user;
        self.kernel |= other.kernel;
    }
}

/// Where to report [`Hook::FirstRun`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FirstRuns {
    pub rings: Rings,
    /// The observer's name for the address space that user code now runs in.
    pub space: u64,
    /// Kernel code here is left out.
    pub known: Range<VirtAddr>,
}

/// Something that [`Hooks`] asked to hear of, other than a completed step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// The instruction at `from` has just entered the kernel.
    SystemCall { gate: Gate, from: VirtAddr },
    /// The kernel has just returned to user mode.
    ReturnToUser,
    /// The instruction at this address is about to run.
    Address(VirtAddr),
    /// The instruction at RIP is about to run, and its bytes have not run at that address in this
    /// space before. The emulator remembers some millions of instructions, and then forgets them
    /// all.
    FirstRun { length: u8 },
    /// The replayer reports this one, with the time to which the clock was last raised.
    Wake { time: u64 },
}

/// The ways to ask for a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Syscall64,
    Syscall32,
    Sysenter,
    Int80,
}

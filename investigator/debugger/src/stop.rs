//! Which way a move goes, what may stop it, and what did.

use std::collections::BTreeSet;

use reprise_pc::VirtAddr;

use crate::Watchpoint;

/// Which way in time a move or a search goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A callback that says whether the user has interrupted. A search asks it between windows.
pub type Interrupt<'a> = &'a mut dyn FnMut() -> bool;

/// The breakpoints and watchpoints at which a move stops.
#[derive(Clone, Debug, Default)]
pub struct Stops {
    pub breakpoints: BTreeSet<VirtAddr>,
    pub watchpoints: Vec<Watchpoint>,
    /// If set, they count only in this thread.
    pub thread: Option<u32>,
}

/// Why a move ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The step that was asked for is done.
    Stepped,
    Breakpoint,
    /// Going forwards, the access has just been made. Going backwards, it is about to be.
    Watch(Watchpoint),
    /// The move reached the process's last state, and the signal with this number kills it.
    Killed(i32),
    /// The subject has no further state in this direction.
    End(Direction),
    Interrupted,
}

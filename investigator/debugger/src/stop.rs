//! Which way a move goes, what may stop it, and what did.

use std::collections::BTreeSet;

use reprise_pc::VirtAddr;

use crate::Watchpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// Asked between windows whether the user has had enough.
pub type Interrupt<'a> = &'a mut dyn FnMut() -> bool;

#[derive(Clone, Debug, Default)]
pub struct Stops {
    pub breakpoints: BTreeSet<VirtAddr>,
    pub watchpoints: Vec<Watchpoint>,
    /// Only in this thread.
    pub thread: Option<u32>,
}

/// Why a move ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Stepped,
    Breakpoint,
    /// Going forwards, the access is just behind. Going backwards, it is just ahead.
    Watch(Watchpoint),
    /// It has come to the process's last state, and this signal kills it.
    Killed(i32),
    End(Direction),
    Interrupted,
}

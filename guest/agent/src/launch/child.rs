//! A command that has been started.

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::container;
use crate::reaper::Exit;

#[derive(Debug)]
pub struct Child {
    pub pid: Pid,
    /// The process group that it began in.
    group: Pid,
    /// The leader of its session, if that is another process, which stays to keep a terminal.
    waiter: Option<Pid>,
    /// Whether it is a container's process 1.
    pub is_init: bool,
    /// The signal in whose place the agent has killed it.
    killed_for: Option<Signal>,
}

impl Child {
    pub(super) fn new(pid: Pid, group: Pid, waiter: Option<Pid>) -> Self {
        Self {
            pid,
            group,
            waiter,
            is_init: false,
            killed_for: None,
        }
    }

    /// How it ended, if it is among these. Its terminal then hangs up on the rest of its group.
    pub fn find_among(&self, ended: &[(Pid, Exit)]) -> Option<Exit> {
        let &(_, exit) = ended.iter().find(|&&(pid, _)| pid == self.pid)?;
        if let Some(waiter) = self.waiter {
            let _ = kill_process(waiter, Signal::KILL);
        }
        match (exit, self.killed_for) {
            (Exit::Signal(_), Some(signal)) => Some(Exit::Signal(signal.as_raw() as u8)),
            _ => Some(exit),
        }
    }

    /// Kills the command, its process group, and any group that it has made for itself.
    pub fn kill(self) {
        for group in [self.group, self.pid] {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    /// Kills a container's process 1 if its terminal is about to send `group` a signal that would
    /// kill any other process. Otherwise Ctrl-C could not end the run.
    pub fn enforce(&mut self, signal: Signal, group: Pid) {
        if group == self.group && container::init_drops(signal) {
            self.killed_for = Some(signal);
            let _ = kill_process(self.pid, Signal::KILL);
        }
    }
}

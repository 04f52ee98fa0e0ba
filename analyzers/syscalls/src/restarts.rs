//! Telling when a call is the kernel's second try at one that a signal interrupted.

use std::collections::HashMap;

use reprise_pass::{SystemCall, limit};

use reprise_pass::syscalls::{self, INTERRUPTED};

limit!(
    static THREADS = "interrupted-calls",
    1 << 18,
    "threads whose calls a signal has interrupted",
    "`syscalls` does not mark their restarts",
);

/// By thread, the last call that was interrupted, and the name of the one that began the work.
#[derive(Default)]
pub struct Restarts(HashMap<u32, (SystemCall, &'static str)>);

impl Restarts {
    /// Takes every call that is over. For a second try, gives the first one's position and name.
    pub fn follow(&mut self, call: &SystemCall, name: &'static str) -> Option<(u64, &'static str)> {
        let thread = call.task.as_ref()?.tid;
        // The handler's return says whether the kernel gave up.
        if name.ends_with("sigreturn") && call.result == Some(INTERRUPTED) {
            self.forget(thread);
        }
        let repeats = |(first, _): &&(SystemCall, _)| {
            name == "restart_syscall"
                || (first.abi, first.number, first.args) == (call.abi, call.number, call.args)
        };
        let first = self
            .0
            .get(&thread)
            .filter(repeats)
            .map(|(first, name)| (first.at, *name));
        if call.result.and_then(syscalls::restart).is_some() {
            if !THREADS.allows(self.0.len() + 1) {
                self.0.clear();
            }
            self.0
                .insert(thread, (call.clone(), first.map_or(name, |(_, name)| name)));
        } else if first.is_some() {
            self.forget(thread);
        }
        first
    }

    pub fn forget(&mut self, thread: u32) {
        self.0.remove(&thread);
    }
}

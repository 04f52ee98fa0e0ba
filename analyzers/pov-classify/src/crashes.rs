//! Ordinary processes that die of their own faults.

use reprise_pass::bits::gpr::{RBX, RCX, RDI, RSI};
use reprise_pass::{Finding, Severity, Task, WaitStatus};
use rustc_hash::FxHashMap;

use crate::control::Crash;

/// The `si_code` of a signal that comes from `kill`, and from `sigqueue`.
const SI_USER: i32 = 0;
const SI_QUEUE: i32 = -1;

/// For each process, the last signal for a fault. It may yet be handled.
#[derive(Default)]
pub struct Crashes(FxHashMap<u32, Crash>);

impl Crashes {
    /// `info` is the signal's `siginfo_t`.
    pub fn signal(&mut self, task: &Task, info: &[u8; 48], crash: Crash) {
        let field = |index: usize| i32::from_le_bytes(info.as_chunks().0[index]);
        let sender = u64::from(field(4) as u32);
        // In a namespace a process has another ID, but its registers still show that it has
        // signalled itself.
        let has_just_sent = [[RDI, RSI], [RBX, RCX]]
            .iter()
            .any(|pair| pair.map(|it| crash.registers[it]) == [sender, field(0) as u64]);
        if !matches!(field(2), SI_USER | SI_QUEUE) || sender == u64::from(task.pid) || has_just_sent
        {
            self.0.insert(task.pid, crash);
        }
    }

    /// A process has ended, or has become another program.
    pub fn end(&mut self, task: &Task, status: Option<WaitStatus>) -> Option<Crash> {
        self.0
            .remove(&task.pid)
            .filter(|crash| status.and_then(WaitStatus::signal) == Some(crash.signal))
    }
}

pub fn alert(crash: &Crash) -> Finding {
    let message = format!("crash: it died of {} at {}", crash.signal, crash.site.code);
    crash
        .site
        .finding("crash", Severity::Alert, message)
        .with("signal", crash.signal.to_string())
}

//! How a program spends its host's time. Time is the log's, since `jmp .` retires next to nothing.

use reprise_pass::{Finding, Guest, Severity, Task, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

/// This many failing calls in a row, or reads of one byte, are a waste of time.
const TOO_MANY: u64 = 1000;
/// In nanoseconds. A call that takes this long has slept: it is the grain of `fdwait`.
const SLEEP: u64 = 10_000_000;

finding_kinds!("pov-classify":
    "exhaustion" => Exhaustion,
);

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Waste {
    FailingCalls,
    ByteReads,
    Spinning,
}

#[derive(Serialize, JsonSchema)]
struct Exhaustion {
    /// How the program wasted time.
    how: Waste,
    /// How long it lived, by the trace's clock.
    seconds: f64,
    /// How many system calls it made.
    calls: u64,
}

/// One program's system calls and sleep, counted over its life.
#[derive(Default)]
pub struct Usage {
    started: u64,
    /// When the call now open was made.
    called: Option<u64>,
    slept: u64,
    calls: u64,
    failing: u64,
    most_failing: u64,
    byte_reads: u64,
    last_byte_read: u64,
}

impl Usage {
    pub fn new(guest: &Guest) -> Self {
        Self {
            started: guest.time(),
            ..Self::default()
        }
    }

    pub fn enter(&mut self, guest: &Guest) {
        self.called = Some(guest.time());
        self.calls += 1;
    }

    pub fn leave(&mut self, failed: bool, read_one_byte: bool, guest: &Guest) {
        self.wake(guest);
        self.failing = if failed { self.failing + 1 } else { 0 };
        self.most_failing = self.most_failing.max(self.failing);
        if read_one_byte {
            self.byte_reads += 1;
            self.last_byte_read = guest.time();
        }
    }

    fn wake(&mut self, guest: &Guest) {
        let took = self
            .called
            .take()
            .map(|called| guest.time().saturating_sub(called));
        self.slept = self
            .slept
            .saturating_add(took.filter(|&took| took >= SLEEP).unwrap_or(0));
    }

    /// The program has ended. Returns a finding if it wasted time.
    pub fn judge(mut self, task: &Task, timed_out: bool, guest: &Guest) -> Option<Finding> {
        self.wake(guest);
        let life = guest.time().saturating_sub(self.started);
        let still_reads = self.last_byte_read.saturating_sub(self.started) > life / 2;
        let busy = life.saturating_sub(self.slept);
        let [seconds, busy_seconds] = [life, busy].map(|time| time as f64 / 1e9);
        let (how, message) = if self.most_failing >= TOO_MANY {
            (
                Waste::FailingCalls,
                format!(
                    "the program made {} failing calls in a row",
                    self.most_failing
                ),
            )
        } else if timed_out && still_reads && self.byte_reads >= TOO_MANY.max(self.calls / 2) {
            (
                Waste::ByteReads,
                format!(
                    "the program read {} bytes one at a time, until the time limit",
                    self.byte_reads
                ),
            )
        } else if timed_out && busy > life / 2 {
            (
                Waste::Spinning,
                format!(
                    "the program kept the CPU busy for {busy_seconds:.1} s, until the time limit"
                ),
            )
        } else {
            return None;
        };
        let finding =
            Finding::new("exhaustion", Severity::Warning, guest.at, message).of(Some(task));
        Some(finding.with_details(Exhaustion {
            how,
            seconds,
            calls: self.calls,
        }))
    }
}

//! How much one trace may cost, and keeping count of it.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use reprise_replayer::{Progress, cpu_time};
use serde::{Deserialize, Serialize};

/// Reading a thread's CPU time takes a system call, so it is done only this often.
const CPU_POLL: Duration = Duration::from_millis(10);

/// When to give a replay up. `None` sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub instructions: Option<u64>,
    /// On a CPU, so that neither a busy host nor waiting for a recording counts.
    pub time: Option<Duration>,
}

impl Budget {
    /// Fills in the limits that an event has by default.
    pub fn or_usual(self) -> Self {
        Self {
            instructions: self.instructions.or(Some(1_000_000_000_000)),
            time: self.time.or(Some(Duration::from_secs(600))),
        }
    }

    /// Whether it allows more than `other` does, of either kind.
    pub(crate) fn exceeds(self, other: Self) -> bool {
        self.instructions.unwrap_or(u64::MAX) > other.instructions.unwrap_or(u64::MAX)
            || self.time.unwrap_or(Duration::MAX) > other.time.unwrap_or(Duration::MAX)
    }
}

/// Counts what the current replay has spent of its budget. Each thread has one, and uses it for one
/// trace after another.
#[derive(Default)]
pub(crate) struct Meter {
    budget: Cell<Budget>,
    first_position: Cell<Option<u64>>,
    position: Cell<u64>,
    began: Cell<Duration>,
    last_polled: Cell<Option<Instant>>,
    /// Where the budget ran out, and what of.
    spent: RefCell<Option<(u64, String)>>,
}

impl Meter {
    pub fn start(&self, budget: Budget) {
        self.budget.set(budget);
        self.began.set(cpu_time());
        self.first_position.take();
        self.spent.take();
    }

    pub fn note(&self, Progress { at, .. }: Progress) {
        let Budget { instructions, time } = self.budget.get();
        let first = self.first_position.get().unwrap_or(at);
        self.first_position.set(Some(first));
        self.position.set(at);
        if let Some(most) = instructions.filter(|&most| at.saturating_sub(first) > most) {
            self.position.set(first + most);
            self.spend(format!("{most} instructions"));
        }
        if let Some(most) = time.filter(|_| {
            self.last_polled
                .get()
                .is_none_or(|last| last.elapsed() > CPU_POLL)
        }) {
            self.last_polled.set(Some(Instant::now()));
            if cpu_time() - self.began.get() > most {
                self.spend(format!("{} s of CPU time", most.as_secs_f64()));
            }
        }
    }

    /// Ends the budget here. `what` names the limit, such as "10 s of CPU time".
    pub fn spend(&self, what: String) {
        self.spent
            .borrow_mut()
            .get_or_insert((self.position.get(), what));
    }

    pub fn spent(&self) -> Option<(u64, String)> {
        self.spent.borrow().clone()
    }
}

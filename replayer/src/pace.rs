//! When to leave a checkpoint.
//!
//! One guest's instructions take a hundred times as long as another's, and what a user waits for is
//! time. So the measure is this thread's time on a CPU, and a checkpoint that cost more is followed
//! by a longer run.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Instructions between looks at the clock.
const CHECK_INTERVAL: u64 = 1 << 17;
/// The rule for the index's checkpoints. A trace that replays within the longest period gets none.
const INDEXED: Rule = Rule {
    times_cost: 40,
    least: Duration::from_millis(200),
    most: Duration::from_millis(500),
};
/// The rule for a process's own checkpoints, which keep a step back short.
const OWN: Rule = Rule {
    times_cost: 10,
    least: Duration::from_millis(30),
    most: INDEXED.most,
};

/// How much of a replay's time lies between the checkpoints of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    /// From 0.2 to 0.5 s, by what they cost.
    Adaptive,
    Every(Duration),
}

/// The period between checkpoints is `times_cost` times what the last one took to save, within
/// these bounds.
#[derive(Clone, Copy)]
struct Rule {
    times_cost: u32,
    least: Duration,
    most: Duration,
}

/// Counts down to the next of one kind.
#[derive(Clone, Copy)]
struct Timer {
    rule: Rule,
    period: Duration,
    spent: Duration,
}

impl Timer {
    fn new(rule: Rule, period: Duration) -> Self {
        Self {
            rule,
            period,
            spent: Duration::ZERO,
        }
    }

    fn is_due(&self) -> bool {
        self.spent >= self.period
    }

    fn restart<T>(&mut self, checked_at: &mut Duration, save: impl FnOnce() -> T) -> T {
        let start = now();
        let saved = save();
        let Rule {
            times_cost,
            least,
            most,
        } = self.rule;
        *checked_at = now();
        *self = Self::new(
            self.rule,
            ((*checked_at - start) * times_cost).clamp(least, most),
        );
        saved
    }
}

/// The timers for both kinds of checkpoint.
pub(crate) struct Pace {
    /// Whether the stretch is moved about in, and so needs checkpoints of its own.
    pub seeks: bool,
    own: Timer,
    /// It runs only while the replay breaks new ground.
    indexed: Option<Timer>,
    furthest: u64,
    is_beyond_index: bool,
    /// The position and the time at the last look.
    position: u64,
    checked_at: Duration,
}

/// The time that this thread has had on a CPU.
pub fn now() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

impl Default for Pace {
    fn default() -> Self {
        Self::new(None, None)
    }
}

impl Pace {
    /// `indexed` is the position of the index's last checkpoint.
    pub fn new(spacing: Option<Spacing>, indexed: Option<u64>) -> Self {
        let timer = spacing.map(|spacing| match spacing {
            Spacing::Adaptive => Timer::new(INDEXED, INDEXED.most),
            Spacing::Every(time) => Timer::new(
                Rule {
                    least: time,
                    most: time,
                    ..INDEXED
                },
                time,
            ),
        });
        let own = Timer::new(OWN, OWN.least);
        let furthest = indexed.unwrap_or(0);
        Self {
            seeks: false,
            own,
            indexed: timer,
            furthest,
            is_beyond_index: false,
            position: 0,
            checked_at: Duration::ZERO,
        }
    }

    /// The replay runs on from here, and what the thread did meanwhile does not count.
    pub fn resume(&mut self, position: u64) {
        self.position = position;
        self.checked_at = now();
    }

    pub fn restored(&mut self) {
        self.own.spent = Duration::ZERO;
    }

    pub fn start_over(&mut self) {
        self.furthest = 0;
    }

    /// Adds the time since the last check to the timers, and says whether either kind is due.
    pub fn is_due_at(&mut self, position: u64) -> bool {
        if position - self.position < CHECK_INTERVAL {
            return false;
        }
        let from = self.position;
        let since = self.checked_at;
        self.resume(position);
        self.own.spent += self.checked_at - since;
        self.is_beyond_index = from >= self.furthest;
        self.furthest = self.furthest.max(position);
        if let Some(indexed) = self.indexed.as_mut().filter(|_| self.is_beyond_index) {
            indexed.spent += self.checked_at - since;
        }
        self.is_own_due() || self.is_indexed_due()
    }

    pub fn is_own_due(&self) -> bool {
        self.seeks && self.own.is_due()
    }

    pub fn is_indexed_due(&self) -> bool {
        self.is_beyond_index && self.indexed.is_some_and(|timer| timer.is_due())
    }

    /// Times the making of one.
    pub fn own<T>(&mut self, save: impl FnOnce() -> T) -> T {
        self.own.restart(&mut self.checked_at, save)
    }

    pub fn indexed<T>(&mut self, save: impl FnOnce() -> T) -> T {
        self.indexed
            .as_mut()
            .expect("one is due")
            .restart(&mut self.checked_at, save)
    }
}

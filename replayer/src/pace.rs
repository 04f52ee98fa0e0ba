//! When to leave a checkpoint.
//!
//! One guest's instructions take a hundred times as long as another's, and what a user waits for is
//! time. So the measure is this thread's time on a CPU, and a checkpoint that cost more is followed
//! by a longer run.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Instructions between looks at the clock.
const LOOK: u64 = 1 << 17;
/// Those of the index. A trace that replays sooner than the longest gets none.
const LASTING: Rule = Rule {
    times_cost: 40,
    least: Duration::from_millis(200),
    most: Duration::from_millis(500),
};
/// A process's own, which keep a step back short.
const OWN: Rule = Rule {
    times_cost: 10,
    least: Duration::from_millis(30),
    most: LASTING.most,
};

/// How much of a replay's time lies between the checkpoints of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    /// From 0.2 to 0.5 s, by what they cost.
    Adaptive,
    Every(Duration),
}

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

    fn restart<T>(&mut self, looked: &mut Duration, save: impl FnOnce() -> T) -> T {
        let start = now();
        let saved = save();
        let Rule {
            times_cost,
            least,
            most,
        } = self.rule;
        *looked = now();
        *self = Self::new(
            self.rule,
            ((*looked - start) * times_cost).clamp(least, most),
        );
        saved
    }
}

pub(crate) struct Pace {
    /// Whether the stretch is moved about in, and so needs checkpoints of its own.
    pub seeks: bool,
    own: Timer,
    /// It runs only while the replay breaks new ground.
    lasting: Option<Timer>,
    furthest: u64,
    on_new_ground: bool,
    /// The position and the time at the last look.
    position: u64,
    looked: Duration,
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
        let lasting = spacing.map(|spacing| match spacing {
            Spacing::Adaptive => Timer::new(LASTING, LASTING.most),
            Spacing::Every(time) => Timer::new(
                Rule {
                    least: time,
                    most: time,
                    ..LASTING
                },
                time,
            ),
        });
        let own = Timer::new(OWN, OWN.least);
        let furthest = indexed.unwrap_or(0);
        Self {
            seeks: false,
            own,
            lasting,
            furthest,
            on_new_ground: false,
            position: 0,
            looked: Duration::ZERO,
        }
    }

    /// The replay runs on from here, and what the thread did meanwhile does not count.
    pub fn resume(&mut self, position: u64) {
        self.position = position;
        self.looked = now();
    }

    pub fn restored(&mut self) {
        self.own.spent = Duration::ZERO;
    }

    pub fn start_over(&mut self) {
        self.furthest = 0;
    }

    /// Says whether either kind is due.
    pub fn look(&mut self, position: u64) -> bool {
        if position - self.position < LOOK {
            return false;
        }
        let from = self.position;
        let since = self.looked;
        self.resume(position);
        self.own.spent += self.looked - since;
        self.on_new_ground = from >= self.furthest;
        self.furthest = self.furthest.max(position);
        if let Some(lasting) = self.lasting.as_mut().filter(|_| self.on_new_ground) {
            lasting.spent += self.looked - since;
        }
        self.is_own_due() || self.is_lasting_due()
    }

    pub fn is_own_due(&self) -> bool {
        self.seeks && self.own.is_due()
    }

    pub fn is_lasting_due(&self) -> bool {
        self.on_new_ground && self.lasting.is_some_and(|timer| timer.is_due())
    }

    /// Times the making of one.
    pub fn own<T>(&mut self, save: impl FnOnce() -> T) -> T {
        self.own.restart(&mut self.looked, save)
    }

    pub fn lasting<T>(&mut self, save: impl FnOnce() -> T) -> T {
        self.lasting
            .as_mut()
            .expect("one is due")
            .restart(&mut self.looked, save)
    }
}

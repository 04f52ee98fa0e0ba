//! A run's time, in nanoseconds since it began.
//!
//! It is the host's, unless the guest is in a dialogue. Then nothing outside is waiting, so time in
//! which the guest would only sleep is skipped. And if its CPU counts, each instruction takes a
//! nanosecond, so that a deadline means the same on a busy host as on an idle one.

use std::time::{Duration, Instant};

use crate::bell::Bell;

/// Logged times are multiples of this. The nanoseconds below it are noise that does not compress.
const GRAIN: u64 = 1024;
/// However slow its instructions are, a counted run takes at most this many times its own time.
const SLOWEST: u64 = 16;

pub(crate) struct Clock {
    start: Instant,
    in_dialogue: bool,
    retired: Option<u64>,
    skipped: u64,
}

impl Clock {
    pub fn new(in_dialogue: bool, retired: Option<u64>) -> Self {
        Self { start: Instant::now(), in_dialogue, retired: retired.filter(|_| in_dialogue), skipped: 0 }
    }

    pub fn now(&self) -> u64 {
        let elapsed = self.start.elapsed().as_nanos() as u64;
        let worked = self.retired.map_or(elapsed, |retired| retired.max(elapsed / SLOWEST));
        (worked + self.skipped) / GRAIN * GRAIN
    }

    pub fn count(&mut self, retired: Option<u64>) {
        self.retired = retired.filter(|_| self.in_dialogue);
    }

    /// Lets this much time pass, unless the bell rings.
    pub fn wait(&mut self, time: u64, bell: &Bell) {
        let time = time.next_multiple_of(GRAIN);
        if self.in_dialogue { self.skipped += time } else { bell.wait(Duration::from_nanos(time)) }
    }
}

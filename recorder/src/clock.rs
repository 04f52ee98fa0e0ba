//! A run's time, in nanoseconds since it began.
//!
//! It is the host's, unless the guest is in a dialogue. Then nothing outside is waiting, so time in
//! which the guest would only sleep is skipped. And if its CPU counts, each instruction takes a
//! nanosecond, so that a deadline means the same on a busy host as on an idle one.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::waker::Waker;

/// Logged times are multiples of this. The nanoseconds below it are noise that does not compress.
const GRAIN: u64 = 1024;
/// However slow its instructions are, a counted run takes at most this many times its own time of
/// the host's CPU.
const SLOWEST: u64 = 16;

/// The source of the times that the recorder logs.
pub(crate) struct Clock {
    start: Instant,
    in_dialogue: bool,
    /// This thread's time on the CPU at the start.
    cpu_start: u64,
    /// In a dialogue with a CPU that counts, how long that has run.
    counted: Option<u64>,
    skipped: u64,
}

fn cpu_time() -> u64 {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))
        .map_or(0, |time| time.as_nanos() as u64)
}

impl Clock {
    pub fn new(in_dialogue: bool, retired: Option<u64>) -> Self {
        let counted = retired.filter(|_| in_dialogue);
        Self {
            start: Instant::now(),
            in_dialogue,
            cpu_start: cpu_time(),
            counted,
            skipped: 0,
        }
    }

    pub fn now(&self) -> u64 {
        let worked = self
            .counted
            .unwrap_or_else(|| self.start.elapsed().as_nanos() as u64);
        (worked + self.skipped) / GRAIN * GRAIN
    }

    pub fn count(&mut self, retired: Option<u64>) {
        if let (Some(counted), Some(retired)) = (&mut self.counted, retired) {
            *counted = retired
                .max(cpu_time().saturating_sub(self.cpu_start) / SLOWEST)
                .max(*counted);
        }
    }

    pub fn skip(&mut self, time: u64) {
        self.skipped += time.next_multiple_of(GRAIN);
    }

    /// Lets this much time pass, unless the waker rings.
    pub fn wait(&mut self, time: u64, waker: &Waker) {
        let time = time.next_multiple_of(GRAIN);
        if self.in_dialogue {
            self.skipped += time
        } else {
            waker.wait(Duration::from_nanos(time))
        }
    }
}

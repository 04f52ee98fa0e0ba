//! How far a replay has come, for another thread to read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use reprise_replayer::Progress;

/// Only the thread that replays writes to it.
#[derive(Default)]
pub struct Gauge {
    at: AtomicU64,
    time: AtomicU64,
    is_looking_back: AtomicBool,
}

impl Gauge {
    /// The furthest point that the replay has reached.
    pub fn reached(&self) -> Progress {
        Progress {
            at: self.at.load(Relaxed),
            time: self.time.load(Relaxed),
        }
    }

    /// Whether a pass has gone back to an earlier point, as it does to explain an alert.
    pub fn is_looking_back(&self) -> bool {
        self.is_looking_back.load(Relaxed)
    }

    pub(crate) fn note(&self, Progress { at, time }: Progress) {
        let furthest = self.at.load(Relaxed);
        if at != furthest {
            self.is_looking_back.store(at < furthest, Relaxed);
        }
        if at > furthest {
            self.at.store(at, Relaxed);
            self.time.store(time, Relaxed);
        }
    }

    pub(crate) fn reset(&self) {
        self.at.store(0, Relaxed);
        self.time.store(0, Relaxed);
        self.is_looking_back.store(false, Relaxed);
    }
}

//! What a run reports when it ends.

use std::time::Duration;

use reprise_schema::Ending;

use crate::Undelivered;

/// How a run ended.
#[derive(Debug)]
pub struct Outcome {
    pub ending: Ending,
    /// What killed the command, if its agent said so.
    pub signal: Option<u8>,
    /// Why some of the guest's output has not reached whoever was to get it.
    pub undelivered: Option<Undelivered>,
    /// What the agent or else the kernel said last. It is the guest's text, and may hold anything.
    pub last_words: Vec<u8>,
    /// How long the guest ran, not counting its sleep.
    pub awake: Duration,
    /// What recording took: how often the CPU stopped, and how many pages were hashed or moved.
    pub stops: u64,
    pub pages: u64,
}

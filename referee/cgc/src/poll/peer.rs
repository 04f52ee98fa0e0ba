//! What a poll is played against.

use std::time::Duration;

/// Why a connection can do no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The other side has closed it.
    Closed,
    /// The deadline for the whole session has passed.
    TimedOut,
    /// One side has sent more than this many bytes, which is the limit.
    OverLimit(usize),
}

/// A byte stream to the challenge. It keeps the deadline, so no call may block for ever.
pub trait Connection {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Stop>;

    /// Waits for at least one byte, and returns all that has come.
    fn receive(&mut self) -> Result<Vec<u8>, Stop>;

    /// Lets the challenge run for a while. What it sends meanwhile is kept for `receive`.
    fn pause(&mut self, time: Duration) -> Result<(), Stop>;
}

/// What a PoV offers to prove, as its file has it: judging the masks is the referee's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// It can crash the challenge with chosen bits in the instruction pointer and in one register.
    Type1 {
        ip_mask: u32,
        register_mask: u32,
        register: u32,
    },
    /// It can read bytes of the flag page.
    Type2,
}

/// The referee's side of the final's PoV protocol. `None` is a refusal.
pub trait Negotiator {
    /// The values to crash with: the instruction pointer's, then the register's.
    fn type1(&mut self, ip_mask: u32, register_mask: u32, register: u32) -> Option<[u32; 2]>;

    /// The secret's address and size, then how many of its bytes to submit.
    fn type2(&mut self) -> Option<[u32; 3]>;

    /// Takes the bytes that the PoV claims to have read from the secret.
    fn submit(&mut self, bytes: &[u8]);
}

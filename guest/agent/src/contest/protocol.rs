//! What the referee and the agent say during a contest, one to a message, encoded with postcard.
//! The host compiles this file too.
//!
//! The agent only carries bytes and reports deaths. The rules are the referee's.

use serde::{Deserialize, Serialize};

/// A stream of bytes each way between the referee and programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Line {
    /// Descriptors 0 and 1 of every challenge binary.
    Set,
    /// The PoV's 0 and 1.
    Pov,
    /// The PoV's 3.
    Negotiation,
}

impl Line {
    pub const ALL: [Self; 3] = [Self::Set, Self::Pov, Self::Negotiation];
}

/// A message from the referee to the agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum RefereeMessage<'a> {
    Send(Line, &'a [u8]),
    /// The programs get an end of file after what has been sent.
    End(Line),
    /// Their transmissions fail from now on.
    Refuse(Line),
    Kill {
        program: u8,
        signal: u8,
    },
    /// Ends the run.
    Finish,
}

/// A message from the agent to the referee, on the session's stream. What the challenge set
/// transmits is not sent so: it is the run's standard output.
#[derive(Debug, Serialize, Deserialize)]
pub enum AgentMessage<'a> {
    Transmitted(Line, &'a [u8]),
    /// No more will be.
    Closed(Line),
    Exited {
        program: u8,
        status: u8,
    },
    Killed {
        program: u8,
        signal: u8,
        registers: Option<Registers>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    pub eip: u32,
    /// In encoding order.
    pub general: [u32; 8],
}

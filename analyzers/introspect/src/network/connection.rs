//! What is known of one connection.

use std::net::SocketAddr;

use super::segment::Protocol;

/// In each pair, index 0 is about the side that began the connection, or about its first packet.
#[derive(Clone, Debug)]
pub struct Connection {
    pub session: u64,
    pub protocol: Protocol,
    /// As the guest sees them.
    pub ends: [SocketAddr; 2],
    /// The true address of the side that began it. The guest sees the gateway in place of a client
    /// that reaches a published port from the host's loopback or by IPv6.
    pub client: SocketAddr,
    /// Whether both ends are in the guest.
    pub is_local: bool,
    /// Whether the guest began it, with another host.
    pub is_outward: bool,
    /// The positions of its first and last packets.
    pub at: [u64; 2],
    /// The times of those packets, in nanoseconds since the run began.
    pub time: [u64; 2],
    /// How many bytes each side has sent, without those that were sent again.
    pub bytes: [u64; 2],
    pub(super) ending: Ending,
}

/// How a connection ended, or how it stands if it has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Unanswered,
    Refused,
    Open,
    Reset,
    Closed,
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unanswered => "unanswered",
            Self::Refused => "refused",
            Self::Open => "open",
            Self::Reset => "reset",
            Self::Closed => "closed",
        }
    }
}

impl Connection {
    pub fn ending(&self) -> Ending {
        self.ending
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.ending, Ending::Unanswered | Ending::Open)
    }
}

//! An Ethernet frame, and where it was seen.

use std::borrow::Cow;
use std::net::SocketAddr;

use reprise_pc::Packet;

/// The way that a frame goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// From another host to the guest's card.
    Incoming,
    /// From the guest's card to another host.
    Outgoing,
    /// From the guest to itself.
    Loopback,
}

pub struct Frame<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub link: Link,
    /// Instructions retired.
    pub at: u64,
    /// Nanoseconds since the run began.
    pub time: u64,
    /// The client that it came from, if the recorder showed the guest another address or port.
    pub peer: Option<SocketAddr>,
    /// The thread that was running as the guest sent it.
    pub tid: Option<u32>,
}

impl<'a> Frame<'a> {
    /// A frame that passed the card when `at` instructions had retired.
    pub fn of_packet(packet: &'a Packet, at: u64) -> Self {
        Self {
            bytes: Cow::Borrowed(&packet.bytes),
            link: match packet.incoming {
                true => Link::Incoming,
                false => Link::Outgoing,
            },
            at,
            time: packet.time,
            peer: packet.peer,
            tid: None,
        }
    }
}

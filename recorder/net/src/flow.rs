//! The two ends of a conversation, as the guest sees them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use crate::{GATEWAY, GUEST};

/// Some services trust a client whose port is lower.
const FIRST_PORT: u16 = 1024;

/// The guest's port, and the address that it is talking to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    pub guest_port: u16,
    pub peer: SocketAddrV4,
}

impl Flow {
    /// A client keeps its own address if the guest can answer to that. The others come from the
    /// gateway.
    pub fn from_client(client: SocketAddr, guest_port: u16) -> Self {
        let ip = match client.ip().to_canonical() {
            IpAddr::V4(ip) if !ip.is_loopback() && ip != GUEST && is_one_host(ip) => ip,
            _ => GATEWAY,
        };
        Self {
            guest_port,
            peer: SocketAddrV4::new(ip, client.port()),
        }
    }

    /// This flow, or else the first from a later port that is `free`. The tables are too small to
    /// hold all.
    pub fn or_next(mut self, free: impl Fn(&Self) -> bool) -> Self {
        while !free(&self) {
            self.peer.set_port(next_port(self.peer.port()));
        }
        self
    }
}

pub fn next_port(port: u16) -> u16 {
    port.wrapping_add(1).max(FIRST_PORT)
}

pub fn is_one_host(ip: Ipv4Addr) -> bool {
    const BROADCAST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 255);
    !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast() || ip == BROADCAST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_can_be_told_apart() {
        for (client, seen) in [
            ("192.0.2.7:4000", "192.0.2.7:4000"),
            ("[::ffff:192.0.2.7]:4000", "192.0.2.7:4000"),
            ("10.0.2.77:4000", "10.0.2.77:4000"),
            ("10.0.2.15:4000", "10.0.2.2:4000"),
            ("127.0.0.9:4000", "10.0.2.2:4000"),
            ("[2001:db8::1]:65535", "10.0.2.2:1024"),
        ] {
            let flow = Flow::from_client(client.parse().unwrap(), 80)
                .or_next(|flow| flow.peer.port() != 65535);
            assert_eq!(flow.peer.to_string(), seen);
        }
    }
}

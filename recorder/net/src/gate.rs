//! Keeping clients out of a guest until its owner has made it ready.

use std::net::SocketAddrV4;
use std::sync::Arc;

use crate::link::Link;

/// How a network stands until its [`Gate`] opens. Clients of published ports wait in the host's
/// queues, and frames from a TAP device are dropped.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    /// TCP ports of the guest that the owner must reach meanwhile. Each gets a port of the host's
    /// loopback, which closes as the gate opens.
    pub private_ports: Vec<u16>,
    /// Connections that the guest has from an earlier run, by its port and the peer that it sees.
    /// They are reset at the start, so that no server waits for a client that is gone.
    pub stale: Vec<(u16, SocketAddrV4)>,
}

/// Ends a [`Hold`], from any thread.
pub struct Gate(pub(crate) Arc<Link>);

impl Gate {
    pub fn open(&self) {
        self.0.open_gate();
    }
}

//! The flags that connect the guest to a network.

use std::net::Ipv4Addr;

use reprise_net::{Allow, Publish};

use crate::record::NetworkOptions;
use crate::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
#[group(id = "network")]
pub struct NetworkArgs {
    /// Forward a port of this host to the guest. It listens on loopback unless ADDR is given.
    /// HOST_PORT 0 picks a free port
    #[arg(short, long, value_name = "[ADDR:]HOST_PORT:GUEST_PORT[/tcp|/udp]")]
    publish: Vec<Publish>,
    /// Let the guest connect to PLACE: an ADDR[/PREFIX], a host name, `host` (this host's loopback)
    /// or `any`
    #[arg(long, value_name = "PLACE[:PORT]")]
    allow: Vec<Allow>,
    /// Answer DNS queries and connections that are not allowed with a fake server, instead of
    /// refusing them
    #[arg(long)]
    sinkhole: bool,
    /// Attach the guest to this TAP device, instead of the built-in network
    #[arg(long, value_name = "NAME", requires = "address", conflicts_with_all = OWN_STACK)]
    tap: Option<String>,
    /// The guest's address on the TAP device
    #[arg(long, value_name = "ADDR/PREFIX", value_parser = units::address)]
    #[arg(requires = "tap", conflicts_with_all = OWN_STACK)]
    address: Option<(Ipv4Addr, u8)>,
    /// The guest's default gateway on the TAP device
    #[arg(long, value_name = "ADDR", requires = "tap", conflicts_with_all = OWN_STACK)]
    gateway: Option<Ipv4Addr>,
    /// The guest's name server on the TAP device
    #[arg(long, value_name = "ADDR", requires = "tap", conflicts_with_all = OWN_STACK)]
    dns: Option<Ipv4Addr>,
}

/// The flags of the user-mode network, which a TAP device replaces.
const OWN_STACK: [&str; 3] = ["publish", "allow", "sinkhole"];

impl NetworkArgs {
    pub fn options(&self) -> NetworkOptions {
        NetworkOptions {
            publish: self.publish.clone(),
            allow: self.allow.clone(),
            sinkhole: self.sinkhole,
            tap: self.tap.clone(),
            address: self.address,
            gateway: self.gateway,
            dns: self.dns,
        }
    }
}

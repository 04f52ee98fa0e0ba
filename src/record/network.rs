//! Connecting a guest to a network.

use std::net::Ipv4Addr;

use reprise_guest::Address;
use reprise_net::{Allow, Config, Hold, Network, Publish};

use crate::error::{Error, Result};

/// The guest's network. By default it can reach nothing, and nothing can reach it.
#[derive(Clone, Debug, Default)]
pub struct NetworkOptions {
    /// Ports of this host that lead to the guest.
    pub publish: Vec<Publish>,
    /// The places that the guest may reach.
    pub allow: Vec<Allow>,
    /// Whether to answer the guest's other DNS queries and connections, instead of refusing them.
    pub sinkhole: bool,
    /// A TAP device to put the guest on. It excludes the fields above, and needs `address`.
    pub tap: Option<String>,
    /// The guest's address and prefix length on the TAP device.
    pub address: Option<(Ipv4Addr, u8)>,
    /// The guest's router on the TAP device.
    pub gateway: Option<Ipv4Addr>,
    /// The guest's name server on the TAP device.
    pub dns: Option<Ipv4Addr>,
}

impl NetworkOptions {
    /// Binds the published ports, or opens the TAP device.
    pub fn open(&self) -> Result<Network> {
        self.open_with(None)
    }

    /// The same, but with a `hold` no client gets in until the network's gate is opened.
    pub(crate) fn open_with(&self, hold: Option<Hold>) -> Result<Network> {
        self.check()?;
        Ok(Network::open(&Config {
            publish: self.publish.clone(),
            allow: self.allow.clone(),
            sinkhole: self.sinkhole,
            tap: self.tap.clone(),
            hold,
        })?)
    }

    fn check(&self) -> Result<()> {
        let has_tap = self.tap.is_some();
        let has_routes = self.gateway.is_some() || self.dns.is_some();
        let problem = match (self.address, self.gateway) {
            _ if has_tap && self.uses_own_stack() => {
                "tap cannot be used with publish, allow or sinkhole".into()
            }
            (None, _) if has_tap => "tap needs an address".into(),
            (address, _) if !has_tap && (address.is_some() || has_routes) => {
                "address, gateway and dns need a tap".into()
            }
            (Some((ip, prefix)), Some(gateway))
                if gateway == ip
                    || (gateway.to_bits() ^ ip.to_bits()).leading_zeros() < u32::from(prefix) =>
            {
                format!(
                    "the gateway must be another address in the guest's subnet, {ip}/{prefix}, \
                     and {gateway} is not"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::InvalidOption(problem))
    }

    fn uses_own_stack(&self) -> bool {
        self.sinkhole || !self.publish.is_empty() || !self.allow.is_empty()
    }

    /// Whether the guest has any network beyond itself.
    pub(crate) fn is_wanted(&self) -> bool {
        self.uses_own_stack() || self.tap.is_some()
    }

    /// The guest's address, unless it is the usual one.
    pub(super) fn guest_address(&self) -> Option<Address> {
        self.address.map(|(ip, prefix)| Address {
            ip,
            prefix,
            gateway: self.gateway,
            dns: self.dns,
        })
    }
}

//! The options that connect the guest to a network.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use reprise_guest::Address;
use reprise_net::{Allow, Config, Network, Publish};

use crate::confine::{Reach, Sandbox};

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
#[group(id = "network")]
pub struct Options {
    /// Lead a port of this host, on loopback unless ADDR is given, to the guest. HOST_PORT 0 picks
    /// one
    #[arg(short, long, value_name = "[ADDR:]HOST_PORT:GUEST_PORT[/tcp|/udp]")]
    publish: Vec<Publish>,
    /// Let the guest reach ADDR[/PREFIX], a host's name, `host` (this one's loopback) or `any`
    #[arg(long, value_name = "PLACE[:PORT]")]
    allow: Vec<Allow>,
    /// Answer the guest's other DNS queries and connections here, instead of refusing them
    #[arg(long)]
    sinkhole: bool,
    /// Put the guest on this TAP device instead
    #[arg(long, value_name = "NAME", requires = "address", conflicts_with_all = OWN_STACK)]
    tap: Option<String>,
    /// The guest's address on the TAP device
    #[arg(long, value_name = "ADDR/PREFIX", value_parser = address)]
    #[arg(requires = "tap", conflicts_with_all = OWN_STACK)]
    address: Option<(Ipv4Addr, u8)>,
    /// The guest's router on the TAP device
    #[arg(long, value_name = "ADDR", requires = "tap", conflicts_with_all = OWN_STACK)]
    gateway: Option<Ipv4Addr>,
    /// The guest's name server on the TAP device
    #[arg(long, value_name = "ADDR", requires = "tap", conflicts_with_all = OWN_STACK)]
    dns: Option<Ipv4Addr>,
}

const OWN_STACK: [&str; 3] = ["publish", "allow", "sinkhole"];

impl Options {
    pub fn open(&self) -> Result<Network> {
        self.open_with(&BTreeSet::new())
    }

    /// Also leads a free port of the loopback to each of these TCP ports, after the user's.
    pub fn open_with(&self, ports: &BTreeSet<u16>) -> Result<Network> {
        let ours = ports
            .iter()
            .map(|port| format!("0:{port}/tcp").parse().map_err(anyhow::Error::msg));
        if let (Some((ip, prefix)), Some(gateway)) = (self.address, self.gateway) {
            ensure!(
                gateway != ip
                    && (gateway.to_bits() ^ ip.to_bits()).leading_zeros() >= u32::from(prefix),
                "the gateway must be another address in the guest's subnet, {ip}/{prefix}, and {gateway} is not"
            );
        }
        Ok(Network::open(&Config {
            publish: self
                .publish
                .iter()
                .copied()
                .map(Ok)
                .chain(ours)
                .collect::<Result<_>>()?,
            allow: self.allow.clone(),
            sinkhole: self.sinkhole,
            tap: self.tap.clone(),
        })?)
    }

    /// For a network that is opened inside the sandbox.
    pub fn allow_opening(&self, sandbox: &mut Sandbox) {
        if !self.allow.is_empty() {
            sandbox.network_client();
        }
        sandbox.write(self.tap.as_ref().map(|_| "/dev/net/tun"));
    }

    pub fn reach(&self) -> Reach {
        if self.allow.is_empty() {
            Reach::Clients
        } else {
            Reach::Network
        }
    }

    /// Whether the user has asked for any network beyond the guest.
    pub fn is_wanted(&self) -> bool {
        self.sinkhole || self.tap.is_some() || !self.publish.is_empty() || !self.allow.is_empty()
    }

    /// The guest's address, unless it is the usual one.
    pub fn address(&self) -> Option<Address> {
        self.address.map(|(ip, prefix)| Address {
            ip,
            prefix,
            gateway: self.gateway,
            dns: self.dns,
        })
    }
}

fn address(text: &str) -> Result<(Ipv4Addr, u8)> {
    let parts = text
        .split_once('/')
        .and_then(|(ip, prefix)| Some((ip.parse().ok()?, prefix.parse().ok()?)));
    let (ip, prefix): (Ipv4Addr, u8) =
        parts.context("give an IPv4 address and a prefix, such as 10.1.0.5/24")?;
    ensure!((1..=32).contains(&prefix), "a prefix is from 1 to 32");
    ensure!(
        !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip.is_broadcast()),
        "no card can have that address"
    );
    Ok((ip, prefix))
}

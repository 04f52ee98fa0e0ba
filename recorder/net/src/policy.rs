//! What becomes of a connection or a datagram that the guest starts. Nothing else decides what it
//! reaches.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs};
use std::{fs, io};

use smoltcp::wire::Ipv4Cidr;
use twox_hash::XxHash3_64;

use crate::allow::{Allow, Destination};
use crate::{DNS, GATEWAY, NetError};

const DNS_PORT: u16 = 53;
/// 198.18.0.0/15 is set aside for benchmarks (RFC 2544), so it is no real server's.
const FAKE_BASE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const FAKE_COUNT: u64 = 1 << 17;

/// Where the guest's connection or datagram goes.
#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    /// Through a socket of the host's, to this address.
    Out(SocketAddr),
    /// To our own name server, which asks nobody.
    Names,
    Sinkhole,
    Refused,
}

/// The user's `--allow` rules, with their names resolved.
pub struct Policy {
    allowed: Vec<(Ipv4Cidr, Option<u16>)>,
    /// The allowed names, as they resolved at the start.
    names: HashMap<String, Vec<Ipv4Addr>>,
    /// The host's name server. A query can carry data to any server in the world, so the guest
    /// gets this only if it may reach any address anyway.
    resolver: Option<SocketAddr>,
    pub sinkhole: bool,
}

impl Policy {
    pub fn new(allow: &[Allow], sinkhole: bool) -> Result<Self, NetError> {
        let mut policy = Self {
            allowed: Vec::new(),
            names: HashMap::new(),
            resolver: None,
            sinkhole,
        };
        for Allow { destination, port } in allow {
            match destination {
                Destination::Block(block) => policy.allowed.push((*block, *port)),
                Destination::Name(name) => {
                    let addresses =
                        resolve(name).map_err(|error| NetError::Resolve(name.clone(), error))?;
                    policy
                        .allowed
                        .extend(addresses.iter().map(|&ip| (Ipv4Cidr::new(ip, 32), *port)));
                    policy.names.insert(name.clone(), addresses);
                }
            }
        }
        if policy
            .allowed
            .iter()
            .any(|(block, _)| block.prefix_len() == 0)
        {
            policy.resolver = Some(host_resolver().map_err(NetError::Resolver)?);
        }
        Ok(policy)
    }

    pub fn route(&self, to: SocketAddrV4) -> Route {
        let ip = *to.ip();
        let port = to.port();
        // The host's kernel would take the first two to mean the host itself.
        if ip.is_loopback() || ip.octets()[0] == 0 || ip.is_multicast() || ip.is_broadcast() {
            return Route::Refused;
        }
        match ip {
            DNS if port == DNS_PORT => self.resolver.map_or(Route::Names, Route::Out),
            GATEWAY if self.allows(ip, port) => Route::Out((Ipv4Addr::LOCALHOST, port).into()),
            _ if ip != DNS && self.allows(ip, port) => Route::Out(to.into()),
            _ if self.sinkhole && port == DNS_PORT => Route::Names,
            _ if self.sinkhole => Route::Sinkhole,
            _ => Route::Refused,
        }
    }

    /// The host's loopback and the link-local block, where clouds keep their secrets, are open only
    /// to a rule that names them, and not to a wider one that happens to hold them.
    fn allows(&self, ip: Ipv4Addr, port: u16) -> bool {
        let shortest_prefix = match ip {
            GATEWAY => 32,
            _ if ip.is_link_local() => 16,
            _ => 0,
        };
        self.allowed.iter().any(|(block, only)| {
            block.contains_addr(&ip)
                && block.prefix_len() >= shortest_prefix
                && only.is_none_or(|only| only == port)
        })
    }

    /// What our own name server says of a name in lower case.
    pub fn addresses(&self, name: &str) -> Option<Vec<Ipv4Addr>> {
        let fake = FAKE_BASE.to_bits() + (XxHash3_64::oneshot(name.as_bytes()) % FAKE_COUNT) as u32;
        self.names
            .get(name)
            .cloned()
            .or_else(|| self.sinkhole.then(|| vec![fake.into()]))
    }
}

/// A name's addresses, as the guest would write them.
fn resolve(name: &str) -> io::Result<Vec<Ipv4Addr>> {
    let mut addresses: Vec<_> = (name, 0)
        .to_socket_addrs()?
        .filter_map(|found| match found.ip() {
            IpAddr::V4(ip) => Some(if ip.is_loopback() { GATEWAY } else { ip }),
            IpAddr::V6(_) => None,
        })
        .collect();
    addresses.dedup();
    if addresses.is_empty() {
        Err(io::Error::other("it has no IPv4 address"))
    } else {
        Ok(addresses)
    }
}

/// A file that names no server means the local one, as resolv.conf(5) says.
fn host_resolver() -> io::Result<SocketAddr> {
    let (config, _) = resolv_conf::Config::parse_with_errors(&fs::read("/etc/resolv.conf")?);
    Ok((
        config
            .nameservers
            .first()
            .map_or(Ipv4Addr::LOCALHOST.into(), IpAddr::from),
        DNS_PORT,
    )
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(allow: &str, sinkhole: bool, to: &str) -> Route {
        let allow: Vec<_> = allow
            .split_whitespace()
            .map(|text| text.parse().unwrap())
            .collect();
        Policy::new(&allow, sinkhole)
            .unwrap()
            .route(to.parse().unwrap())
    }

    #[test]
    fn only_what_is_named_is_reached() {
        for (allow, to, reached) in [
            ("", "192.0.2.1:80", None),
            ("", "10.0.2.2:80", None),
            ("192.0.2.1", "192.0.2.1:80", Some("192.0.2.1:80")),
            ("192.0.2.1", "192.0.2.2:80", None),
            ("192.0.2.0/24:80", "192.0.2.9:80", Some("192.0.2.9:80")),
            ("192.0.2.0/24:80 host:81", "192.0.2.9:81", None),
            ("host:80", "10.0.2.2:80", Some("127.0.0.1:80")),
            ("localhost", "10.0.2.2:80", Some("127.0.0.1:80")),
            ("any", "192.0.2.1:80", Some("192.0.2.1:80")),
            ("any 10.0.2.0/24", "10.0.2.2:80", None),
            ("any", "127.0.0.1:80", None),
            ("any", "0.0.0.0:80", None),
            ("any", "169.254.1.1:80", None),
            ("169.254.1.1", "169.254.1.1:80", Some("169.254.1.1:80")),
        ] {
            let expected = reached.map_or(Route::Refused, |address| {
                Route::Out(address.parse().unwrap())
            });
            assert_eq!(route(allow, false, to), expected, "{allow} to {to}");
        }
    }

    #[test]
    fn queries_leave_only_if_anything_may() {
        assert_eq!(
            route("any:443", false, "10.0.2.3:53"),
            Route::Out(host_resolver().unwrap())
        );
        assert_eq!(
            route("10.0.0.0/8 host localhost", false, "10.0.2.3:53"),
            Route::Names
        );
        assert_eq!(route("", true, "192.0.2.1:53"), Route::Names);
        assert_eq!(route("", false, "192.0.2.1:53"), Route::Refused);
    }
}

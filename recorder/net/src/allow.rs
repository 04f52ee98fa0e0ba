//! A place outside that the user lets the guest reach.

use std::net::Ipv4Addr;
use std::str::FromStr;

use smoltcp::wire::Ipv4Cidr;

use crate::{GATEWAY, publish};

/// Written `ADDR[/PREFIX]`, a host's name, `host` or `any`, and then perhaps `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allow {
    pub(crate) destination: Destination,
    pub(crate) port: Option<u16>,
}

/// The hosts that an [`Allow`] names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// The gateway's address alone stands for the host's loopback.
    Block(Ipv4Cidr),
    /// In lower case, with no final dot.
    Name(String),
}

impl FromStr for Allow {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (destination, port) = text
            .split_once(':')
            .map_or((text, None), |(destination, port)| {
                (destination, Some(port))
            });
        if text.contains("://") {
            return Err(
                "give a name or an address and perhaps a port, such as example.org:443, not a URL",
            );
        } else if port.is_some_and(|port| port.contains(':')) {
            return Err("the guest has only IPv4");
        }
        let port = port.map(|port| publish::port(port).ok_or("a port is a number from 1 to 65535"));
        Ok(Self {
            port: port.transpose()?,
            destination: destination.parse()?,
        })
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = text.contains(|letter: char| letter.is_ascii_alphabetic())
            && text
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        let (address, prefix) = match text {
            "any" => (Ipv4Addr::UNSPECIFIED, 0),
            "host" => (GATEWAY, 32),
            _ if is_name => return Ok(Self::Name(text.trim_end_matches('.').to_ascii_lowercase())),
            _ => {
                let (address, prefix) = text.split_once('/').unwrap_or((text, "32"));
                (
                    address
                        .parse()
                        .map_err(|_| "give an IPv4 address, a host's name, `host` or `any`")?,
                    prefix
                        .parse()
                        .ok()
                        .filter(|&bits| bits <= 32)
                        .ok_or("a prefix is from 0 to 32")?,
                )
            }
        };
        if address.is_loopback() {
            return Err(
                "that is the guest's own loopback; use `host` for the host's, which is at 10.0.2.2",
            );
        } else if address.is_unspecified() && prefix == 32 {
            return Err("use `any` to allow every address");
        }
        Ok(Self::Block(Ipv4Cidr::new(address, prefix)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("", "IPv4 address"),
            ("192.0.2", "IPv4 address"),
            ("192.0.2.0/33", "prefix"),
            ("192.0.2.1:0", "port"),
            ("127.0.0.1:80", "`host`"),
            ("0.0.0.0", "`any`"),
            ("[2001:db8::1]:80", "only IPv4"),
            ("https://example.org", "URL"),
        ] {
            assert!(text.parse::<Allow>().unwrap_err().contains(cause), "{text}");
        }
    }
}

//! A port of the host that leads to a port of the guest.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use mio::net::{TcpListener, UdpSocket};

use crate::NetError;

/// How often to look for a port that is free for both protocols.
const ATTEMPTS: usize = 16;

/// Which of TCP and UDP a port is published for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocols {
    Tcp,
    Udp,
    Both,
}

/// Written `[ADDR:]HOST_PORT:GUEST_PORT[/tcp|/udp]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    /// Port 0 asks for any free one.
    pub host: SocketAddr,
    pub guest_port: u16,
    pub protocols: Protocols,
}

pub(crate) type Sockets = (Option<TcpListener>, Option<UdpSocket>);

impl Publish {
    /// Binds the host's sockets, and fills in the port if it was 0.
    pub(crate) fn bind(&mut self) -> Result<Sockets, NetError> {
        let wanted = self.host;
        for _ in 1..ATTEMPTS {
            match self.bind_once() {
                Err(_) if wanted.port() == 0 => self.host = wanted,
                result => return result,
            }
        }
        self.bind_once()
    }

    fn bind_once(&mut self) -> Result<Sockets, NetError> {
        let failed = |protocol, address| {
            move |error| NetError::Bind {
                protocol,
                address,
                error,
            }
        };
        let protocols = self.protocols;
        let address = self.host;
        let tcp = (protocols != Protocols::Udp)
            .then(|| self.bind_tcp())
            .transpose();
        let tcp = tcp.map_err(failed("TCP", address))?;
        let udp = (protocols != Protocols::Tcp)
            .then(|| self.bind_udp())
            .transpose();
        Ok((tcp, udp.map_err(failed("UDP", address))?))
    }

    /// The kernel's queues hold what a slow guest is not ready for, so both are made as long as it
    /// permits.
    fn bind_tcp(&mut self) -> io::Result<TcpListener> {
        let listener = TcpListener::bind(self.host)?;
        // A client may send urgent bytes while it waits to be accepted, and each displaces the last.
        rustix::net::sockopt::set_socket_oobinline(&listener, true)?;
        rustix::net::listen(&listener, i32::MAX)?;
        self.host = listener.local_addr()?;
        Ok(listener)
    }

    fn bind_udp(&mut self) -> io::Result<UdpSocket> {
        let socket = UdpSocket::bind(self.host)?;
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 16 << 20)?;
        self.host = socket.local_addr()?;
        Ok(socket)
    }
}

impl FromStr for Publish {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (ports, protocols) = match text.to_ascii_lowercase().split_once('/') {
            None => (text, Protocols::Both),
            Some((ports, "tcp")) => (&text[..ports.len()], Protocols::Tcp),
            Some((ports, "udp")) => (&text[..ports.len()], Protocols::Udp),
            Some(_) => return Err("the protocol is /tcp or /udp; give neither for both"),
        };
        let (host, guest) = ports
            .rsplit_once(':')
            .ok_or("give HOST_PORT:GUEST_PORT, such as 8080:80")?;
        let guest_port = port(guest).ok_or("the guest's port is a number from 1 to 65535")?;
        let (address, host_port) = host.rsplit_once(':').unzip();
        let host_port = host_port.unwrap_or(host).parse();
        let host_port =
            host_port.map_err(|_| "the host's port is a number up to 65535, or 0 for any")?;
        let host = match address {
            None | Some("localhost") => (Ipv4Addr::LOCALHOST, host_port).into(),
            Some(_) => host
                .parse()
                .map_err(|_| "give the host's address in a form such as 0.0.0.0 or [::1]")?,
        };
        Ok(Self {
            host,
            guest_port,
            protocols,
        })
    }
}

pub(crate) fn port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port != 0)
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let protocols = match self.protocols {
            Protocols::Tcp => "TCP",
            Protocols::Udp => "UDP",
            Protocols::Both => "TCP and UDP",
        };
        write!(
            f,
            "{} leads to the guest's port {} ({protocols})",
            self.host, self.guest_port
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_read_as_people_type_them() {
        for (text, host, protocols) in [
            ("8080:80", "127.0.0.1:8080", Protocols::Both),
            ("0:80/TCP", "127.0.0.1:0", Protocols::Tcp),
            ("localhost:1:80/udp", "127.0.0.1:1", Protocols::Udp),
            ("0.0.0.0:8080:80", "0.0.0.0:8080", Protocols::Both),
            ("[::1]:8080:80/tcp", "[::1]:8080", Protocols::Tcp),
        ] {
            assert_eq!(
                text.parse(),
                Ok(Publish {
                    host: host.parse().unwrap(),
                    guest_port: 80,
                    protocols
                })
            );
        }
        for (text, cause) in [
            ("80", "HOST_PORT:GUEST_PORT"),
            ("80:0", "guest's port"),
            ("65536:80", "host's port"),
            ("127.0.0.1:80", "host's port"),
            ("::1:80:80", "address"),
            ("80:80/sctp", "protocol"),
        ] {
            assert!(
                text.parse::<Publish>().unwrap_err().contains(cause),
                "{text}"
            );
        }
    }
}

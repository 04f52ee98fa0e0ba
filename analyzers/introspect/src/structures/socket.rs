//! `struct sock`: a socket's protocol and addresses.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::{Inode, Place, Structure, container};
use crate::Result;
use crate::memory::text;

const UNIX: u16 = 1;
const INET: u16 = 2;
const INET6: u16 = 10;
const TCP: u16 = 6;
const UDP: u16 = 17;
const UNIX_PATH_MAX: usize = 108;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    Internet {
        protocol: u16,
        local: SocketAddr,
        peer: Option<SocketAddr>,
    },
    /// What it is bound to. An abstract name begins with `@`.
    Unix(Option<String>),
    Other {
        family: u16,
    },
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Internet {
                protocol,
                local,
                peer,
            } => {
                match *protocol {
                    TCP => write!(f, "TCP {local}"),
                    UDP => write!(f, "UDP {local}"),
                    _ => write!(f, "protocol {protocol} {}", local.ip()),
                }?;
                peer.map_or(Ok(()), |peer| write!(f, " to {peer}"))
            }
            Self::Unix(None) => f.write_str("UNIX"),
            Self::Unix(Some(name)) => write!(f, "UNIX {name}"),
            Self::Other { family } => write!(f, "family {family}"),
        }
    }
}

structure! {
    struct SocketInode = "socket_alloc" {
        inode: Place = "vfs_inode",
        sock: Sock<'a> = "socket.sk",
    }
}

structure! {
    pub struct Sock = "sock" {
        family: u16 = "__sk_common.skc_family",
        protocol: u16 = "sk_protocol",
        port: u16 = "__sk_common.skc_num",
        peer_port: [u8; 2] = "__sk_common.skc_dport",
        ip4: [u8; 4] = "__sk_common.skc_rcv_saddr",
        peer_ip4: [u8; 4] = "__sk_common.skc_daddr",
        ip6: [u8; 16] = "__sk_common.skc_v6_rcv_saddr",
        peer_ip6: [u8; 16] = "__sk_common.skc_v6_daddr",
    }
}

structure! {
    /// It begins with its `sock`.
    struct UnixSock = "unix_sock" {
        name: Option<UnixName<'a>> = "addr",
    }
}

structure! {
    struct UnixName = "unix_address" {
        length: u32 = "len",
        /// A `sockaddr_un`.
        start: Place = "name",
    }
}

impl<'a> Sock<'a> {
    pub fn of(inode: Inode<'a>) -> Result<Self> {
        container(inode.memory, inode.address, SocketInode::inode)?.sock()
    }

    pub fn describe(self) -> Result<Socket> {
        let (local, peer): (IpAddr, IpAddr) = match self.family()? {
            INET => (self.ip4()?.into(), self.peer_ip4()?.into()),
            INET6 => (self.ip6()?.into(), self.peer_ip6()?.into()),
            UNIX => {
                let name = UnixSock::at(self.memory, self.address).name()?;
                return name.map(UnixName::text).transpose().map(Socket::Unix);
            }
            family => return Ok(Socket::Other { family }),
        };
        let peer = Some(SocketAddr::new(peer, u16::from_be_bytes(self.peer_port()?)));
        Ok(Socket::Internet {
            protocol: self.protocol()?,
            local: SocketAddr::new(local, self.port()?),
            peer: peer.filter(|peer| peer.port() != 0),
        })
    }
}

impl UnixName<'_> {
    fn text(self) -> Result<String> {
        let family = size_of::<u16>();
        let mut path = vec![
            0;
            (self.length()? as usize)
                .saturating_sub(family)
                .min(UNIX_PATH_MAX)
        ];
        self.memory
            .read(self.start()?.0 + family as u64, &mut path)?;
        Ok(match &path[..] {
            [0, name @ ..] => format!("@{}", String::from_utf8_lossy(name)),
            path => text(path),
        })
    }
}

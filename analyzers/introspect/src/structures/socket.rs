//! `struct sock`: a socket's protocol and addresses.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use reprise_pc::VirtAddr;

use super::{FieldAddress, Inode, Structure, container, list};
use crate::memory::text;
use crate::{Memory, Result};

pub(super) const UNIX: u16 = 1;
pub(super) const INET: u16 = 2;
pub(super) const INET6: u16 = 10;
const PACKET: u16 = 17;
const SOCK_STREAM: u16 = 1;
const IFF_UP: u32 = 1;
const IFF_LOOPBACK: u32 = 8;
const UNIX_PATH_MAX: usize = 108;

/// A socket's family and addresses.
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

impl Socket {
    /// Values of `protocol`.
    pub const TCP: u16 = 6;
    pub const UDP: u16 = 17;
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
                    Self::TCP => write!(f, "TCP {local}"),
                    Self::UDP => write!(f, "UDP {local}"),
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
        inode: FieldAddress = "vfs_inode",
        socket: FieldAddress = "socket",
        sock: Sock<'a> = "socket.sk",
    }
}

structure! {
    pub struct Sock = "sock" {
        pub(super) family: u16 = "__sk_common.skc_family",
        protocol: u16 = "sk_protocol",
        pub port: u16 = "__sk_common.skc_num",
        peer_port: [u8; 2] = "__sk_common.skc_dport",
        ip4: [u8; 4] = "__sk_common.skc_rcv_saddr",
        peer_ip4: [u8; 4] = "__sk_common.skc_daddr",
        ip6: [u8; 16] = "__sk_common.skc_v6_rcv_saddr",
        peer_ip6: [u8; 16] = "__sk_common.skc_v6_daddr",
        kind: u16 = "sk_type",
        backlog: u32 = "sk_max_ack_backlog",
        route: Option<Route<'a>> = "sk_dst_cache",
        namespace: Namespace<'a> = "__sk_common.skc_net.net",
    }
}

structure! {
    /// What is being sent, as the kernel has copied it.
    pub struct Message = "msghdr" {
        /// A `sockaddr`, or null if it goes to the socket's peer.
        pub destination: VirtAddr = "msg_name",
        pub destination_length: u32 = "msg_namelen",
    }
}

structure! {
    struct Namespace = "net" {
        devices: FieldAddress = "dev_base_head",
    }
}

structure! {
    /// It begins with its `sock`.
    struct TcpSock = "tcp_sock" {
        next_sequence: u32 = "write_seq",
        next_unread: u32 = "copied_seq",
    }
}

structure! {
    struct Route = "dst_entry" {
        device: Device<'a> = "dev",
    }
}

structure! {
    struct Device = "net_device" {
        name: [u8; 16] = "name",
        flags: u32 = "flags",
        hardware: VirtAddr = "dev.parent",
        link: FieldAddress = "dev_list",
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
        start: FieldAddress = "name",
    }
}

impl<'a> Inode<'a> {
    /// The inode of a `struct socket`, which is what the kernel's socket layer passes around.
    pub fn of_socket(memory: &'a Memory<'a>, socket: VirtAddr) -> Result<Self> {
        let both = container(memory, socket, SocketInode::socket)?;
        Ok(Self::at(memory, both.inode()?.0))
    }
}

impl<'a> Sock<'a> {
    pub fn of(inode: Inode<'a>) -> Result<Self> {
        container(inode.memory, inode.address, SocketInode::inode)?.sock()
    }

    /// Whether it sends a stream of bytes, and not messages.
    pub fn is_stream(self) -> Result<bool> {
        Ok(self.kind()? == SOCK_STREAM)
    }

    /// For a TCP socket, the sequence number that the next byte written to it will have.
    pub fn next_sequence(self) -> Result<u32> {
        TcpSock::at(self.memory, self.address).next_sequence()
    }

    /// Whether a connected socket came from a listening one, whose backlog it then has a copy of.
    pub fn is_accepted(self) -> Result<bool> {
        Ok(self.backlog()? != 0)
    }

    /// For a TCP socket, the sequence number of the next byte that a read will get.
    pub fn next_unread(self) -> Result<u32> {
        TcpSock::at(self.memory, self.address).next_unread()
    }

    /// The name of an interface that it may send through, and that is neither the card nor a
    /// loopback. A tunnel and a container's `veth` are such.
    pub fn virtual_interface(self) -> Result<Option<String>> {
        for device in self.possible_devices()? {
            let is_up = device.flags()? & (IFF_UP | IFF_LOOPBACK) == IFF_UP;
            if is_up && device.hardware()?.0 == 0 {
                return Ok(Some(text(&device.name()?)));
            }
        }
        Ok(None)
    }

    /// A connected socket has a route. Any other chooses a device for each datagram.
    fn possible_devices(self) -> Result<Vec<Device<'a>>> {
        if let Some(route) = self.route()? {
            return Ok(vec![route.device()?]);
        }
        if self.is_stream()? || ![INET, INET6, PACKET].contains(&self.family()?) {
            return Ok(Vec::new());
        }
        list::elements(self.memory, self.namespace()?.devices()?.0, Device::link)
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

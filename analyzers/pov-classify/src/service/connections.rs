//! The guest's Internet and packet sockets, and what has passed through each.

use std::net::IpAddr;
use std::rc::Rc;

use reprise_pass::structures::Socket;
use reprise_pass::{VirtAddr, limit};
use rustc_hash::FxHashMap;

use super::send::Sending;
use super::stream::Stream;

limit!(
    static OPEN = "open-connections", 1 << 18,
    "Internet sockets in use at once", "a flag that another sends in several calls is missed",
);

const TCP: u16 = 6;
/// A socket that sends whole frames to the card.
const AF_PACKET: u16 = 17;
/// How much of a request is compared with others, to choose the leaks that are explained.
pub const REQUEST_SAMPLE: usize = 256;

pub struct Connection {
    pub name: Rc<str>,
    pub port: u16,
    pub peer: Option<IpAddr>,
    /// Whether each call sends a message of its own.
    pub has_datagrams: bool,
    pub received: u64,
    /// The start of what was last received, and whether anything has been sent since.
    pub request: Vec<u8>,
    pub is_answered: bool,
    pub stream: Stream,
    /// The last call, if the next byte decides whether that sent a flag.
    pub undecided: Option<Box<Sending>>,
    /// Whether a part of the flag's file has been reported since the last request.
    pub has_relayed: bool,
    inode: u64,
}

/// By the address of the socket's inode.
#[derive(Default)]
pub struct Connections(FxHashMap<VirtAddr, Box<Connection>>);

impl Connections {
    /// Takes a socket's connection out, to be [put back](Self::put). `inode` is its number.
    pub fn take(
        &mut self,
        address: VirtAddr,
        inode: u64,
        socket: &Socket,
    ) -> Option<Box<Connection>> {
        let (port, peer, has_datagrams) = match *socket {
            Socket::Internet {
                protocol,
                local,
                peer,
            } => (local.port(), peer, protocol != TCP),
            Socket::Other { family: AF_PACKET } => (0, None, true),
            _ => return None,
        };
        let new = || Connection {
            name: socket.to_string().into(),
            port,
            peer: peer.map(|peer| peer.ip()),
            has_datagrams,
            received: 0,
            request: Vec::new(),
            is_answered: false,
            stream: Stream::default(),
            undecided: None,
            has_relayed: false,
            inode,
        };
        Some(
            self.remove(address)
                .filter(|known| known.inode == inode)
                .unwrap_or_else(|| new().into()),
        )
    }

    pub fn put(&mut self, address: VirtAddr, connection: Box<Connection>) {
        if OPEN.allows(self.0.len() + 1) {
            self.0.insert(address, connection);
        }
    }

    pub fn remove(&mut self, address: VirtAddr) -> Option<Box<Connection>> {
        self.0.remove(&address)
    }

    /// Removes all, oldest first.
    pub fn drain(&mut self) -> Vec<Connection> {
        let mut all = Vec::from_iter(self.0.drain().map(|(_, connection)| *connection));
        all.sort_by_key(|connection| connection.inode);
        all
    }
}

//! The guest's Internet and packet sockets, and what programs have read from each.

use std::net::IpAddr;
use std::rc::Rc;

use reprise_pass::structures::{Inode, Sock, Socket};
use reprise_pass::{Fault, VirtAddr, limit};
use rustc_hash::FxHashMap;

limit!(
    static OPEN = "open-connections",
    1 << 18,
    "Internet sockets in use at once",
    "an explanation may misplace the input that another received",
);

/// A socket that sends whole frames to the card.
const AF_PACKET: u16 = 17;
/// How much of a request is compared with others, to choose the leaks that are explained.
pub const REQUEST_SAMPLE: usize = 256;

/// What a socket is asked to send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Stream,
    /// UDP's.
    Datagrams,
    /// Packets, with some or all of their headers.
    Raw,
}

/// What identifies a socket.
pub struct Identity {
    /// The address of its inode, and that one's number.
    pub inode: VirtAddr,
    number: u64,
    pub name: Rc<str>,
    pub kind: Kind,
    /// Its own port, or 0 if it had none when it was first used.
    pub port: u16,
    pub peer: Option<IpAddr>,
}

pub struct OpenSocket {
    pub identity: Rc<Identity>,
    /// How many bytes have been read from it.
    pub received: u64,
    /// The start of what was last read, and whether anything has been sent since.
    pub request: Vec<u8>,
    pub is_answered: bool,
    /// Whether a part of the flag's file has been sent since the last request.
    pub has_relayed: bool,
}

/// By the address of each one's inode.
#[derive(Default)]
pub struct Sockets {
    open: FxHashMap<VirtAddr, OpenSocket>,
    /// The latest of those that the limit leaves no room for.
    excess: Option<OpenSocket>,
}

impl Sockets {
    /// The state of the socket that has this inode, if it is an Internet or packet socket.
    pub fn get(&mut self, inode: Inode, socket: &Socket) -> Result<Option<&mut OpenSocket>, Fault> {
        let (kind, port, peer) = match *socket {
            Socket::Internet {
                protocol,
                local,
                peer,
            } => match Sock::of(inode)?.is_stream()? {
                true => (Kind::Stream, local.port(), peer),
                false if protocol == Socket::UDP => (Kind::Datagrams, local.port(), peer),
                false => (Kind::Raw, local.port(), peer),
            },
            Socket::Other { family: AF_PACKET } => (Kind::Raw, 0, None),
            _ => return Ok(None),
        };
        let number = inode.number()?;
        let known = self.open.get(&inode.address);
        if known.is_none_or(|known| known.identity.number != number) {
            let new = OpenSocket {
                identity: Rc::new(Identity {
                    inode: inode.address,
                    number,
                    name: socket.to_string().into(),
                    kind,
                    port,
                    peer: peer.map(|peer| peer.ip()),
                }),
                received: 0,
                request: Vec::new(),
                is_answered: false,
                has_relayed: false,
            };
            if !OPEN.allows(self.open.len() + 1) {
                return Ok(Some(self.excess.insert(new)));
            }
            self.open.insert(inode.address, new);
        }
        Ok(self.open.get_mut(&inode.address))
    }

    /// Notes that a socket has sent a part of the flag's file. Says whether that is the first since
    /// the last request.
    pub fn begin_relay(&mut self, inode: VirtAddr) -> bool {
        self.open
            .get_mut(&inode)
            .is_none_or(|socket| !std::mem::replace(&mut socket.has_relayed, true))
    }

    pub fn close(&mut self, inode: VirtAddr) {
        self.open.remove(&inode);
    }
}

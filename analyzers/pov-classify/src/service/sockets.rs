//! The guest's Internet and packet sockets, and what programs have read from each.

use std::cell::RefCell;
use std::rc::Rc;

use reprise_pass::network::Request;
use reprise_pass::structures::{Inode, Sock, Socket};
use reprise_pass::{Fault, VirtAddr, limit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::flags::FlagId;

limit!(
    static OPEN = "open-connections",
    1 << 18,
    "Internet sockets in use at once",
    "an explanation may give wrong offsets for input on further sockets",
);

/// A socket that sends whole frames to the card.
const AF_PACKET: u16 = 17;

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
    /// That of its inode.
    number: u64,
    pub name: Rc<str>,
    pub kind: Kind,
    /// Its own port, or 0 if it had none when it was first used.
    pub port: u16,
    /// The flags that its client has sent on it.
    pub brought: RefCell<FxHashSet<FlagId>>,
}

pub struct OpenSocket {
    pub identity: Rc<Identity>,
    /// How many bytes have been read from it.
    pub received: u64,
    /// The last request that was searched for the flags that it brings, and its length then.
    pub searched: Option<(Rc<Request>, usize)>,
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
        let (kind, port) = match *socket {
            Socket::Internet {
                protocol, local, ..
            } => match Sock::of(inode)?.is_stream()? {
                true => (Kind::Stream, local.port()),
                false if protocol == Socket::UDP => (Kind::Datagrams, local.port()),
                false => (Kind::Raw, local.port()),
            },
            Socket::Other { family: AF_PACKET } => (Kind::Raw, 0),
            _ => return Ok(None),
        };
        let number = inode.number()?;
        let known = self.open.get(&inode.address);
        if known.is_none_or(|known| known.identity.number != number) {
            let new = OpenSocket {
                identity: Rc::new(Identity {
                    number,
                    name: socket.to_string().into(),
                    kind,
                    port,
                    brought: RefCell::default(),
                }),
                received: 0,
                searched: None,
            };
            if !OPEN.allows(self.open.len() + 1) {
                return Ok(Some(self.excess.insert(new)));
            }
            self.open.insert(inode.address, new);
        }
        Ok(self.open.get_mut(&inode.address))
    }

    pub fn close(&mut self, inode: VirtAddr) {
        self.open.remove(&inode);
    }
}

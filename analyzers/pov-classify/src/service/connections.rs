//! The guest's Internet sockets, and how much has passed through each.

use std::collections::BTreeMap;
use std::rc::Rc;

use reprise_pass::structures::{Opened, Socket};

use super::Secret;
use super::secret::LENGTHS;

/// Beyond this many, the oldest is forgotten.
const MAX_CONNECTIONS: usize = 1 << 16;

pub struct Connection {
    pub name: Rc<str>,
    pub received: u64,
    /// The last bytes sent, since a flag may leave in pieces.
    tail: Vec<u8>,
}

/// By the socket's inode.
#[derive(Default)]
pub struct Connections(BTreeMap<u64, Connection>);

impl Connections {
    pub fn of(&mut self, opened: &Opened) -> Option<&mut Connection> {
        let Opened::Socket(inode, socket @ Socket::Internet { .. }) = opened else { return None };
        if self.0.len() > MAX_CONNECTIONS {
            self.0.pop_first();
        }
        let new = || Connection { name: socket.to_string().into(), received: 0, tail: Vec::new() };
        Some(self.0.entry(*inode).or_insert_with(new))
    }
}

impl Connection {
    /// If this data completes a flag, returns that, and where in the data its part begins.
    pub fn send(&mut self, data: &[u8], secret: &Secret) -> Option<(String, usize)> {
        let before = self.tail.len();
        self.tail.extend(data);
        let found = secret.find(&self.tail).map(|flag| {
            let start = flag.start.saturating_sub(before);
            (
                String::from_utf8_lossy(&self.tail[flag.start..flag.end.min(flag.start + LENGTHS.end)])
                    .into(),
                start,
            )
        });
        let kept = if found.is_some() { 0 } else { self.tail.len().min(LENGTHS.end) };
        self.tail = self.tail[self.tail.len() - kept..].into();
        found
    }
}

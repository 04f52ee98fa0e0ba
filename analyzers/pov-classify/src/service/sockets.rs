//! The kernel's socket layer, which shows when a socket is gone, and whether every send has been
//! read.

use reprise_pass::{Finding, Guest, Linux, SystemCall, Task, VirtAddr};
use rustc_hash::FxHashMap;

/// It is given the inode of a socket whose last descriptor has been closed.
const CLOSE: &str = "sock_close";
/// Every send over IPv4 passes here, whichever call or ring asked for it.
const SEND: &str = "inet_sendmsg";
/// A kernel may have no IPv6, and since 6.5 it sends pages as it does all else.
const OTHER_SENDS: [&str; 2] = ["inet6_sendmsg", "inet_sendpage"];

#[derive(Default)]
pub struct SocketLayer {
    pub close: Option<VirtAddr>,
    pub sends: Vec<VirtAddr>,
    lacks_send: bool,
    /// For each thread, its first send that no call has accounted for yet.
    unread: FxHashMap<VirtAddr, (u64, Task)>,
}

impl SocketLayer {
    pub fn new(linux: &Linux) -> Self {
        Self {
            close: linux.symbol(CLOSE),
            sends: [SEND]
                .iter()
                .chain(&OTHER_SENDS)
                .filter_map(|name| linux.symbol(name))
                .collect(),
            lacks_send: linux.symbol(SEND).is_none(),
            unread: FxHashMap::default(),
        }
    }

    /// Says so, if sends that are not read would pass unnoticed.
    pub fn blindness(&self, at: u64) -> Option<Finding> {
        let message =
            format!("a flag that is sent through io_uring is missed: the kernel has no `{SEND}`");
        self.lacks_send
            .then(|| Finding::unchecked("unknown-kernel", at, message))
    }

    pub fn note_send(&mut self, guest: &Guest) {
        if let Some(task) = guest.task() {
            self.unread.entry(task.address).or_insert((guest.at, task));
        }
    }

    /// A call is over. Returns a send of its thread's that it does not account for.
    pub fn leave(&mut self, call: &SystemCall, is_read: bool) -> Option<(u64, Task)> {
        self.unread
            .remove(&call.task.as_ref()?.address)
            .filter(|&(at, _)| !is_read || at < call.at)
    }

    /// Whether a call has come as far as to send.
    pub fn is_sending(&self, task: &Task) -> bool {
        self.unread.contains_key(&task.address)
    }

    pub fn exit(&mut self, task: &Task) -> Option<(u64, Task)> {
        self.unread.remove(&task.address)
    }

    /// The first that is left, such as one by a thread of the kernel's.
    pub fn finish(&mut self) -> Option<(u64, Task)> {
        self.unread
            .drain()
            .map(|(_, send)| send)
            .min_by_key(|&(at, _)| at)
    }
}

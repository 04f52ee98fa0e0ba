//! The processes that labelled bytes have passed through, by way of pipes, sockets, files and
//! forks.

use std::ops::Range;

use reprise_pass::structures::{Opened, Socket};
use reprise_pass::{Task, limit};
use rustc_hash::FxHashMap;

limit!(
    static NODES = "taint-routes",
    1 << 18,
    "processes, pipes, sockets and files that labels have passed through",
    "`taint` forgets which of them the data passed through",
);
/// Of each process and channel, the newest are kept.
const HOPS_SHOWN: usize = 32;

/// A process that labelled bytes have passed through.
#[derive(Clone)]
pub struct Hop {
    pub pid: u32,
    pub comm: String,
    /// From the first to the last of the numbers that it has passed on.
    numbers: Range<u32>,
}

#[derive(Clone, Default)]
pub struct Route {
    pub hops: Vec<Hop>,
    /// Earlier hops may be left out.
    pub is_cut: bool,
}

/// A process, or a channel between processes by what both its ends have in common.
#[derive(PartialEq, Eq, Hash)]
enum Node {
    Process(u32),
    File(String),
    Pipe(u64),
    Ports([u16; 2]),
    Other,
}

impl From<&Opened> for Node {
    fn from(opened: &Opened) -> Self {
        match opened {
            Opened::Path(path) => Self::File(path.clone()),
            Opened::Pipe(inode) => Self::Pipe(*inode),
            Opened::Socket(
                _,
                Socket::Internet {
                    local,
                    peer: Some(peer),
                    ..
                },
            ) => Self::Ports([local.port().min(peer.port()), local.port().max(peer.port())]),
            _ => Self::Other,
        }
    }
}

/// For each node, the processes that came before it.
#[derive(Default)]
pub struct Routes(FxHashMap<Node, Route>);

impl Routes {
    fn before(&self, node: &Node, numbers: &Range<u32>) -> Route {
        let mut route = self.0.get(node).cloned().unwrap_or_default();
        route
            .hops
            .retain(|hop| hop.numbers.start < numbers.end && numbers.start < hop.numbers.end);
        route
    }

    fn add(&mut self, node: Node, route: Route) {
        if !self.0.contains_key(&node) && !NODES.allows(self.0.len() + 1) {
            self.0.clear();
        }
        let Route {
            hops: known,
            is_cut,
        } = self.0.entry(node).or_default();
        for hop in route.hops {
            match known
                .iter_mut()
                .find(|old| (old.pid, &old.comm) == (hop.pid, &hop.comm))
            {
                Some(Hop { numbers, .. }) => {
                    *numbers =
                        numbers.start.min(hop.numbers.start)..numbers.end.max(hop.numbers.end)
                }
                None => known.push(hop),
            }
        }
        *is_cut |= route.is_cut || known.len() > HOPS_SHOWN;
        known.drain(..known.len().saturating_sub(HOPS_SHOWN));
    }

    /// The way by which these numbers came to a task, and last the task.
    pub fn to(&self, task: &Task, numbers: Range<u32>) -> Route {
        let mut route = self.before(&Node::Process(task.pid), &numbers);
        route
            .hops
            .retain(|hop| (hop.pid, &hop.comm) != (task.pid, &task.comm));
        route.hops.push(Hop {
            pid: task.pid,
            comm: task.comm.clone(),
            numbers,
        });
        route
    }

    pub fn send(&mut self, task: &Task, channel: &Opened, numbers: Range<u32>) {
        self.add(channel.into(), self.to(task, numbers));
    }

    /// The task is then on the way itself, for its children and for the programs that it runs.
    pub fn receive(&mut self, task: &Task, channel: &Opened, numbers: Range<u32>) {
        let mut route = self.before(&channel.into(), &numbers);
        route.hops.push(Hop {
            pid: task.pid,
            comm: task.comm.clone(),
            numbers,
        });
        self.add(Node::Process(task.pid), route);
    }

    pub fn has_carried(&self, channel: &Opened) -> bool {
        self.0.contains_key(&channel.into())
    }

    pub fn fork(&mut self, parent: u32, child: u32) {
        if let Some(route) = self
            .0
            .get(&Node::Process(parent))
            .filter(|_| parent != child)
            .cloned()
        {
            self.add(Node::Process(child), route);
        }
    }

    pub fn exit(&mut self, pid: u32) {
        self.0.remove(&Node::Process(pid));
    }
}

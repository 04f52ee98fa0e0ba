//! The tree of a run's threads. A thread's place in it depends on who created it, and not on its ID
//! or on scheduling, so it is the same in two runs that behave alike.

use reprise_pass::{Exceeded, Task, limit};
use rustc_hash::FxHashMap;

use super::history::History;

limit!(
    static THREADS = "diff-threads",
    1 << 18,
    "threads and executions in a trace that `diff` reads",
    "the traces are not compared",
);

/// One thread, for as long as it runs one program.
#[derive(Default)]
pub struct ThreadNode {
    /// The task as it was when it was chosen for comparison. `None` if it has not been.
    pub task: Option<Task>,
    /// The first of the program's own files that it ran, as an index into `Code::files`.
    pub program: Option<usize>,
    /// Its system calls, and its branches.
    pub histories: [History; 2],
    /// The threads that it created and the program that it executed, in order.
    children: Vec<usize>,
    /// Whether it is the guest's agent, or a child of that which has not yet loaded a program.
    pub is_agent: bool,
}

/// All the threads of one run.
#[derive(Default)]
pub struct ThreadTree {
    pub nodes: Vec<ThreadNode>,
    /// The threads that existed before the trace began: their IDs, and their indices in `nodes`.
    roots: Vec<(u32, usize)>,
    /// The index in `nodes` for the ID of each thread that has not exited.
    living: FxHashMap<u32, usize>,
    /// Set once a thread has been left out, after which none can be paired soundly.
    pub exceeded: Option<Exceeded>,
}

impl ThreadTree {
    fn add(&mut self, tid: u32, is_agent: bool) -> Option<usize> {
        self.living.remove(&tid);
        self.exceeded = THREADS.check(self.nodes.len() + 1).err();
        self.exceeded.is_none().then(|| {
            self.living.insert(tid, self.nodes.len());
            self.nodes.push(ThreadNode {
                is_agent,
                ..ThreadNode::default()
            });
            self.nodes.len() - 1
        })
    }

    /// The index of a task's node. A task that is not known yet becomes a root.
    pub fn index_of(&mut self, task: &Task) -> Option<usize> {
        self.living.get(&task.tid).copied().or_else(|| {
            let root = self.add(task.tid, task.pid == 1)?;
            self.roots.push((task.tid, root));
            Some(root)
        })
    }

    /// `parent` has created the thread or process `child`.
    pub fn fork(&mut self, parent: &Task, child: u32) {
        if let Some(parent) = self.index_of(parent)
            && let Some(child) = self.add(child, self.nodes[parent].is_agent)
        {
            self.nodes[parent].children.push(child);
        }
    }

    /// `task` has loaded a new program, and counts from now on as a child of what it was.
    pub fn exec(&mut self, task: &Task) {
        if let Some(old) = self.index_of(task)
            && let Some(new) = self.add(task.tid, false)
        {
            self.nodes[old].children.push(new);
        }
    }

    /// The thread has exited, so its ID may be used again.
    pub fn end(&mut self, tid: u32) {
        self.living.remove(&tid);
    }

    /// The indices of the chosen threads, depth first: each comes after its parent, and after all
    /// the descendants of its older siblings.
    pub fn in_order(&self) -> Vec<usize> {
        let mut roots = self.roots.clone();
        roots.sort_unstable();
        let mut pending = Vec::from_iter(roots.iter().rev().map(|&(_, node)| node));
        let mut order = Vec::new();
        while let Some(next) = pending.pop() {
            order.extend(self.nodes[next].task.as_ref().map(|_| next));
            pending.extend(self.nodes[next].children.iter().rev());
        }
        order
    }
}

//! Telling which thread of one run stands for which of another, whatever their IDs and their order
//! in time.

use reprise_pass::{Exceeded, Task, limit};
use rustc_hash::FxHashMap;

use super::history::History;

limit!(
    static STRANDS = "diff-threads",
    1 << 18,
    "threads and executions in a trace that `diff` reads",
    "the traces are not compared",
);

/// One thread, for as long as it runs one program.
#[derive(Default)]
pub struct Strand {
    /// There is none until it has been chosen. It is as it was then.
    pub task: Option<Task>,
    /// The first of its own files that it ran.
    pub program: Option<usize>,
    /// Its system calls, and its branches.
    pub histories: [History; 2],
    /// The threads and programs that it began, in order.
    offspring: Vec<usize>,
    /// It is the agent, or has yet to run anything else.
    pub is_agent: bool,
}

#[derive(Default)]
pub struct Family {
    pub strands: Vec<Strand>,
    /// Those that were there before the trace, by their threads.
    elders: Vec<(u32, usize)>,
    living: FxHashMap<u32, usize>,
    /// Set once a thread has been left out, after which none can be paired soundly.
    pub exceeded: Option<Exceeded>,
}

impl Family {
    fn add(&mut self, tid: u32, is_agent: bool) -> Option<usize> {
        self.living.remove(&tid);
        self.exceeded = STRANDS.check(self.strands.len() + 1).err();
        self.exceeded.is_none().then(|| {
            self.living.insert(tid, self.strands.len());
            self.strands.push(Strand {
                is_agent,
                ..Strand::default()
            });
            self.strands.len() - 1
        })
    }

    pub fn of(&mut self, task: &Task) -> Option<usize> {
        self.living.get(&task.tid).copied().or_else(|| {
            let elder = self.add(task.tid, task.pid == 1)?;
            self.elders.push((task.tid, elder));
            Some(elder)
        })
    }

    /// A thread has made another, or with no `child` has begun a new program.
    pub fn beget(&mut self, parent: &Task, child: Option<u32>) {
        if let Some(elder) = self.of(parent)
            && let Some(young) = self.add(
                child.unwrap_or(parent.tid),
                child.is_some() && self.strands[elder].is_agent,
            )
        {
            self.strands[elder].offspring.push(young);
        }
    }

    pub fn end(&mut self, tid: u32) {
        self.living.remove(&tid);
    }

    /// Those that were chosen, each after the one that began it and after all that its elder
    /// siblings did.
    pub fn in_order(&self) -> Vec<usize> {
        let mut elders = self.elders.clone();
        elders.sort_unstable();
        let mut pending = Vec::from_iter(elders.iter().rev().map(|&(_, strand)| strand));
        let mut order = Vec::new();
        while let Some(next) = pending.pop() {
            order.extend(self.strands[next].task.as_ref().map(|_| next));
            pending.extend(self.strands[next].offspring.iter().rev());
        }
        order
    }
}

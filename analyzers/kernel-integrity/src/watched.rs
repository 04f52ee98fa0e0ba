//! Which processes the policy watches.
//!
//! A process is watched from when one of its threads first fits an entry, whatever it then calls
//! itself. So are the children that it makes from then on.

use reprise_pass::structures::TaskStruct;
use reprise_pass::{Fault, Finding, Task, VirtAddr};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::policy::Policy;

#[derive(Default)]
pub struct Watched {
    /// By their `task_struct`, which a subverted kernel cannot change as it can an ID.
    threads: FxHashSet<VirtAddr>,
    /// The start time of each process, by its ID. That is how it is known again after a gap.
    processes: FxHashMap<u32, u64>,
    /// The indexes of the policy's entries that no process has fitted. `None` until tasks have
    /// been read.
    unmatched: Option<Vec<usize>>,
}

impl Watched {
    /// Takes all the threads that there are, as the replay begins or resumes.
    pub fn start(&mut self, threads: &[TaskStruct], policy: &Policy) -> Result<(), Fault> {
        self.threads.clear();
        self.unmatched
            .get_or_insert_with(|| (0..policy.watch.len()).collect());
        for &thread in threads {
            let task = thread.describe()?;
            if let Some(&start_time) = self.processes.get(&task.pid)
                && thread.leader()?.start_time()? == start_time
            {
                self.threads.insert(thread.address);
            }
            self.watch_if_listed(thread, &task, policy)?;
        }
        Ok(())
    }

    /// Watches a thread's process if `task`, which is what the thread is or is about to be, fits an
    /// entry.
    pub fn watch_if_listed(
        &mut self,
        thread: TaskStruct,
        task: &Task,
        policy: &Policy,
    ) -> Result<(), Fault> {
        if let Some(unmatched) = &mut self.unmatched {
            unmatched.retain(|&index| !policy.watch[index].is(task));
        }
        if policy.watch.iter().any(|process| process.is(task))
            && !self.threads.contains(&thread.address)
        {
            self.add(thread)?;
            self.threads
                .extend(thread.threads()?.iter().map(|thread| thread.address));
        }
        Ok(())
    }

    pub fn fork(
        &mut self,
        parent: TaskStruct,
        child: TaskStruct,
        policy: &Policy,
    ) -> Result<(), Fault> {
        // An earlier task may have been in the same place.
        self.threads.remove(&child.address);
        if self.contains(parent)? {
            self.add(child)?;
        }
        self.watch_if_listed(child, &child.describe()?, policy)
    }

    fn add(&mut self, thread: TaskStruct) -> Result<(), Fault> {
        self.threads.insert(thread.address);
        self.processes
            .insert(thread.describe()?.pid, thread.leader()?.start_time()?);
        Ok(())
    }

    /// A DECREE program needs no entry.
    pub fn contains(&self, thread: TaskStruct) -> Result<bool, Fault> {
        Ok(self.threads.contains(&thread.address) || thread.is_hosted()?)
    }

    /// A finding for each entry of `watch` that has matched no process.
    pub fn unmatched(&self, at: u64, policy: &Policy) -> impl Iterator<Item = Finding> {
        self.unmatched.iter().flatten().map(move |&index| {
            let entry = policy.watch[index].to_string();
            let message = format!(
                "the policy's `watch` lists {entry}, which matches no process in the trace, so \
                 the check for forbidden functions did not apply to it; `-a processes` lists the \
                 names and IDs of processes"
            );
            Finding::unchecked("unmatched-watch", at, message)
        })
    }
}

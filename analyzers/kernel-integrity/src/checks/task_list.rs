//! Tampering with the list of processes, and tasks that run while missing from it.

use std::sync::Arc;

use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    Access, Event, Life, PhysAddr, Subscriptions, Task, VirtAddr, Watchlist, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Check, CheckInfo, Result, all_tasks, changes, store};
use crate::backtrace::Backtrace;
use crate::context::Context;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the list of processes",
    new: TaskList::start,
};

/// The functions that may change the list: a process is born, is reaped, or has another of its
/// threads take the first one's place.
const LIST_WRITERS: &[&str] = &[
    "copy_process",
    "release_task",
    "__exit_signal",
    "__unhash_process",
    "begin_new_exec",
    "de_thread",
];

limit!(
    /// Each walks a list that may be very long.
    static SEARCHES = "hidden-task-searches",
    1000,
    "searches of a task list that was tampered with",
    "a task that is hidden later is not named",
);

struct TaskList {
    freeing: VirtAddr,
    /// The threads that the kernel made, and where the two words of each one's link are.
    known: FxHashMap<VirtAddr, [PhysAddr; 2]>,
    /// Processes that were cut out and have not run since, with the store that did it.
    missing: FxHashMap<VirtAddr, (Violation, Backtrace)>,
    watched: Arc<Watchlist>,
    searches: u64,
}

fn describe_hidden(task: TaskStruct, context: &Context) -> Result<String> {
    let Task { tid, comm, .. } = task.describe()?;
    let at = context.guest.at;
    Ok(format!(
        "task {tid} ({comm}), which runs at {at} while missing from the task list"
    ))
}

impl TaskList {
    fn start(context: &mut Context) -> Result<Box<dyn Check>> {
        let freeing = context.memory.linux().variable("exit_creds")?;
        let mut check = Self {
            freeing,
            known: FxHashMap::default(),
            missing: FxHashMap::default(),
            watched: Arc::default(),
            searches: 0,
        };
        all_tasks(context.memory)?
            .into_iter()
            .try_for_each(|task| check.follow(task, context))?;
        check.runs(context.memory.current()?, context)?;
        Ok(Box::new(check))
    }

    fn follow(&mut self, task: TaskStruct, context: &mut Context) -> Result {
        let link = [
            context.memory.physical(task.link()?)?,
            context.memory.physical(task.link()? + 8)?,
        ];
        Arc::make_mut(&mut self.watched).extend(link.map(|word| word..word + 8));
        self.known.insert(task.address, link);
        context.resubscribe = true;
        Ok(())
    }

    fn forget(&mut self, task: VirtAddr, context: &mut Context) {
        self.missing.remove(&task);
        for word in self.known.remove(&task).into_iter().flatten() {
            Arc::make_mut(&mut self.watched).remove(word..word + 8);
            context.resubscribe = true;
        }
    }

    /// A task is about to run. Reports it if it is missing from the list.
    fn runs(&mut self, task: TaskStruct, context: &mut Context) -> Result {
        if !self.known.contains_key(&task.address) {
            // One that has been reaped may have a last few steps to take.
            if !task.has_exited()? {
                let mut backtrace = context.backtrace();
                backtrace.task = Some(task.describe()?);
                let violation = Violation::new(
                    Kind::HiddenTask,
                    format!("switched to {}", describe_hidden(task, context)?),
                );
                context.violations.push((violation, backtrace));
                self.follow(task, context)?;
            }
        } else if !self.missing.is_empty()
            && let Some((violation, backtrace)) = self.missing.remove(&task.leader()?.address)
        {
            context.violations.push((
                Violation {
                    description: format!("hid {}", describe_hidden(task, context)?),
                    ..violation
                },
                backtrace,
            ));
        }
        Ok(())
    }

    fn inspect(&mut self, store: &Access, context: &mut Context) -> Result {
        if !self.watched.overlaps(&store.span())
            || !changes(store)
            || context.is_called_through(LIST_WRITERS)?
        {
            return Ok(());
        }
        let backtrace = context.backtrace();
        let violation =
            Violation::new(Kind::TaskList, "changed a link of the task list").storing(store);
        context
            .violations
            .push((violation.clone(), backtrace.clone()));

        self.searches += 1;
        if !SEARCHES.allows(self.searches) {
            return Ok(());
        }
        let listed: FxHashSet<_> = all_tasks(context.memory)?
            .iter()
            .map(|task| task.address)
            .collect();
        self.missing.retain(|task, _| !listed.contains(task));
        for &address in self.known.keys().filter(|task| !listed.contains(task)) {
            let task = TaskStruct::at(context.memory, address);
            if task.leader()?.address == address && !task.has_exited()? {
                let evidence = || {
                    (
                        Violation {
                            kind: Kind::HiddenTask,
                            ..violation.clone()
                        },
                        backtrace.clone(),
                    )
                };
                self.missing.entry(address).or_insert_with(evidence);
            }
        }
        self.runs(context.memory.current()?, context)
    }
}

impl Check for TaskList {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.lives = true;
        wants.switches = true;
        wants.addresses.insert(self.freeing);
        wants.accesses.writes.push(Arc::clone(&self.watched));
    }

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        match *event {
            Event::Life(Ok(&Life::Fork { child })) => {
                self.follow(TaskStruct::at(context.memory, child), context)
            }
            Event::Switch(next) => {
                self.runs(TaskStruct::at(context.memory, next?.address), context)
            }
            Event::Address(address) if address == self.freeing => {
                self.forget(VirtAddr(context.guest.argument(0)), context);
                Ok(())
            }
            _ => store(event).map_or(Ok(()), |store| self.inspect(store, context)),
        }
    }
}

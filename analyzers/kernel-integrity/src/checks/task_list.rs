//! Tampering with the list of processes, and tasks that run while missing from it.

use std::sync::Arc;

use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    Access, Event, Life, PhysAddr, Subscriptions, Task, VirtAddr, Watchlist, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Check, Result, Start, all_tasks, changes, store};
use crate::culprit::Culprit;
use crate::scene::Scene;
use crate::violation::{Kind, Violation};

pub const START: Start = Start {
    subject: "the list of processes",
    new: TaskList::start,
};

/// A process is born, is reaped, or has another of its threads take the first one's place.
const LINKERS: &[&str] = &[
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
    missing: FxHashMap<VirtAddr, (Violation, Culprit)>,
    watched: Arc<Watchlist>,
    searches: u64,
}

fn hidden(task: TaskStruct, scene: &Scene) -> Result<String> {
    let Task { tid, comm, .. } = task.describe()?;
    let at = scene.guest.at;
    Ok(format!(
        "task {tid} ({comm}), which runs at {at} while missing from the task list"
    ))
}

impl TaskList {
    fn start(scene: &mut Scene) -> Result<Box<dyn Check>> {
        let freeing = scene.memory.linux().variable("exit_creds")?;
        let mut check = Self {
            freeing,
            known: FxHashMap::default(),
            missing: FxHashMap::default(),
            watched: Arc::default(),
            searches: 0,
        };
        all_tasks(scene.memory)?
            .into_iter()
            .try_for_each(|task| check.follow(task, scene))?;
        check.runs(scene.memory.current()?, scene)?;
        Ok(Box::new(check))
    }

    fn follow(&mut self, task: TaskStruct, scene: &mut Scene) -> Result {
        let link = [
            scene.memory.physical(task.link()?)?,
            scene.memory.physical(task.link()? + 8)?,
        ];
        Arc::make_mut(&mut self.watched).extend(link.map(|word| word..word + 8));
        self.known.insert(task.address, link);
        scene.resubscribe = true;
        Ok(())
    }

    fn forget(&mut self, task: VirtAddr, scene: &mut Scene) {
        self.missing.remove(&task);
        for word in self.known.remove(&task).into_iter().flatten() {
            Arc::make_mut(&mut self.watched).remove(word..word + 8);
            scene.resubscribe = true;
        }
    }

    fn runs(&mut self, task: TaskStruct, scene: &mut Scene) -> Result {
        if !self.known.contains_key(&task.address) {
            // One that has been reaped may have a last few steps to take.
            if !task.has_exited()? {
                let mut culprit = scene.culprit();
                culprit.task = Some(task.describe()?);
                let violation = Violation::new(
                    Kind::HiddenTask,
                    format!("came to {}", hidden(task, scene)?),
                );
                scene.found.push((violation, culprit));
                self.follow(task, scene)?;
            }
        } else if !self.missing.is_empty()
            && let Some((violation, culprit)) = self.missing.remove(&task.leader()?.address)
        {
            scene.found.push((
                Violation {
                    deed: format!("hid {}", hidden(task, scene)?),
                    ..violation
                },
                culprit,
            ));
        }
        Ok(())
    }

    fn judge(&mut self, store: &Access, scene: &mut Scene) -> Result {
        if !self.watched.overlaps(&store.span()) || !changes(store) || scene.is_within(LINKERS)? {
            return Ok(());
        }
        let culprit = scene.culprit();
        let violation =
            Violation::new(Kind::TaskList, "changed a link of the task list").storing(store);
        scene.found.push((violation.clone(), culprit.clone()));

        self.searches += 1;
        if !SEARCHES.allows(self.searches) {
            return Ok(());
        }
        let listed: FxHashSet<_> = all_tasks(scene.memory)?
            .iter()
            .map(|task| task.address)
            .collect();
        self.missing.retain(|task, _| !listed.contains(task));
        for &address in self.known.keys().filter(|task| !listed.contains(task)) {
            let task = TaskStruct::at(scene.memory, address);
            if task.leader()?.address == address && !task.has_exited()? {
                let evidence = || {
                    (
                        Violation {
                            kind: Kind::HiddenTask,
                            ..violation.clone()
                        },
                        culprit.clone(),
                    )
                };
                self.missing.entry(address).or_insert_with(evidence);
            }
        }
        self.runs(scene.memory.current()?, scene)
    }
}

impl Check for TaskList {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.lives = true;
        wants.switches = true;
        wants.addresses.insert(self.freeing);
        wants.accesses.writes.push(Arc::clone(&self.watched));
    }

    fn observe(&mut self, event: &Event, scene: &mut Scene) -> Result {
        match *event {
            Event::Life(Ok(&Life::Fork { child })) => {
                self.follow(TaskStruct::at(scene.memory, child), scene)
            }
            Event::Switch(next) => self.runs(TaskStruct::at(scene.memory, next?.address), scene),
            Event::Address(address) if address == self.freeing => {
                self.forget(VirtAddr(scene.guest.argument(0)), scene);
                Ok(())
            }
            _ => store(event).map_or(Ok(()), |store| self.judge(store, scene)),
        }
    }
}

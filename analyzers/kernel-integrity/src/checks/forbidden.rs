//! Functions of the kernel that a watched process must never reach.

use std::collections::BTreeSet;

use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{Event, Life, Subscriptions, Task, VirtAddr};

use super::{Check, Result, Start, all_tasks};
use crate::policy::FORBIDDEN;
use crate::scene::Scene;
use crate::violation::{Kind, Violation};

pub const START: Start = Start {
    subject: "what watched processes reach",
    new: Forbidden::start,
};

/// A name has a zero after this many bytes.
const LONGEST_NAME: usize = 15;

#[derive(Default)]
struct Forbidden {
    /// Whether any process can come to be watched.
    is_needed: bool,
    functions: BTreeSet<VirtAddr>,
    renaming: Option<VirtAddr>,
}

impl Forbidden {
    fn start(scene: &mut Scene) -> Result<Box<dyn Check>> {
        let linux = scene.memory.linux();
        let policy = scene.policy;
        let mut check = Self {
            is_needed: !policy.watch.is_empty() || linux.in_contest,
            ..Self::default()
        };
        let names = match &policy.forbid {
            Some(names) => names.iter().map(String::as_str).collect(),
            None if check.is_needed => FORBIDDEN.to_vec(),
            None => Vec::new(),
        };
        for name in names {
            let entries = linux.entries(name);
            scene.unforbidden.extend(entries.is_empty().then_some(name));
            check.functions.extend(entries);
        }
        if !policy.watch.is_empty() {
            scene.watched.start(&all_tasks(scene.memory)?, policy)?;
            match linux.variable("__set_task_comm") {
                Ok(address) => check.renaming = Some(address),
                Err(fault) => scene.faults.push((START.subject, fault)),
            }
        }
        Ok(Box::new(check))
    }

    /// An `execve` renames its task too, but has yet to change the credentials. That name counts
    /// once it is done.
    fn rename(scene: &mut Scene) -> Result {
        let [thread, name, is_exec] = [0, 1, 2].map(|index| scene.guest.argument(index));
        if is_exec as u8 != 0 {
            return Ok(());
        }
        let thread = TaskStruct::at(scene.memory, VirtAddr(thread));
        let renamed = Task {
            comm: scene.memory.string(VirtAddr(name), LONGEST_NAME)?,
            ..thread.describe()?
        };
        scene.watched.consider(thread, &renamed, scene.policy)
    }

    fn judge(scene: &mut Scene) -> Result {
        let task = scene.memory.current()?;
        // An interrupt has a stack of its own, and is none of the task's doing.
        let interrupted = !task.stack()?.contains(&VirtAddr(scene.guest.cpu.gpr[RSP]));
        if !interrupted && scene.watched.contains(task)? {
            scene.accuse(Violation::new(
                Kind::ForbiddenFunction,
                "was reached by a watched process",
            ));
        }
        Ok(())
    }
}

impl Check for Forbidden {
    fn subscribe(&self, wants: &mut Subscriptions) {
        if self.is_needed {
            wants.lives = true;
            wants
                .addresses
                .extend(self.functions.iter().chain(&self.renaming));
        }
    }

    fn observe(&mut self, event: &Event, scene: &mut Scene) -> Result {
        let memory = scene.memory;
        match *event {
            _ if !self.is_needed => {}
            Event::Address(address) => {
                if self.functions.contains(&address) {
                    Self::judge(scene)?;
                }
                if Some(address) == self.renaming {
                    Self::rename(scene)?;
                }
            }
            Event::Life(Ok(&Life::Fork { child })) => {
                scene.watched.fork(
                    memory.current()?,
                    TaskStruct::at(memory, child),
                    scene.policy,
                )?;
            }
            Event::Life(Ok(Life::Exec)) => {
                let thread = memory.current()?;
                scene
                    .watched
                    .consider(thread, &thread.describe()?, scene.policy)?;
            }
            _ => {}
        }
        Ok(())
    }
}

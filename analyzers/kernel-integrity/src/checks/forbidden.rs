//! Functions of the kernel that a watched process must never reach.

use std::collections::BTreeSet;

use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{Event, Life, Subscriptions, VirtAddr};
use rustc_hash::FxHashSet;

use super::{Check, Result, Start, all_tasks};
use crate::scene::Scene;
use crate::violation::{Kind, Violation};

pub const START: Start = Start { subject: "what watched processes reach", new: Forbidden::start };

#[derive(Default)]
struct Forbidden {
    functions: BTreeSet<VirtAddr>,
    /// A task stays watched whatever it then calls itself, and its children are watched too.
    watched: FxHashSet<VirtAddr>,
}

impl Forbidden {
    fn start(scene: &mut Scene) -> Result<Box<dyn Check>> {
        let mut check = Self::default();
        for name in &scene.policy.forbid {
            let entries = scene.memory.linux().entries(name);
            if entries.is_empty() {
                scene
                    .warnings
                    .push(format!("`{name}` cannot be forbidden: this kernel has no such function"));
            }
            check.functions.extend(entries);
        }
        all_tasks(scene.memory)?.into_iter().try_for_each(|task| check.is_watched(task, scene).map(drop))?;
        Ok(Box::new(check))
    }

    fn is_watched(&mut self, task: TaskStruct, scene: &Scene) -> Result<bool> {
        if task.is_decree() == Ok(true) || scene.policy.watches(&task.describe()?) {
            self.watched.insert(task.address);
        }
        Ok(self.watched.contains(&task.address))
    }
}

impl Check for Forbidden {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.lives = true;
        wants.addresses.extend(&self.functions);
    }

    fn observe(&mut self, event: &Event, scene: &mut Scene) -> Result {
        match *event {
            Event::Address(address) if self.functions.contains(&address) => {
                let task = scene.memory.current()?;
                // An interrupt has a stack of its own, and is none of the task's doing.
                let interrupted = !task.stack()?.contains(&VirtAddr(scene.guest.cpu.gpr[RSP]));
                if !interrupted && self.is_watched(task, scene)? {
                    scene.accuse(Violation::new(Kind::ForbiddenFunction, "was reached by a watched process"));
                }
            }
            Event::Life(Ok(&Life::Fork { child })) => {
                self.watched.remove(&child);
                if self.is_watched(scene.memory.current()?, scene)?
                    || self.is_watched(TaskStruct::at(scene.memory, child), scene)?
                {
                    self.watched.insert(child);
                }
            }
            Event::Life(Ok(Life::Exec)) => drop(self.is_watched(scene.memory.current()?, scene)?),
            _ => {}
        }
        Ok(())
    }
}

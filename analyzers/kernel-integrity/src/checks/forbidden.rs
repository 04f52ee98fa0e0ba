//! Functions of the kernel that a watched process must never reach.

use std::collections::BTreeSet;

use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{Event, Life, Subscriptions, Task, VirtAddr};

use super::{Check, CheckInfo, Result, all_tasks};
use crate::context::Context;
use crate::policy::FORBIDDEN;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the use of forbidden functions",
    new: Forbidden::start,
};

/// The kernel keeps this many bytes of a task's name.
const LONGEST_NAME: usize = 15;

#[derive(Default)]
struct Forbidden {
    /// Whether any process can come to be watched.
    is_needed: bool,
    functions: BTreeSet<VirtAddr>,
    renaming: Option<VirtAddr>,
}

impl Forbidden {
    fn start(context: &mut Context) -> Result<Box<dyn Check>> {
        let linux = context.memory.linux();
        let policy = context.policy;
        let mut check = Self {
            is_needed: !policy.watch.is_empty() || linux.hosts_abi,
            ..Self::default()
        };
        let names = match &policy.forbid {
            Some(names) => names.iter().map(String::as_str).collect(),
            None if check.is_needed => FORBIDDEN.to_vec(),
            None => Vec::new(),
        };
        for name in names {
            let entries = linux.entries(name);
            context
                .missing_functions
                .extend(entries.is_empty().then_some(name));
            check.functions.extend(entries);
        }
        if !policy.watch.is_empty() {
            context.watched.start(&all_tasks(context.memory)?, policy)?;
            match linux.variable("__set_task_comm") {
                Ok(address) => check.renaming = Some(address),
                Err(fault) => context.faults.push((CHECK.subject, fault)),
            }
        }
        Ok(Box::new(check))
    }

    /// An `execve` renames its task too, but has yet to change the credentials. That name counts
    /// once it is done.
    fn rename(context: &mut Context) -> Result {
        let [thread, name, is_exec] = [0, 1, 2].map(|index| context.guest.argument(index));
        if is_exec as u8 != 0 {
            return Ok(());
        }
        let thread = TaskStruct::at(context.memory, VirtAddr(thread));
        let renamed = Task {
            comm: context.memory.string(VirtAddr(name), LONGEST_NAME)?,
            ..thread.describe()?
        };
        context
            .watched
            .watch_if_listed(thread, &renamed, context.policy)
    }

    fn inspect(context: &mut Context) -> Result {
        let task = context.memory.current()?;
        // An interrupt has a stack of its own, and is none of the task's doing.
        let interrupted = !task
            .stack()?
            .contains(&VirtAddr(context.guest.cpu.gpr[RSP]));
        if !interrupted && context.watched.contains(task)? {
            context.report(Violation::new(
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

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        let memory = context.memory;
        match *event {
            _ if !self.is_needed => {}
            Event::Address(address) => {
                if self.functions.contains(&address) {
                    Self::inspect(context)?;
                }
                if Some(address) == self.renaming {
                    Self::rename(context)?;
                }
            }
            Event::Life(Ok(&Life::Fork { child })) => {
                context.watched.fork(
                    memory.current()?,
                    TaskStruct::at(memory, child),
                    context.policy,
                )?;
            }
            Event::Life(Ok(Life::Exec)) => {
                let thread = memory.current()?;
                context
                    .watched
                    .watch_if_listed(thread, &thread.describe()?, context.policy)?;
            }
            _ => {}
        }
        Ok(())
    }
}

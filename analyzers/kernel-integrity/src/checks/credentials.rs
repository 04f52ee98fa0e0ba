//! Changes to any task's credentials, or to its pointers to them, outside the kernel's own paths.
//!
//! The kernel never alters credentials that a task has. It makes new ones, and changes the
//! pointers.

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{Code, Decoder, DecoderOptions};
use reprise_pass::structures::{Cred, Credentials as Described, Structure, TaskStruct};
use reprise_pass::{Access, Event, Life, PhysAddr, Subscriptions, VirtAddr, Watchlist};
use rustc_hash::FxHashMap;

use super::{Check, CheckInfo, Result, all_tasks, changes, in_ram, slots, store, word_change};
use crate::context::Context;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the tasks' credentials",
    new: Credentials::start,
};

/// The functions that may point a task at other credentials.
const SETTERS: &[&str] = &[
    "commit_creds",
    "override_creds",
    "revert_creds",
    "exit_creds",
];

/// Credentials that tasks have: how many pointers lead to them, and the RAM that must not change.
struct InUse {
    pointers: usize,
    parts: Vec<Range<PhysAddr>>,
}

#[derive(Default)]
struct Credentials {
    /// For each pointer's slot, its task and its value.
    pointers: FxHashMap<PhysAddr, (VirtAddr, VirtAddr)>,
    in_use: FxHashMap<VirtAddr, InUse>,
    watched: Arc<Watchlist>,
}

fn task_name(task: VirtAddr, context: &Context) -> Result<String> {
    TaskStruct::at(context.memory, task)
        .describe()
        .map(|task| format!("{} ({})", task.tid, task.comm))
}

fn show(
    Described {
        uids,
        gids,
        capabilities,
    }: Described,
) -> Option<String> {
    Some(format!(
        "uids {uids:?} gids {gids:?} capabilities {capabilities:#x}"
    ))
}

/// Whether a store to `slot` is `override_creds` or `revert_creds`, in a kernel that has them only
/// inline. Such code writes the running task's acting pointer as a field of the task. Code that has
/// been tricked into writing there was compiled for another structure, and has another displacement.
fn is_inline_override(slot: PhysAddr, context: &Context) -> Result<bool> {
    let memory = context.memory;
    let (Some(pc), Err(_)) = (context.pc, memory.linux().variable("override_creds")) else {
        return Ok(false);
    };
    let task = memory.current()?;
    let pointer = task.acting_cred_pointer()?;
    let code: [u8; 8] = memory.get(pc)?;
    let store = Decoder::new(64, &code, DecoderOptions::NONE).decode();
    Ok(memory.physical(pointer)? == slot
        && store.code() == Code::Mov_rm64_r64
        && task.address + store.memory_displacement64() == pointer)
}

impl Credentials {
    fn start(context: &mut Context) -> Result<Box<dyn Check>> {
        let mut check = Self::default();
        all_tasks(context.memory)?
            .into_iter()
            .try_for_each(|task| check.follow(task, context))?;
        Ok(Box::new(check))
    }

    fn follow(&mut self, task: TaskStruct, context: &mut Context) -> Result {
        for pointer in task.cred_pointers()? {
            self.point(
                context.memory.physical(pointer)?,
                task.address,
                context.memory.get(pointer)?,
                context,
            )?;
        }
        Ok(())
    }

    /// Notes a pointer's new value. The kernel clears it just before it frees the task.
    fn point(
        &mut self,
        slot: PhysAddr,
        task: VirtAddr,
        cred: VirtAddr,
        context: &mut Context,
    ) -> Result {
        let old = if cred.0 == 0 {
            self.pointers.remove(&slot)
        } else {
            self.pointers.insert(slot, (task, cred))
        };
        if old == Some((task, cred)) {
            return Ok(());
        }
        context.resubscribe = true;
        let watched = Arc::make_mut(&mut self.watched);
        if let Some((_, old)) = old
            && let Some(in_use) = self.in_use.get_mut(&old)
        {
            in_use.pointers -= 1;
            if in_use.pointers == 0 {
                self.in_use
                    .remove(&old)
                    .into_iter()
                    .flat_map(|unused| unused.parts)
                    .for_each(|part| watched.remove(part));
            }
        }
        if cred.0 == 0 {
            watched.remove(slot..slot + 8);
            return Ok(());
        }
        watched.insert(slot..slot + 8);
        let in_use = self.in_use.entry(cred).or_insert(InUse {
            pointers: 0,
            parts: Vec::new(),
        });
        in_use.pointers += 1;
        if in_use.pointers == 1 {
            for part in Cred::at(context.memory, cred).fixed_parts()? {
                in_use.parts.extend(
                    in_ram(context.memory, part)?
                        .into_iter()
                        .map(|(_, piece)| piece),
                );
            }
            watched.extend(in_use.parts.iter().cloned());
        }
        Ok(())
    }

    fn inspect(&mut self, store: &Access, context: &mut Context) -> Result {
        if !self.watched.overlaps(&store.span()) || !changes(store) {
            return Ok(());
        }
        let mut only_pointers = true;
        for slot in slots(store) {
            let Some(&(task, _)) = self.pointers.get(&slot) else {
                only_pointers &= !self.watched.overlaps(&(slot..slot + 8));
                continue;
            };
            let (old, new) = word_change(store, slot, context)?;
            if old != new
                && !is_inline_override(slot, context)?
                && !context.is_called_through(SETTERS)?
            {
                let description = format!(
                    "pointed task {} at other credentials",
                    task_name(task, context)?
                );
                context.report(Violation::new(Kind::Credentials, description).changing(old, new));
            }
            self.point(slot, task, VirtAddr(new), context)?;
        }
        if only_pointers {
            Ok(())
        } else {
            self.report_alteration(store, context)
        }
    }

    fn report_alteration(&self, store: &Access, context: &mut Context) -> Result {
        let span = store.span();
        let touched = |cred: &VirtAddr| {
            let parts = self
                .in_use
                .get(cred)
                .map_or(&[][..], |in_use| &in_use.parts);
            parts
                .iter()
                .any(|part| part.start < span.end && span.start < part.end)
        };
        // Credentials are often shared, and the running task is the likeliest to be meant.
        let current = context.memory.current()?.address;
        let owners = self.pointers.values().filter(|(_, cred)| touched(cred));
        let Some(&(task, cred)) = owners.min_by_key(|&&(task, _)| (task != current, task)) else {
            return Ok(());
        };
        let now = show(Cred::at(context.memory, cred).describe()?).unwrap_or_default();
        let description = format!(
            "altered the credentials of task {}, leaving {now}",
            task_name(task, context)?
        );
        context.report(Violation::new(Kind::Credentials, description).storing(store));
        Ok(())
    }

    /// `commit_creds` is the kernel's own path only when the kernel itself has led there.
    fn inspect_commit(new: Described, context: &mut Context) -> Result {
        let old = context.memory.current()?.credentials()?;
        let text = context.text()?;
        if old != new && context.frames().any(|frame| !text.contains(&frame)) {
            let violation = Violation::new(
                Kind::Credentials,
                "changed the credentials, when called from code outside the kernel's image",
            );
            context.report(Violation {
                old: show(old),
                new: show(new),
                ..violation
            });
        }
        Ok(())
    }
}

impl Check for Credentials {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.lives = true;
        wants.accesses.writes.push(Arc::clone(&self.watched));
    }

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        match *event {
            Event::Life(life) => match *life? {
                Life::Fork { child } => self.follow(TaskStruct::at(context.memory, child), context),
                Life::Credentials(new) => Self::inspect_commit(new, context),
                _ => Ok(()),
            },
            _ => store(event).map_or(Ok(()), |store| self.inspect(store, context)),
        }
    }
}

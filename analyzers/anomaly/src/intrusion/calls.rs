//! The traits that system calls show.

use reprise_pass::network::Tracker;
use reprise_pass::structures::{Opened, TaskStruct};
use reprise_pass::syscalls;
use reprise_pass::{Event, Fault, Guest, Life, Memory, SystemCall};
use rustc_hash::FxHashMap;

use crate::intrusion::last_used::{LastUsed, Serving};
use crate::intrusion::traits::{Trait, Traits};

const ROOT: u32 = 0;

/// Gives each system call to the session that its thread works for.
#[derive(Default)]
pub struct Calls {
    last_used: LastUsed,
    /// Where the last call of each of those threads returned, in its present session.
    returned: FxHashMap<u32, u64>,
}

impl Calls {
    /// The session that this event is for, if it is a thread's and that serves one.
    pub fn serve(&mut self, event: &Event, guest: &Guest, tracker: &Tracker) -> Option<u64> {
        let Serving {
            tid,
            session,
            is_new,
        } = self.last_used.observe(event, guest, tracker)?;
        if is_new || matches!(event, Event::Life(Ok(Life::Exit { .. }))) {
            self.returned.remove(&tid);
        }
        Some(session)
    }

    /// A guest whose structures cannot be read is unusual too.
    pub fn describe(
        &mut self,
        event: &Event,
        guest: &Guest,
        traits: &mut Traits,
    ) -> Result<(), Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(());
        };
        let described = match *event {
            Event::SystemCall(call) => self.call(call, guest.at, &memory, traits),
            Event::Life(life) => life.and_then(|life| note_life(life, &memory, traits)),
            _ => Ok(()),
        };
        described.inspect_err(|_| traits.note(Trait::Call, "(unreadable)"))
    }

    fn call(
        &mut self,
        call: &SystemCall,
        now: u64,
        memory: &Memory,
        traits: &mut Traits,
    ) -> Result<(), Fault> {
        let name = syscalls::name(call).unwrap_or("unknown");
        let task = memory.current()?;
        let before = call
            .task
            .as_ref()
            .and_then(|task| self.returned.insert(task.tid, now));
        traits.count(
            Trait::Work,
            before.map_or(0, |before| call.at.saturating_sub(before)),
        );
        traits.count(Trait::Calls, 1);
        let flags = match (call.result, name) {
            (Some(error @ -4095..0), _) => {
                traits.count(Trait::Errors, 1);
                traits.note(Trait::Call, &format!("{name} with error {}", -error));
                return Ok(());
            }
            (_, "open") => Some(call.args[1]),
            (_, "openat") => Some(call.args[2]),
            _ => None,
        };
        traits.note(Trait::Call, name);
        if let (Some(flags), Some(descriptor)) = (flags, call.result)
            && let Some(Opened::Path(path)) = task
                .file(descriptor as u32)?
                .map(|file| task.opened(file))
                .transpose()?
        {
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            let what = format!(
                "{} {folder}/",
                if flags & 3 == 0 { "reading" } else { "writing" }
            );
            traits.count(Trait::Files, 1);
            note_use(Trait::Folder, &what, task, traits)?;
        }
        Ok(())
    }
}

fn note_use(of: Trait, what: &str, task: TaskStruct, traits: &mut Traits) -> Result<(), Fault> {
    traits.note(of, what);
    task.credentials()
        .map(|it| traits.note(Trait::Use, &format!("{what} as user {}", it.uids[1])))
}

fn note_life(life: &Life, memory: &Memory, traits: &mut Traits) -> Result<(), Fault> {
    let task = memory.current()?;
    match life {
        Life::Fork { .. } => traits.count(Trait::Processes, 1),
        // A program of many names, as busybox is, goes by the one that it was given.
        Life::Exec => note_use(Trait::Program, &task.describe()?.comm, task, traits)?,
        Life::Credentials(new) => match (task.credentials()?.uids[1], new.uids[1]) {
            (old, new) if old == new => {}
            (old, ROOT) => traits.note(Trait::Privilege, &format!("user {old} to root")),
            (old, new) => traits.note(Trait::Identity, &format!("user {old} to {new}")),
        },
        Life::Exit { status, .. } => status
            .signal()
            .into_iter()
            .for_each(|it| traits.note(Trait::Crash, &it.to_string())),
        Life::Signal(_) => {}
    }
    Ok(())
}

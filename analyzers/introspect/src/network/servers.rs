//! Which connection each thread works for: the last that it used, or else that of the thread that
//! made it.

use rustc_hash::FxHashMap;

use super::requests::THREADS;
use super::tracker::Tracker;
use crate::structures::{Structure, TaskStruct};
use crate::syscalls::{Call, Decoder, Detail};
use crate::{Event, Guest, Life};

/// The session that each thread works for, by its ID.
#[derive(Default)]
pub struct Servers(FxHashMap<u32, u64>);

/// A thread, and the session that it works for.
pub struct Serving {
    /// At a fork, it is the new thread.
    pub tid: u32,
    pub session: u64,
    /// Whether the thread has only now begun to work for it.
    pub is_new: bool,
}

impl Servers {
    /// Takes the events of system calls and of tasks' lives. Returns the session that the event's
    /// thread works for, if any.
    pub fn observe(&mut self, event: &Event, guest: &Guest, tracker: &Tracker) -> Option<Serving> {
        let memory = guest
            .memory()
            .filter(|_| matches!(event, Event::SystemCall(_) | Event::Life(_)))?;
        let tid = memory.task()?.tid;
        let known = self.0.get(&tid).copied();
        let (tid, session) = match *event {
            Event::SystemCall(call) if call.task.as_ref()?.tid != tid => return None,
            Event::SystemCall(call) => {
                let detail = Detail {
                    string_limit: 0,
                    descriptors: false,
                    environment: false,
                };
                let descriptor = Call::identify(call, &Decoder::new(guest, call.abi, detail, None))
                    .descriptor(call.result);
                let used =
                    descriptor.and_then(|descriptor| tracker.of_descriptor(descriptor, guest));
                // A connection that the thread makes while it serves a client is part of that work.
                (
                    tid,
                    used.filter(|it| !it.is_outward || known.is_none())
                        .map(|it| it.session)
                        .or(known)?,
                )
            }
            Event::Life(Ok(&Life::Fork { child })) => {
                (TaskStruct::at(&memory, child).describe().ok()?.tid, known?)
            }
            Event::Life(Ok(Life::Exit { .. })) => {
                return self.0.remove(&tid).map(|session| Serving {
                    tid,
                    session,
                    is_new: false,
                });
            }
            _ => (tid, known?),
        };
        let has_room = self.0.contains_key(&tid) || THREADS.allows(self.0.len() + 1);
        Some(Serving {
            tid,
            session,
            is_new: has_room && self.0.insert(tid, session) != Some(session),
        })
    }
}

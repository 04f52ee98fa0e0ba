//! The connection that each thread last used, or else that of the thread that made it.
//!
//! This is not [`Requests`](reprise_pass::network::Requests). Baselines are learned by this rule,
//! under which each connection has calls of its own, also an outward one and one behind a proxy.

use reprise_pass::network::Tracker;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::syscalls::{Call, Decoder, Detail};
use reprise_pass::{Event, Guest, Life, limit};
use rustc_hash::FxHashMap;

limit!(
    static THREADS = "serving-threads",
    1 << 20,
    "threads that serve sessions at once",
    "the calls of further ones may count for no session",
);

/// The session that each thread works for, by its ID.
#[derive(Default)]
pub struct LastUsed(FxHashMap<u32, u64>);

/// A thread, and the session that it works for.
pub struct Serving {
    /// At a fork, it is the new thread.
    pub tid: u32,
    pub session: u64,
    /// Whether the thread has only now begun to work for it.
    pub is_new: bool,
}

impl LastUsed {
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

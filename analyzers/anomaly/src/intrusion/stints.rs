//! What is kept of each thread while it works for one session, or for a request that is not known.

use std::rc::Rc;

use reprise_pass::network::{Request, Requests, Work};
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{Event, Guest, Task, VirtAddr, syscalls};
use rustc_hash::FxHashMap;

use crate::intrusion::traits::Traits;

/// Work that counts for no session's score.
pub struct Stray {
    /// Where it began, and in which thread.
    pub at: u64,
    pub task: Task,
    /// The request whose connection had sent its last packet, or `None` if it is not known.
    pub request: Option<Rc<Request>>,
    pub traits: Traits,
}

#[derive(Default)]
pub struct Stint {
    /// `None` if the request is not known.
    session: Option<u64>,
    /// Whether its last call has returned, and it has begun no other.
    is_between_calls: bool,
    /// How many instructions it has run between calls, that have not been taken.
    computed: u64,
    /// Whether it has accepted or read from the connection, or descends from one that has.
    is_direct: bool,
    stray: Option<Stray>,
}

/// By the thread's ID. There are no more of them than [`Requests`] follows.
#[derive(Default)]
pub struct Stints {
    threads: FxHashMap<u32, Stint>,
    ended: Vec<Stray>,
    /// The thread that runs, and the position up to which its instructions are counted.
    running: u32,
    counted: u64,
}

impl Stray {
    pub fn new(at: u64, task: &Task, request: Option<&Rc<Request>>) -> Self {
        Self {
            at,
            task: task.clone(),
            request: request.cloned(),
            traits: Traits::default(),
        }
    }
}

impl Stint {
    /// Takes each event of the thread, while that works for `request`.
    pub fn is_direct(&mut self, event: &Event, tid: u32, request: &Request) -> bool {
        if let Event::SystemCall(call) = event
            && !self.is_direct
        {
            self.is_direct = matches!(syscalls::name(call), Some("accept" | "accept4"))
                || request.arrivals().iter().any(|it| it.task.tid == tid);
        }
        self.is_direct
    }

    /// A call has returned. Says how many instructions the thread ran since the one before.
    pub fn end_call(&mut self) -> u64 {
        self.is_between_calls = true;
        std::mem::take(&mut self.computed)
    }

    pub fn stray(&mut self, begin: impl FnOnce() -> Stray) -> &mut Stray {
        self.stray.get_or_insert_with(begin)
    }
}

impl Stints {
    /// The stint of a thread that has this work, if that is or may be a request.
    pub fn of(&mut self, tid: u32, work: &Work) -> Option<&mut Stint> {
        let session = match work {
            Work::Request(request) => Some(request.session),
            Work::Unknown => None,
            Work::None | Work::Job(_) => {
                self.end(tid);
                return None;
            }
        };
        if self
            .threads
            .get(&tid)
            .is_some_and(|it| it.session != session)
        {
            self.end(tid);
        }
        Some(self.threads.entry(tid).or_insert_with(|| Stint {
            session,
            ..Stint::default()
        }))
    }

    /// Counts each thread's own instructions, so that the load on the guest does not add to them.
    pub fn keep_time(&mut self, event: &Event, now: u64) {
        let (next, is_entry) = match *event {
            Event::Switch(Ok(task)) => (Some(task), false),
            Event::SystemCallEntry(call) => (call.task.as_ref(), true),
            Event::SystemCall(call) if call.result.is_some() => (call.task.as_ref(), false),
            _ => return,
        };
        if let Some(stint) = self
            .threads
            .get_mut(&self.running)
            .filter(|it| it.is_between_calls)
        {
            stint.computed += now.saturating_sub(self.counted);
            stint.is_between_calls = !is_entry;
        }
        self.running = next.map_or(0, |task| task.tid);
        self.counted = now;
    }

    /// A thread has made the one whose `task_struct` is at `child`.
    pub fn fork(&mut self, parent: u32, child: VirtAddr, guest: &Guest, requests: &Requests) {
        let is_direct = self.threads.get(&parent).is_some_and(|it| it.is_direct);
        if let Some(memory) = guest.memory()
            && let Ok(Task { tid, .. }) = TaskStruct::at(&memory, child).describe()
            && let Some(stint) = self.of(tid, requests.work(tid))
        {
            stint.is_direct = is_direct;
        }
    }

    pub fn end(&mut self, tid: u32) {
        self.ended
            .extend(self.threads.remove(&tid).and_then(|it| it.stray));
    }

    pub fn end_all(&mut self) {
        self.ended
            .extend(self.threads.drain().filter_map(|(_, it)| it.stray));
        self.ended.sort_by_key(|it| (it.at, it.task.tid));
    }

    /// The stray work of the stints that have ended since the last call.
    pub fn take_ended(&mut self) -> Vec<Stray> {
        std::mem::take(&mut self.ended)
    }
}

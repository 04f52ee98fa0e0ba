//! What processes do to files, ports and programs, and for whom. Checking and learning share it, so
//! that a draft allows just what a check will see.
//!
//! An action is seen as the kernel asks its security modules, and is given out once its system call
//! is over. Only then is it known whether it was refused.

mod hooks;
mod program;
mod refusals;

use std::collections::BTreeMap;

use hooks::SecurityHooks;
pub use program::{Program, file_name};
use reprise_pass::network::{Contents, Requests, Tracker, Work};
use reprise_pass::structures::{File, FileId, TaskStruct};
use reprise_pass::{
    Event, Fault, Findings, Guest, Life, Linux, Memory, Subscriptions, SystemCall, Task, VirtAddr,
    limit,
};

use crate::behavior::model::Action;

limit!(
    pub static PROCESSES = "modelled-processes",
    1 << 16,
    "processes of a modelled service at once",
    "`behavior` does not check further processes",
);

/// From here an `execve` cannot fail. The old program is still mapped.
const POINT_OF_NO_RETURN: &str = "begin_new_exec";
/// No call has as many actions, but a thread of io_uring's makes no calls.
const LONGEST_WAIT: usize = 16;

/// An action that a thread has done or tried.
#[derive(Clone, Debug)]
pub struct Deed {
    pub action: Action,
    pub at: u64,
    /// Whether it brings its object into being.
    pub makes_name: bool,
    pub is_refused: bool,
    /// Whether it is known to be for a client of the service. A monitor sets it.
    pub is_for_client: bool,
    /// The address of the file that it opens, and which file that is.
    pub file: Option<(VirtAddr, FileId)>,
}

/// The thread that an event is about, and whom it works for.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub task: &'a Task,
    pub work: &'a Work,
}

/// What one event has shown of the running thread.
#[derive(Default)]
pub struct Observed<'a> {
    /// A file that it is about to open, and its path.
    pub opened: Option<(File<'a>, String)>,
    /// All of one call.
    pub deeds: Vec<Deed>,
    /// The program that it has just loaded.
    pub program: Option<Program>,
}

pub struct Observer {
    hooks: SecurityHooks,
    point_of_no_return: Option<VirtAddr>,
    /// A function that it needs and the kernel lacks.
    pub missing_function: Option<&'static str>,
    tracker: Tracker,
    requests: Requests,
    /// Of calls that have yet to return, by the address of the thread.
    pending: BTreeMap<VirtAddr, (Task, Vec<Deed>)>,
    /// The file that each `execve` which is past failing was asked to run, likewise.
    requested: BTreeMap<VirtAddr, String>,
}

impl Observer {
    pub fn new(linux: Option<&Linux>) -> Self {
        let hooks = SecurityHooks::new(linux);
        let point_of_no_return = linux.and_then(|linux| linux.symbol(POINT_OF_NO_RETURN));
        let missing = point_of_no_return.is_none().then_some(POINT_OF_NO_RETURN);
        Self {
            missing_function: hooks.as_ref().err().copied().or(missing),
            hooks: hooks.unwrap_or_default(),
            point_of_no_return,
            tracker: Tracker::new(linux),
            requests: Requests::default(),
            pending: BTreeMap::new(),
            requested: BTreeMap::new(),
        }
    }

    pub fn subscriptions(&self) -> Subscriptions {
        let mut wanted = self.requests.subscriptions_with(&self.tracker);
        wanted.addresses.extend(self.hooks.addresses());
        wanted.addresses.extend(self.point_of_no_return);
        wanted
    }

    /// Returns the processes that are running already, oldest first.
    pub fn start<'a>(
        &mut self,
        guest: &Guest,
        memory: &'a Memory<'a>,
    ) -> Result<Vec<(TaskStruct<'a>, Program)>, Fault> {
        self.requests.start(guest);
        self.requested.clear();
        let mut running = Vec::new();
        for task in memory.processes()? {
            if let Some(program) = Program::running(task, memory)? {
                running.push((task, program));
            }
        }
        Ok(running)
    }

    pub fn actor<'a>(&'a self, task: &'a Task) -> Actor<'a> {
        let work = self.requests.work(task.tid);
        Actor { task, work }
    }

    /// Whether a descriptor is the connection of a client, and not of a server in front.
    pub fn has_client(&self, descriptor: u32, guest: &Guest) -> bool {
        let connection = self.tracker.of_descriptor(descriptor, guest);
        connection.is_some_and(|it| self.requests.of_session(it.session).is_some())
    }

    /// Whether [`Observer::observe`] must be shown this. Most events serve only to follow requests.
    pub fn needs(&self, event: &Event) -> bool {
        let is_pending = |task: &Task| self.pending.contains_key(&task.address);
        match event {
            Event::SystemCall(call) => {
                refusals::is_refused(call) || call.task.as_ref().is_some_and(is_pending)
            }
            Event::Address(_) | Event::Life(_) => true,
            _ => false,
        }
    }

    /// Takes an event of the running `task`. Unless that `is_followed`, it only notes its program.
    pub fn observe<'a>(
        &mut self,
        event: &Event,
        task: &Task,
        is_followed: bool,
        guest: &Guest,
        memory: &'a Memory<'a>,
    ) -> Result<Observed<'a>, Fault> {
        let mut observed = Observed::default();
        match *event {
            Event::Address(address) if Some(address) == self.point_of_no_return => {
                observed.deeds = self.take_pending(task);
                let first = observed.deeds.iter().find(|it| it.action.0 == "run");
                if let Some(Deed { action, .. }) = first
                    && PROCESSES.allows(self.requested.len() + 1)
                {
                    self.requested.insert(task.address, action.1.clone());
                }
            }
            Event::Address(address)
                if is_followed || self.hooks.runs(address, guest, memory)? =>
            {
                let (deeds, file) = self.hooks.at(address, guest, memory, &self.tracker)?;
                observed.opened = file.zip(deeds.first().map(|it| it.action.1.clone()));
                observed.deeds = self.hold(task, deeds);
            }
            Event::SystemCall(call) if call.task.as_ref() == Some(task) => {
                observed.deeds = self.take_pending(task);
                if is_followed && refusals::is_refused(call) {
                    refuse(&mut observed.deeds, call, guest, memory)?;
                }
            }
            Event::Life(Ok(Life::Exec)) => {
                let requested = self.requested.remove(&task.address);
                observed.program = Program::loaded(memory.current()?, requested, memory)?;
            }
            Event::Life(Ok(Life::Exit { .. })) => {
                observed.deeds = self.take_pending(task);
                self.requested.remove(&task.address);
            }
            _ => {}
        }
        Ok(observed)
    }

    /// Takes every event, after all that it has shown has been dealt with.
    pub fn follow_requests(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Self {
            tracker, requests, ..
        } = self;
        // Whole frames, so that a client inside the guest has its text too.
        if let Some(frame) = tracker.frame(event, guest)
            && let Contents::Segment(segment) = Contents::of(&frame.bytes)
        {
            tracker.carry(&frame, &segment, |delivery| requests.deliver(&delivery));
        }
        if requests.observe(event, guest, tracker).must_resubscribe {
            findings.resubscribe();
        }
    }

    /// Returns the deeds of the calls that the replay leaves unfinished.
    pub fn finish(&mut self, findings: &mut Findings) -> Vec<(Task, Vec<Deed>)> {
        findings.report_tracker_fault(&mut self.tracker);
        std::mem::take(&mut self.pending).into_values().collect()
    }

    /// Keeps deeds until their call is over. Returns those that cannot wait any longer.
    fn hold(&mut self, task: &Task, deeds: Vec<Deed>) -> Vec<Deed> {
        if deeds.is_empty() || !PROCESSES.allows(self.pending.len() + 1) {
            return deeds;
        }
        let held = self.pending.entry(task.address);
        let (_, held) = held.or_insert_with(|| (task.clone(), Vec::new()));
        if held.len() >= LONGEST_WAIT {
            return std::mem::replace(held, deeds);
        }
        held.extend(deeds);
        Vec::new()
    }

    fn take_pending(&mut self, task: &Task) -> Vec<Deed> {
        let pending = self.pending.remove(&task.address);
        pending.map(|(_, deeds)| deeds).unwrap_or_default()
    }
}

/// Marks the deeds of a call that was refused. If it came to no hook, its arguments tell them.
fn refuse(
    deeds: &mut Vec<Deed>,
    call: &SystemCall,
    guest: &Guest,
    memory: &Memory,
) -> Result<(), Fault> {
    if deeds.is_empty() {
        let attempts = refusals::attempts(call, guest, memory)?;
        deeds.extend(attempts.into_iter().map(|it| Deed::new(it, call.at)));
    }
    deeds.iter_mut().for_each(|deed| deed.is_refused = true);
    Ok(())
}

/// Whether a path is that of a shared library, or of the loader's cache of them.
pub fn is_library(path: &str) -> bool {
    file_name(path).split('.').any(|part| part == "so")
}

impl Deed {
    pub fn new(action: Action, at: u64) -> Self {
        Self {
            action,
            at,
            makes_name: false,
            is_refused: false,
            is_for_client: false,
            file: None,
        }
    }
}

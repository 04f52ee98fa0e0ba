//! Drafting a model from benign traces.
//!
//! [`LEARN`] notes what every program of a trace does, since it is known only afterwards which are
//! the service's. A [`Training`] gathers those notes, and makes a [`Draft`] of them.

mod draft;
mod names;
mod notes;
mod training;

use std::collections::HashMap;
use std::time::Duration;

pub use draft::Draft;
use notes::{Occasion, ProgramNotes, Use};
use reprise_pass::network::Work;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::syscalls::{self, Call};
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Life, Memory, Pass, PassInfo, Severity,
    Subscriptions, SystemCall, Task, limit,
};
pub use training::Training;

use crate::behavior::model::Action;
use crate::behavior::observer::{Deed, Observer, PROCESSES, Program};

/// As it finishes, it reports the [`ProgramNotes`] of each program.
pub const LEARN: PassInfo = PassInfo {
    name: "behavior",
    about: "",
    vets: false,
    options: |none| none,
    new: |linux, _| {
        Box::new(Learner {
            observer: Observer::new(linux),
            programs: Vec::new(),
            indices: HashMap::new(),
            processes: HashMap::new(),
            events: 0,
            causes: Causes::default(),
        })
    },
};

limit!(
    static EVENTS = "learned-events",
    1 << 20,
    "different actions in one trace",
    "`model learn` leaves the rest out of its draft",
);
const LOSS: &str = "the draft lacks some actions";
/// System calls that a service seldom has a use for, and that no other event shows.
const RISKY: [&str; 5] = [
    "ptrace",
    "process_vm_writev",
    "init_module",
    "finit_module",
    "bpf",
];

struct Learner {
    observer: Observer,
    /// A program is here once for each chain of programs that has led to it.
    programs: Vec<ProgramNotes>,
    indices: HashMap<(Option<usize>, Program), usize>,
    processes: HashMap<u32, Process>,
    events: usize,
    causes: Causes,
}

#[derive(Clone, Copy)]
struct Process {
    /// An index into the programs.
    program: usize,
    /// Whether it may have worked for a request since that program was loaded.
    has_served: bool,
}

impl Pass for Learner {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        self.observer.subscriptions()
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        let missing = self.observer.missing_function.map(Fault::Unknown);
        let started = guest.memory().map(|it| self.note_running(guest, &it));
        if let Some(fault) = missing.or(started.and_then(Result::err)) {
            self.causes.unreadable(LOSS, fault, guest, findings);
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Event::SystemCall(call) = event {
            self.note_call(call, guest);
        }
        if self.observer.needs(event)
            && let Some(memory) = guest.memory()
            && let Err(fault) = self.note(event, guest, &memory)
        {
            self.causes.unreadable(LOSS, fault, guest, findings);
        }
        self.observer.follow_requests(event, guest, findings);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        for (task, deeds) in self.observer.finish(findings) {
            for deed in deeds {
                self.note_deed(deed, &task, &[], guest);
            }
        }
        self.causes.finish(guest.at, findings);
        self.indices.clear();
        self.processes.clear();
        for mut notes in self.programs.drain(..) {
            notes.seconds[1] = second(guest);
            let finding = Finding::new(notes::KIND, Severity::Info, guest.at, String::new());
            findings.report(finding.with_details(notes));
        }
    }
}

impl Learner {
    fn note_running(&mut self, guest: &Guest, memory: &Memory) -> Result<(), Fault> {
        for (task, program) in self.observer.start(guest, memory)? {
            let parent = task.parent()?.describe()?.pid;
            self.note_program(&task.describe()?, program, parent, guest);
        }
        for process in self.processes.values_mut() {
            process.has_served = true;
        }
        Ok(())
    }

    /// A process runs `program`, which the program of the process `origin` has led to.
    fn note_program(&mut self, task: &Task, program: Program, origin: u32, guest: &Guest) {
        let key = (self.processes.get(&origin).map(|it| it.program), program);
        self.processes.remove(&task.pid);
        if !self.indices.contains_key(&key) {
            if !EVENTS.allows(self.events + 1) {
                return;
            }
            self.events += 1;
            self.indices.insert(key.clone(), self.programs.len());
            self.programs.push(ProgramNotes {
                index: self.programs.len(),
                parent: key.0,
                program: key.1.clone(),
                name: task.comm.clone(),
                has_accepted: false,
                connections: 0,
                seconds: [second(guest); 2],
                uses: HashMap::new(),
            });
        }
        let process = Process {
            program: self.indices[&key],
            has_served: false,
        };
        self.keep(task.pid, process);
    }

    fn keep(&mut self, pid: u32, process: Process) {
        if PROCESSES.allows(self.processes.len() + 1) {
            self.processes.insert(pid, process);
        }
    }

    fn note_call(&mut self, call: &SystemCall, guest: &Guest) {
        let (Some(task), Some(name)) = (&call.task, syscalls::name(call)) else {
            return;
        };
        if let Work::Request(_) | Work::Unknown = self.observer.actor(task).work
            && let Some(process) = self.processes.get_mut(&task.pid)
        {
            process.has_served = true;
        }
        if RISKY.contains(&name) {
            let deed = Deed::new(Action("syscall", name.into()), call.at);
            self.note_deed(deed, task, &[], guest);
        } else if let Some(descriptor) = accepted(call, guest)
            && let Some(process) = self.processes.get(&task.pid)
        {
            let notes = &mut self.programs[process.program];
            notes.has_accepted = true;
            notes.connections += u64::from(self.observer.has_client(descriptor, guest));
        }
    }

    fn note(&mut self, event: &Event, guest: &Guest, memory: &Memory) -> Result<(), Fault> {
        let current = memory.current()?;
        let task = &current.describe()?;
        let observed = self.observer.observe(event, task, true, guest, memory)?;
        for deed in observed.deeds {
            let ids = match deed.makes_name {
                true => own_ids(current)?,
                false => Vec::new(),
            };
            self.note_deed(deed, task, &ids, guest);
        }
        if let Some(program) = observed.program {
            self.note_program(task, program, task.pid, guest);
        }
        let Event::Life(life) = *event else {
            return Ok(());
        };
        match (life?, self.processes.get(&task.pid)) {
            (&Life::Fork { child }, Some(&process)) => {
                self.keep(TaskStruct::at(memory, child).describe()?.pid, process);
            }
            (Life::Exit { last: true, .. }, _) => _ = self.processes.remove(&task.pid),
            _ => {}
        }
        Ok(())
    }

    /// `ids` are those of the process and its kin, which it may have put into a name that it makes.
    fn note_deed(&mut self, deed: Deed, task: &Task, ids: &[u32], guest: &Guest) {
        let Some(&process) = self.processes.get(&task.pid) else {
            return;
        };
        let occasion = match self.observer.actor(task).work {
            Work::Request(request) => Occasion::Request(request.at),
            Work::Unknown => Occasion::Request(deed.at),
            Work::Job(_) | Work::None => Occasion::Second(second(guest)),
        };
        let Action(verb, object) = deed.action;
        let seen = Use {
            occasion: (0, occasion),
            is_repeated: false,
            is_made: deed.makes_name,
            has_id: names::has_one_of(&object, ids),
            is_at_startup: !process.has_served && matches!(occasion, Occasion::Second(_)),
        };
        let uses = &mut self.programs[process.program].uses;
        let key = notes::event(verb, &object, deed.is_refused);
        if let Some(known) = uses.get_mut(&key) {
            known.merge(seen);
        } else if EVENTS.allows(self.events + 1) {
            self.events += 1;
            uses.insert(key, seen);
        }
    }
}

fn second(guest: &Guest) -> u64 {
    Duration::from_nanos(guest.time()).as_secs()
}

/// The descriptor of the connection that a call has accepted.
fn accepted(call: &SystemCall, guest: &Guest) -> Option<u32> {
    let known = Call::of(call, guest);
    let descriptor = known.descriptor(call.result);
    descriptor.filter(|_| known.inner.name.starts_with("accept"))
}

/// The IDs of a thread, its process and its parent, both outside and inside a PID namespace.
fn own_ids(task: TaskStruct) -> Result<Vec<u32>, Fault> {
    let mut ids = vec![task.describe()?.tid];
    for kin in [task, task.parent()?] {
        ids.push(kin.describe()?.pid);
        ids.extend(kin.namespace_pid()?);
    }
    // Every orphan's parent has it, and so does the first of any series.
    ids.retain(|&id| id != 1);
    Ok(ids)
}

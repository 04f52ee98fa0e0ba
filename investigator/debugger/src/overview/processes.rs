//! A pass that lists the processes that a debugger can follow.

use std::collections::HashMap;

use reprise_introspect::Role;
use reprise_pass::{
    Event, Fault, Finding, Findings, Guest, Life, Pass, PassInfo, Severity, Subscriptions, Task,
    limit,
};

use crate::Process;
use crate::subject::LOADER;

limit!(
    static PROCESSES = "debug-processes",
    100_000,
    "processes that `debug` can follow in one stretch",
    "later ones are seen only as part of the machine",
);

pub(super) const CENSUS: PassInfo = PassInfo {
    name: "debugger",
    about: "Lists the processes that ran",
    vets: false,
    options: |none| none,
    new: |_, _| Box::<Census>::default(),
};

#[derive(Default)]
struct Census {
    processes: Vec<Process>,
    /// Places in that list: of the newest for each ID, and of the last to run user code.
    newest: HashMap<u32, usize>,
    running: Option<usize>,
    /// The agent's last child to load a program, until that runs.
    launched: Option<u32>,
}

impl Pass for Census {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            returns_to_user: true,
            lives: true,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        if guest.cpu.cpl() == 3 {
            self.observe(&Event::ReturnToUser, guest, findings);
        }
    }

    /// A process that cannot be read cannot be followed either, and the vetting passes report that.
    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        self.close(guest);
        let _ = self.note(event, guest);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.close(guest);
        let mut processes = std::mem::take(self).processes;
        processes.sort_by_key(|process| process.first);
        for process in processes {
            let process = serde_json::to_value(process).expect("it is plain data");
            findings.report(
                Finding::new("process", Severity::Info, guest.at, String::new())
                    .with("process", process),
            );
        }
    }
}

impl Census {
    fn close(&mut self, guest: &Guest) {
        if let Some(running) = self.running.take() {
            self.processes[running].until = guest.at;
        }
    }

    fn note(&mut self, event: &Event, guest: &Guest) -> Result<(), Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(());
        };
        let current = memory.current()?;
        let task = current.describe()?;
        let known = self.newest.get(&task.pid).copied();
        match (event, current.mm()?, known) {
            (Event::Life(Ok(Life::Exec)), ..)
                if current.parent()?.describe()?.pid == Task::AGENT_PID =>
            {
                self.launched = Some(task.pid);
            }
            (Event::Life(Ok(Life::Exit { status, last: true })), _, Some(known)) => {
                self.processes[known].status = Some(status.0);
                self.newest.remove(&task.pid);
            }
            (Event::ReturnToUser, Some(mm), _) => {
                let space = mm.id()?;
                let word = if guest.cpu.bitness() == 64 { 8 } else { 4 };
                let known = known.filter(|&known| self.processes[known].space == space);
                let role = if guest.cpu.rip < LOADER && word == 4 {
                    current.role()?
                } else {
                    None
                };
                // What a DECREE program's loader did before it is of no interest.
                self.running =
                    known.filter(|&known| self.processes[known].is_decree || role.is_none());
                if self.running.is_none() && PROCESSES.allows(self.processes.len() + 1) {
                    let launched = self.launched.take_if(|pid| *pid == task.pid).is_some();
                    let process = Process {
                        pid: task.pid,
                        name: task.comm,
                        first: guest.at,
                        until: guest.at,
                        word,
                        is_decree: role.is_some(),
                        status: None,
                        space,
                        page_table: mm.page_table()?.0,
                        is_command: role.map_or(launched, |role| role == Role::Challenge(0)),
                    };
                    let place = known.unwrap_or(self.processes.len());
                    self.processes
                        .splice(place..known.map_or(place, |known| known + 1), [process]);
                    self.newest.insert(task.pid, place);
                    self.running = Some(place);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

//! A pass that lists the processes that a debugger can follow.

use std::collections::HashMap;

use reprise_decree::Role;
use reprise_pass::DecreeTask;
use reprise_pass::{
    Event, Fault, Finding, Findings, Guest, Life, Pass, PassInfo, Severity, Subscriptions, Task,
    limit,
};

use crate::Process;
use crate::subject::DECREE_LOADER_START;

limit!(
    static PROCESSES = "debug-processes",
    100_000,
    "processes that `debug` can follow in one gap-free range of a trace",
    "later processes can be debugged only with `monitor machine`",
);

/// Reports each [`Process`] as the `process` detail of a finding, when a stretch ends.
pub(super) const PROCESS_LISTER: PassInfo = PassInfo {
    name: "debugger",
    about: "Lists the processes that ran",
    vets: false,
    options: |none| none,
    new: |_, _| Box::<ProcessLister>::default(),
};

#[derive(Default)]
struct ProcessLister {
    processes: Vec<Process>,
    /// For each process ID, the index of its latest entry in `processes`.
    newest: HashMap<u32, usize>,
    /// The index of the process that last returned to user mode, until the next event.
    running: Option<usize>,
    /// The agent's last child to load a program, until that program runs.
    launched: Option<u32>,
}

impl Pass for ProcessLister {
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
        self.end_running(guest);
        let _ = self.update(event, guest);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.end_running(guest);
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

impl ProcessLister {
    /// Extends the lifetime of the process that was running up to this position.
    fn end_running(&mut self, guest: &Guest) {
        if let Some(running) = self.running.take() {
            self.processes[running].until = guest.at;
        }
    }

    fn update(&mut self, event: &Event, guest: &Guest) -> Result<(), Fault> {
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
                let word_size = if guest.cpu.bitness() == 64 { 8 } else { 4 };
                let known = known.filter(|&known| self.processes[known].space == space);
                let role = if guest.cpu.rip < DECREE_LOADER_START && word_size == 4 {
                    current.role()?
                } else {
                    None
                };
                // When the loader starts a DECREE program, the program replaces the loader's entry.
                self.running =
                    known.filter(|&known| self.processes[known].is_decree || role.is_none());
                if self.running.is_none() && PROCESSES.allows(self.processes.len() + 1) {
                    let launched = self.launched.take_if(|pid| *pid == task.pid).is_some();
                    let process = Process {
                        pid: task.pid,
                        name: task.comm,
                        first: guest.at,
                        until: guest.at,
                        word_size,
                        is_decree: role.is_some(),
                        status: None,
                        space,
                        page_table: mm.page_table()?.0,
                        is_command: role.map_or(launched, |role| role == Role::Challenge(0)),
                    };
                    let index = match known {
                        Some(index) => {
                            self.processes[index] = process;
                            index
                        }
                        None => {
                            self.processes.push(process);
                            self.processes.len() - 1
                        }
                    };
                    self.newest.insert(task.pid, index);
                    self.running = Some(index);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

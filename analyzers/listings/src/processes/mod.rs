//! The `processes` pass: the tree of processes over time.
//!
//! It lists those that are there when the replay begins, and then each fork, exec, change of user
//! and exit. Kernel threads are left out, and so are a process's further threads. It judges
//! nothing.

mod describe;

use clap::Args;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Life, Memory, Pass, PassInfo, Past,
    ProcessFilter, SeekError, Selection, Subscriptions,
};

pub const PASS: PassInfo = PassInfo {
    name: "processes",
    about: "Follows the tree of processes: each fork, exec, change of user and exit",
    vets: false,
    options: ProcessFilter::augment_args,
    new: |_, options| {
        Box::new(Processes {
            selection: Selection::new(options.get()),
            causes: Causes::default(),
        })
    },
};

struct Processes {
    selection: Selection,
    causes: Causes,
}

impl Pass for Processes {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            lives: true,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = guest.memory() else { return };
        match memory.processes() {
            Ok(processes) => processes.into_iter().for_each(|process| {
                let entry = self.entry(process, guest.at, describe::running);
                self.report(entry, guest.at, findings);
            }),
            Err(fault) => self.report(Err(fault), guest.at, findings),
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let (Event::Life(life), Some(memory)) = (event, guest.memory()) {
            let change = life.and_then(|life| self.change(life, &memory, guest.at));
            self.report(change, guest.at, findings);
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.selection.finish(guest);
        self.causes.finish(guest.at, findings);
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        self.selection.conclude(past, findings);
        Ok(())
    }
}

impl Processes {
    fn change(&mut self, life: &Life, memory: &Memory, at: u64) -> Result<Option<Finding>, Fault> {
        let current = memory.current()?;
        match *life {
            Life::Fork { child } => {
                let child = TaskStruct::at(memory, child);
                let ids = child.describe()?;
                if ids.pid == ids.tid {
                    self.entry(child, at, describe::fork)
                } else {
                    Ok(None)
                }
            }
            Life::Exec => self.entry(current, at, describe::exec),
            Life::Credentials(new) => match current.credentials()? {
                old if old == new => Ok(None),
                old => self.entry(current, at, |task, at| {
                    describe::credentials(task, at, old, new)
                }),
            },
            Life::Exit { status, last: true } => {
                self.entry(current, at, |task, at| describe::exit(task, at, status))
            }
            Life::Exit { .. } | Life::Signal(_) => Ok(None),
        }
    }

    /// What `describe` says of a task, if the task is of interest.
    fn entry(
        &mut self,
        task: TaskStruct,
        at: u64,
        describe: impl FnOnce(TaskStruct, u64) -> Result<Finding, Fault>,
    ) -> Result<Option<Finding>, Fault> {
        let ids = task.describe()?;
        if task.is_kernel_thread()? || !self.selection.admits(Some(&ids)) {
            return Ok(None);
        }
        describe(task, at).map(Some)
    }

    fn report(&mut self, found: Result<Option<Finding>, Fault>, at: u64, findings: &mut Findings) {
        match found {
            Ok(finding) => finding
                .into_iter()
                .for_each(|finding| findings.report(finding)),
            Err(fault) => {
                let finding =
                    Finding::unreadable(at, "some processes or their events are missed", fault);
                self.causes.report_fault(fault, finding, findings);
            }
        }
    }
}

//! What one replay of the whole trace tells a debugger: its stretches, its processes and its
//! findings. The store's cache keeps that, so that the trace opens at once the next time.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use reprise_decree::Role;
use reprise_evidence::Bookmark;
use reprise_pass::{
    Analyzer, DecreeTask, Event, Fault, Finding, Findings, Guest, Life, Pass, PassInfo, Severity,
    Subscriptions, Task, limit,
};
use reprise_schema::Trace;
use reprise_store::Store;
use serde::{Deserialize, Serialize};

use crate::findings::Shortlist;
use crate::subject::LOADER;
use crate::{Result, Subject, limits_reached};

limit!(
    static PROCESSES = "debug-processes",
    100_000,
    "processes that `debug` can follow in one stretch",
    "later ones are seen only as part of the machine",
);

const CENSUS: PassInfo = PassInfo {
    name: "debugger",
    about: "Lists the processes that ran",
    vets: false,
    options: |none| none,
    new: |_, _| Box::<Census>::default(),
};

/// One program's run in one process. After an `exec`, or a gap in the replay, it is another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// The guest's text.
    pub name: String,
    /// The position of its first instruction, and one that is after its last.
    pub first: u64,
    pub until: u64,
    /// The bytes in one of its words.
    pub word: u8,
    pub is_decree: bool,
    /// As `wait` gave it, if the process ended in this program.
    pub status: Option<u32>,
    /// The kernel's number for its address space, and its top page table.
    pub(crate) space: u64,
    pub(crate) page_table: u64,
    /// Whether it is what the recording was asked to run.
    is_command: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The positions of each unbroken stretch.
    pub stretches: Vec<RangeInclusive<u64>>,
    /// In the order of their first instructions.
    pub processes: Vec<Process>,
    pub findings: Vec<Bookmark>,
    /// A sentence for each limit that was reached in taking it.
    #[serde(default)]
    pub limits: BTreeSet<String>,
}

impl Survey {
    /// The last that was taken of this trace with these passes.
    pub fn cached(store: &Store, trace: &Trace, passes: &[PassInfo]) -> Option<Self> {
        serde_json::from_slice(&store.cached(&key(trace, passes)?)?).ok()
    }

    pub fn take(
        analyzer: &mut Analyzer,
        store: &Store,
        trace: &Trace,
        passes: &[PassInfo],
    ) -> Result<Self> {
        let mut processes = Vec::new();
        let mut shortlist = Shortlist::default();
        let mut limits = BTreeSet::new();
        let report = analyzer.analyze(
            trace,
            &[passes, &[CENSUS]].concat(),
            &mut |pass, mut finding| {
                if finding.kind == "limit" {
                    limits.insert(finding.message);
                } else if pass == CENSUS.name {
                    let process = finding.details.remove("process");
                    processes.extend(
                        process.and_then(|process| serde_json::from_value::<Process>(process).ok()),
                    );
                } else {
                    shortlist.add(&finding);
                }
            },
        )?;
        limits.extend(limits_reached());
        // Where a gap counts no instructions, its count names the state before it.
        let starts = [report.start]
            .into_iter()
            .chain(report.gaps.iter().map(|(_, resumed)| resumed.at + 1));
        let ends = report
            .gaps
            .iter()
            .map(|(divergence, _)| divergence.at)
            .chain([report.instructions]);
        let stretches = starts
            .zip(ends)
            .map(|(start, end)| start..=end)
            .filter(|all| !all.is_empty());
        let mut survey = Self {
            stretches: stretches.collect(),
            processes,
            findings: Vec::new(),
            limits,
        };
        let challenge = survey
            .command()
            .filter(|process| process.is_decree)
            .map(|process| process.pid);
        survey.findings = shortlist.into_bookmarks(challenge);
        if let Some(key) = key(trace, passes) {
            store.cache(
                &key,
                &serde_json::to_vec(&survey).expect("it is plain data"),
            );
        }
        Ok(survey)
    }

    /// The recorded command or challenge. If the trace lacks its start, the oldest process that
    /// runs.
    pub fn command(&self) -> Option<&Process> {
        let others = || {
            self.processes
                .iter()
                .filter(|process| process.pid != Task::AGENT_PID)
        };
        others().min_by_key(|process| (!process.is_command, !process.is_decree, process.pid))
    }

    /// What a process goes on as, after an `exec` or a gap.
    pub(crate) fn successor(&self, subject: &Subject) -> Option<&Process> {
        let old = subject
            .process()
            .filter(|process| process.status.is_none())?;
        self.processes
            .iter()
            .find(|new| new.pid == old.pid && new.first > old.first)
    }

    /// Of those that have this ID or name, the last to start by `at`, or else the first.
    pub fn process(&self, wanted: &str, at: u64) -> Option<&Process> {
        // The kernel keeps only 15 bytes of a name.
        let pid = wanted.parse::<u32>().ok();
        let name = &wanted[..wanted.floor_char_boundary(15)];
        let named = || {
            self.processes
                .iter()
                .filter(|process| pid.map_or(process.name == name, |pid| process.pid == pid))
        };
        // Where a gap counts no instructions, its count names the state before it.
        let is_gap = self.stretches.iter().any(|stretch| *stretch.end() == at);
        named()
            .rfind(|process| process.first + u64::from(is_gap) <= at)
            .or_else(|| named().next())
    }
}

fn key(trace: &Trace, passes: &[PassInfo]) -> Option<String> {
    let names: Vec<_> = passes.iter().map(|pass| pass.name).collect();
    Some(format!(
        "survey {} {} {names:?}",
        trace.hash().ok()?,
        reprise_version::current()
    ))
}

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

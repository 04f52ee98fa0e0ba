//! Following every process that runs the model's program, and saying what comes of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use reprise_pass::structures::{File, Inode, Structure, TaskStruct, Version};
use reprise_pass::syscalls;
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Life, Linux, Memory, Severity, Subscriptions,
    Task, VirtAddr, Watches, Watchlist, limit,
};

use crate::behavior::actions::SecurityHooks;
use crate::behavior::data::Watched;
use crate::behavior::details::{BehavedDetails, DeviationDetails, ResourceDetails};
use crate::behavior::model::{Cause, Model};
use crate::behavior::process::{Process, Step};
use crate::behavior::thread::{Deviation, Thread};

limit!(
    static PROCESSES = "modelled-processes",
    1 << 13,
    "processes that run a model's program at once",
    "`behavior` does not check further ones",
);
/// With this many, only those that a thread has yet to return to are kept.
const RETURNS_CACHED: usize = 1 << 12;
/// With this many, all are forgotten, and each is compared again when it is next used.
const VERSIONS_CACHED: usize = 1 << 12;

/// Checks the processes of the model's program against the model.
pub struct Monitor {
    pub model: Arc<Model>,
    hooks: Result<SecurityHooks, &'static str>,
    processes: BTreeMap<u32, Process>,
    returns: BTreeSet<VirtAddr>,
    watched: Arc<Watchlist>,
    files: HashSet<Version>,
    /// Components that have ended as they should, symbols that have been found, and whether the
    /// program has run.
    behaved: BTreeSet<usize>,
    found: Option<HashSet<String>>,
    has_run: bool,
    /// Critical data, by its index in the model: that which has been watched, and why some could
    /// not be found.
    watched_data: BTreeSet<usize>,
    missing_data: BTreeMap<usize, String>,
    causes: Causes,
}

/// Whether a file differs from a resource's good copy. One of another size need not be read.
fn differs(inode: Inode, resource: &Cause) -> Result<bool, Fault> {
    let size = inode.size()?;
    if resource.good_size != Some(size) {
        return Ok(true);
    }
    let mut contents = vec![0; size as usize];
    inode.read(0, &mut contents)?;
    Ok(resource
        .good
        .as_ref()
        .is_some_and(|(_, hash)| *hash != blake3::hash(&contents).to_string()))
}

fn unchecked(at: u64, why: impl Display) -> Finding {
    Finding::unchecked(
        "unchecked",
        at,
        format!("the model is not fully checked: {why}"),
    )
}

impl Monitor {
    pub fn new(linux: Option<&Linux>, model: Arc<Model>) -> Self {
        Self {
            model,
            hooks: SecurityHooks::new(linux),
            processes: BTreeMap::new(),
            returns: BTreeSet::new(),
            watched: Arc::default(),
            files: HashSet::new(),
            behaved: BTreeSet::new(),
            found: None,
            has_run: false,
            watched_data: BTreeSet::new(),
            missing_data: BTreeMap::new(),
            causes: Causes::default(),
        }
    }

    pub fn report_fault(&mut self, fault: Fault, guest: &Guest, findings: &mut Findings) {
        self.causes
            .report_fault(fault, unchecked(guest.at, fault), findings);
    }

    pub fn subscriptions(&self) -> Subscriptions {
        let all = || self.processes.values();
        if all().next().is_none() {
            return Subscriptions {
                lives: true,
                ..Subscriptions::default()
            };
        }
        let functions = all()
            .flat_map(|process| process.functions.keys())
            .chain(&self.returns)
            .copied();
        Subscriptions {
            lives: true,
            addresses: functions
                .chain(self.hooks.iter().flat_map(SecurityHooks::addresses))
                .collect(),
            // A library's symbols come with an `mmap`.
            system_calls: self.model.calls.iter().any(|call| call.0 == "syscall")
                || all().any(|process| process.symbols.len() < self.model.symbols.len()),
            returns_to_user: !self.model.data.is_empty()
                || all().any(|process| process.threads.is_empty()),
            accesses: Watches {
                writes: vec![Arc::clone(&self.watched)],
                ..Watches::default()
            },
            ..Subscriptions::default()
        }
    }

    fn rewatch(&mut self, findings: &mut Findings) {
        let spans = self
            .processes
            .values()
            .flat_map(|process| process.data.values())
            .flat_map(Watched::spans);
        let watched = Watchlist::from_iter(spans.filter(|span| !span.is_empty()));
        if watched != *self.watched {
            self.watched = watched.into();
        }
        self.watched_data.extend(
            self.processes
                .values()
                .flat_map(|process| process.data.keys()),
        );
        findings.resubscribe();
    }

    /// A process that is running already is taken up when it next runs.
    pub fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = guest.memory() else { return };
        let all = memory.processes().and_then(|all| {
            all.into_iter()
                .try_for_each(|task| self.admit(task, guest.at, findings))
        });
        if let Err(fault) = all {
            self.report_fault(fault, guest, findings);
        }
        self.rewatch(findings);
    }

    /// Follows it, if its program is the model's.
    fn admit(&mut self, task: TaskStruct, at: u64, findings: &mut Findings) -> Result<(), Fault> {
        let who = task.describe()?;
        let file = task.mm()?.map(|mm| mm.program()).transpose()?.flatten();
        self.processes.remove(&who.pid);
        if let Some((file, path)) = file
            .map(|file| task.path_of(file).map(|path| (file, path)))
            .transpose()?
            && self.model.program.has(&path)
        {
            self.has_run = true;
            self.keep(who.pid, Process::default());
            self.note_file(file, &path, &who, at, findings)?;
        }
        Ok(())
    }

    fn keep(&mut self, pid: u32, process: Process) {
        if PROCESSES.allows(self.processes.len() + 1) {
            self.processes.insert(pid, process);
        }
    }

    fn await_return(&mut self, address: VirtAddr) {
        if self.returns.len() >= RETURNS_CACHED {
            let threads = self
                .processes
                .values()
                .flat_map(|process| process.threads.values());
            self.returns = threads.flat_map(Thread::return_addresses).collect();
        }
        self.returns.insert(address);
    }

    /// Compares each new version of a file with its good copy, if it has one.
    fn note_file(
        &mut self,
        file: File,
        path: &str,
        task: &Task,
        at: u64,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let mut causes = self
            .model
            .causes
            .iter()
            .filter(|cause| cause.good.is_some());
        let Some(cause) =
            causes.find(|cause| cause.path.as_ref().is_some_and(|paths| paths.has(path)))
        else {
            return Ok(());
        };
        let inode = file.inode()?;
        if self.files.len() == VERSIONS_CACHED {
            self.files.clear();
        }
        if self.files.insert(inode.version()?) {
            let differs = differs(inode, cause)?;
            let (severity, how) = if differs {
                (Severity::Warning, "differs from")
            } else {
                (Severity::Info, "is the same as")
            };
            let finding = Finding::new(
                "resource",
                severity,
                at,
                format!("{path} {how} its good copy"),
            )
            .of(Some(task));
            findings.report(finding.with_details(ResourceDetails {
                resource: &cause.name,
                differs,
            }));
        }
        Ok(())
    }

    pub fn observe(
        &mut self,
        event: &Event,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let current = memory.current()?;
        let model = Arc::clone(&self.model);
        let task = current.describe()?;
        let mut step = Step {
            model: &model,
            guest,
            tid: task.tid,
            ended: Vec::new(),
            returns_to: None,
            has_changed: false,
            missing: Vec::new(),
        };
        let mut pid = task.pid;
        let mut pc = VirtAddr(guest.cpu.rip);
        let outcome = match *event {
            Event::Life(life) => self
                .note_life(life?, &task, memory, &mut step, findings)
                .map(Ok)?,
            Event::Access(executed, access) => {
                pc = executed.map_or(pc, |executed| executed.pc());
                // After a fork, two processes share a page until one has a copy.
                let is_own = |process: &Process| {
                    process
                        .data
                        .values()
                        .flat_map(|it| it.spans())
                        .any(|it| it.contains(&access.physical))
                };
                let own = self
                    .processes
                    .get(&task.pid)
                    .filter(|_| executed.is_some())
                    .is_some_and(is_own);
                let mut all = self
                    .processes
                    .iter_mut()
                    .filter(|(other, _)| !own || **other == task.pid);
                all.try_for_each(|(&other, process)| {
                    pid = other;
                    process.store(
                        access,
                        Some(task.tid).filter(|_| executed.is_some() && other == task.pid),
                        &model,
                    )
                })
            }
            _ => self.note_step(event, &task, memory, &mut step, findings)?,
        };
        self.behaved.extend(step.ended);
        self.missing_data.extend(step.missing);
        if let Some(address) = step
            .returns_to
            .filter(|address| !self.returns.contains(address))
        {
            self.await_return(address);
            step.has_changed = true;
        }
        if let Err(Deviation {
            component,
            what,
            expected,
        }) = outcome
        {
            let pc = if guest.cpu.cpl() == 3 {
                pc
            } else {
                VirtAddr(current.user_registers()?.rip)
            };
            let name = &*model.components[component].name;
            let symbol = guest.symbolize(pc).map(|it| it.to_string());
            let place = symbol
                .as_ref()
                .map(|symbol| format!(" at {symbol}"))
                .unwrap_or_default();
            let message = format!("in `{name}`{place}, {what}; the model expects {expected}");
            let finding =
                Finding::new("deviation", Severity::Alert, guest.at, message).by(Some(&task), pc);
            findings.report(finding.with_details(DeviationDetails {
                component: name,
                expected,
                symbol,
            }));
            step.has_changed |= self.processes.remove(&pid).is_some();
        }
        if step.has_changed {
            self.rewatch(findings);
        }
        Ok(())
    }

    fn note_life(
        &mut self,
        life: &Life,
        task: &Task,
        memory: &Memory,
        step: &mut Step,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let before = self.processes.len();
        match (life, self.processes.get_mut(&task.pid)) {
            (Life::Exec, known) => {
                step.has_changed = known.is_some();
                self.admit(memory.current()?, step.guest.at, findings)?;
                self.begin_following(task.pid, false, memory, step)?;
            }
            // A new thread is in no component, and a new process is where its parent was.
            (&Life::Fork { child }, Some(parent)) => {
                let child = TaskStruct::at(memory, child).describe()?;
                if child.pid != task.pid {
                    let threads = [(
                        child.tid,
                        parent.threads.get(&task.tid).cloned().unwrap_or_default(),
                    )]
                    .into();
                    let process = Process {
                        threads,
                        ..parent.clone()
                    };
                    self.keep(child.pid, process);
                }
            }
            (Life::Exit { last: true, .. }, Some(_)) => _ = self.processes.remove(&task.pid),
            (Life::Exit { .. }, Some(process)) if process.threads.len() > 1 => {
                _ = process.threads.remove(&task.tid)
            }
            _ => {}
        }
        step.has_changed |= self.processes.len() != before;
        Ok(())
    }

    /// Finds the running process's symbols and data. If it `is_old`, all its data is there by now.
    fn begin_following(
        &mut self,
        pid: u32,
        is_old: bool,
        memory: &Memory,
        step: &mut Step,
    ) -> Result<(), Fault> {
        let Some(process) = self.processes.get_mut(&pid) else {
            return Ok(());
        };
        process.threads.entry(step.tid).or_default();
        process.find_symbols(memory, step)?;
        process.watch(|after| is_old || after.is_none(), step);
        self.found
            .get_or_insert_default()
            .extend(process.symbols.keys().cloned());
        Ok(())
    }

    fn note_step(
        &mut self,
        event: &Event,
        task: &Task,
        memory: &Memory,
        step: &mut Step,
        findings: &mut Findings,
    ) -> Result<Result<(), Deviation>, Fault> {
        let Some(process) = self.processes.get(&task.pid) else {
            return Ok(Ok(()));
        };
        let is_old = process.threads.is_empty();
        let has_mapped = match event {
            Event::SystemCall(call) => matches!(syscalls::name(call), Some("mmap" | "mmap2")),
            _ => false,
        };
        if is_old || has_mapped && process.symbols.len() < step.model.symbols.len() {
            self.begin_following(task.pid, is_old, memory, step)?;
            step.has_changed |= is_old;
        }
        let actions = match (event, &self.hooks) {
            (&Event::Address(address), Ok(hooks)) => hooks.at(address, step.guest, memory)?,
            _ => Vec::new(),
        };
        for (action, file) in &actions {
            file.map_or(Ok(()), |file| {
                self.note_file(file, &action.1, task, step.guest.at, findings)
            })?;
        }
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return Ok(Ok(()));
        };
        Ok(match *event {
            Event::Address(address) if step.guest.cpu.cpl() == 3 => process.reach(address, step),
            Event::SystemCallEntry(call) => process.system_call(call, false, step),
            Event::SystemCall(call) if call.task.as_ref() == Some(task) => {
                process.system_call(call, true, step)
            }
            Event::ReturnToUser => process.resume(step),
            _ => actions
                .iter()
                .try_for_each(|(action, _)| process.permit(action, step)),
        })
    }

    /// What it could not check in the whole replay.
    fn omissions(&self) -> Vec<String> {
        if let Err(name) = self.hooks {
            return vec![format!("the kernel has no `{name}` that Reprise can find")];
        }
        if !self.has_run {
            return vec![format!("no process ran {}", self.model.program.text())];
        }
        let is_missing = |name: &String| {
            self.found
                .as_ref()
                .is_some_and(|found| !found.contains(name))
        };
        let symbols = self
            .model
            .symbols
            .iter()
            .filter(|(name, _)| is_missing(name));
        let symbols = symbols.map(|(name, line)| {
            format!("the symbol `{name}`, on its line {line}, is unknown to the program")
        });
        let data = self
            .missing_data
            .iter()
            .filter(|(place, _)| !self.watched_data.contains(place));
        let data = data.map(|(&place, why)| {
            format!(
                "`{}` was never watched, because {why}",
                self.model.data[place].name
            )
        });
        symbols.chain(data).collect()
    }

    pub fn finish(&mut self, at: u64, findings: &mut Findings) {
        self.causes.finish(at, findings);
        for why in self.omissions() {
            findings.report(unchecked(at, why));
        }
        let names = Vec::from_iter(
            std::mem::take(&mut self.behaved)
                .into_iter()
                .map(|it| &*self.model.components[it].name),
        );
        if !names.is_empty() {
            let message = format!(
                "these components have run as the model says: {}",
                names.join(", ")
            );
            findings.report(
                Finding::new("behaved", Severity::Info, at, message)
                    .with_details(BehavedDetails { components: names }),
            );
        }
        self.processes.clear();
    }
}

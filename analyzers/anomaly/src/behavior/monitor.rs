//! Holding the processes of one service to its model, and saying what comes of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use reprise_pass::network::Work;
use reprise_pass::structures::{Inode, Structure, TaskStruct};
use reprise_pass::syscalls;
use reprise_pass::{
    Access, Event, Fault, Finding, Findings, Guest, Life, Memory, Severity, Subscriptions, Task,
    VirtAddr, Watchlist,
};

use crate::behavior::alerts::{Alerts, Sighting};
use crate::behavior::copies::Compared;
use crate::behavior::data::Watched;
use crate::behavior::details::BehavedDetails;
use crate::behavior::deviation::Deviation;
use crate::behavior::kept_open::KeptOpen;
use crate::behavior::model::{Action, Model};
use crate::behavior::observer::{Actor, Deed, Observed, Program};
use crate::behavior::process::Step;
use crate::behavior::thread::Thread;
use crate::behavior::tree::{Admission, Role, Tree};

/// With this many, only those that a thread has yet to return to are kept.
const RETURNS_CACHED: usize = 1 << 12;

pub struct Monitor {
    pub model: Arc<Model>,
    pub tree: Tree,
    pub alerts: Alerts,
    returns: BTreeSet<VirtAddr>,
    watched: Arc<Watchlist>,
    compared: Compared,
    kept_open: KeptOpen,
    /// Components that have ended as they should, and symbols that have been found.
    behaved: BTreeSet<usize>,
    found: Option<HashSet<String>>,
    /// The model's program and peers that no process has run yet, by their patterns.
    absent: BTreeSet<String>,
    /// Critical data, by its index in the model: that which has been watched, and why some could
    /// not be found.
    watched_data: BTreeSet<usize>,
    missing_data: BTreeMap<usize, String>,
}

pub fn unchecked(at: u64, why: impl Display) -> Finding {
    let message = format!("the model is not fully checked: {why}");
    Finding::unchecked("unchecked", at, message)
}

impl Monitor {
    pub fn new(model: Arc<Model>) -> Self {
        Self {
            absent: model.servers().map(|it| it.text().into()).collect(),
            model,
            tree: Tree::default(),
            alerts: Alerts::default(),
            returns: BTreeSet::new(),
            watched: Arc::default(),
            compared: Compared::default(),
            kept_open: KeptOpen::default(),
            behaved: BTreeSet::new(),
            found: None,
            watched_data: BTreeSet::new(),
            missing_data: BTreeMap::new(),
        }
    }

    /// Whether the model looks inside its program, and so needs more than the observer is shown.
    fn looks_inside(&self) -> bool {
        !self.model.symbols.is_empty() || !self.model.data.is_empty()
    }

    /// Whether an event can matter, other than by what the observer makes of it.
    pub fn needs(&self, event: &Event) -> bool {
        let is_named = |name| self.model.system_calls.contains(name);
        match event {
            Event::Packet(_) => false,
            _ if self.looks_inside() => true,
            Event::SystemCallEntry(call) | Event::SystemCall(call) => {
                syscalls::name(call).is_some_and(is_named)
            }
            _ => false,
        }
    }

    pub fn subscribe(&self, wanted: &mut Subscriptions) {
        wanted.addresses.extend(self.kept_open.hook);
        let all = || self.tree.main_processes();
        if !self.looks_inside() || all().next().is_none() {
            return;
        }
        let functions = all().flat_map(|process| process.functions.keys());
        wanted.addresses.extend(functions.chain(&self.returns));
        wanted.returns_to_user |=
            !self.model.data.is_empty() || all().any(|process| process.threads.is_empty());
        wanted.accesses.writes.push(Arc::clone(&self.watched));
    }

    pub fn rewatch(&mut self, findings: &mut Findings) {
        if !self.looks_inside() {
            return;
        }
        let data = || self.tree.main_processes().flat_map(|it| &it.data);
        let spans = data().map(|(_, watched)| watched).flat_map(Watched::spans);
        let watched = Watchlist::from_iter(spans.filter(|span| !span.is_empty()));
        if watched != *self.watched {
            self.watched = watched.into();
        }
        self.watched_data.extend(data().map(|(index, _)| index));
        findings.resubscribe();
    }

    /// Follows a process that runs `program`, if the model covers it.
    pub fn admit(
        &mut self,
        actor: Actor,
        program: &Program,
        origin: u32,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<Admission, Fault> {
        let model = Arc::clone(&self.model);
        let is_descended = self.tree.has(origin);
        let admission = self.tree.admit(actor, program, is_descended, &model);
        for path in program.paths().filter(|_| admission == Admission::Followed) {
            for server in model.servers().filter(|it| it.has(path)) {
                self.absent.remove(server.text());
            }
            if model.resource_with_copy(path).is_some()
                && let Some(memory) = guest.memory()
                && let Some(inode) = memory.look_up(path).target?.and_then(|it| it.inode())
            {
                self.compare(inode, path, actor, guest.at, findings)?;
            }
        }
        Ok(admission)
    }

    fn compare(
        &mut self,
        inode: Inode,
        path: &str,
        actor: Actor,
        at: u64,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        if let Some(resource) = self.model.resource_with_copy(path)
            && let Some(finding) = self.compared.compare(inode, path, resource, actor, at)?
        {
            findings.report(finding);
        }
        Ok(())
    }

    /// Takes an event of the running thread, and what the observer has made of it.
    pub fn observe(
        &mut self,
        event: &Event,
        observed: &Observed,
        actor: Actor,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let task = actor.task;
        if let Event::Access(executed, access) = *event {
            self.store(access, executed.map(|it| it.pc()), actor, guest);
            return Ok(());
        }
        if !self.tree.has(task.pid) {
            if let Event::Life(Err(fault)) = *event {
                return Err(fault);
            }
            // It may have been followed until it loaded this program.
            if observed.program.is_some() {
                self.rewatch(findings);
            }
            return Ok(());
        }
        if let Some((file, path)) = &observed.opened {
            self.kept_open.replace(*file);
            self.compare(file.inode()?, path, actor, guest.at, findings)?;
        }
        let hook = self.kept_open.hook;
        self.judge(&observed.deeds, actor, guest);
        if self.kept_open.hook != hook {
            findings.resubscribe();
        }
        if let Event::Address(address) = *event
            && matches!(actor.work, Work::Request(_) | Work::Unknown)
            && let Some(deed) = self.kept_open.read_at(address, guest, memory)?
        {
            self.judge(&[deed], actor, guest);
        }

        let model = Arc::clone(&self.model);
        let mut step = Step::new(&model, guest, task.tid);
        match *event {
            Event::Life(life) => self.live(life?, task, memory, &mut step)?,
            _ => self.step(event, task, memory, &mut step)?,
        }
        for deviation in step.deviations {
            self.report(deviation, task.pid, actor, None, guest);
        }
        if self.tree.get(task.pid).is_some_and(|it| !it.has_deviated) {
            self.behaved.extend(step.ended);
        }
        self.missing_data.extend(step.missing);
        if let Some(address) = step.returns_to.filter(|it| !self.returns.contains(it)) {
            self.await_return(address);
            step.has_changed = true;
        }
        if step.has_changed {
            self.rewatch(findings);
        }
        Ok(())
    }

    /// Holds the deeds of one call to the model.
    pub fn judge(&mut self, deeds: &[Deed], actor: Actor, guest: &Guest) {
        let Task { pid, tid, .. } = *actor.task;
        for deed in deeds {
            let Some(member) = self.tree.get(pid) else {
                return;
            };
            let session = actor.work.request().map(|it| it.session);
            let deed = &Deed {
                is_for_client: session.is_some() && session != member.started_for,
                ..deed.clone()
            };
            let Some(deviation) = member.role.permit(deed, tid, &self.model) else {
                continue;
            };
            let runs = deed.action.0 == "run";
            if runs && !deed.is_refused {
                member.strayed_at.get_or_insert(pid);
            }
            if actor.work.request().is_some() {
                self.kept_open.add(deed, guest);
            }
            self.report(deviation, pid, actor, None, guest);
            // The rest are that program's interpreters.
            if runs {
                return;
            }
        }
    }

    /// `pc` is that of the instruction that stored, unless a device did.
    fn store(&mut self, access: &Access, pc: Option<VirtAddr>, actor: Actor, guest: &Guest) {
        let writer = pc.map(|_| actor.task);
        // After a fork, two processes share a page until one has a copy.
        let own = writer.map(|it| it.pid).filter(|&pid| {
            let process = self.tree.main_process(pid);
            process.is_some_and(|it| it.watches(access.physical))
        });
        let mut deviations = Vec::new();
        for (pid, process) in self.tree.main_processes_mut() {
            if own.is_none_or(|own| own == pid) {
                let tid = writer.filter(|it| it.pid == pid).map(|it| it.tid);
                let found = process.store(access, tid, &self.model);
                deviations.extend(found.into_iter().map(|it| (pid, it)));
            }
        }
        for (pid, deviation) in deviations {
            let work = if pc.is_some() {
                actor.work
            } else {
                &Work::Unknown
            };
            self.report(deviation, pid, Actor { work, ..actor }, pc, guest);
        }
    }

    /// The process `pid` has deviated, through what `actor` did at `pc` or else where it is now.
    fn report(
        &mut self,
        deviation: Deviation,
        pid: u32,
        actor: Actor,
        pc: Option<VirtAddr>,
        guest: &Guest,
    ) {
        let Some(member) = self.tree.get(pid) else {
            return;
        };
        member.has_deviated = true;
        let describe = || {
            let pc = user_pc(actor.task, pc, guest);
            let symbol = pc.and_then(|pc| guest.symbolize(pc));
            let symbol = symbol.map(|it| it.to_string());
            Sighting {
                at: deviation.deed.as_ref().map_or(guest.at, |deed| deed.at),
                task: actor.task.clone(),
                pc,
                sentence: deviation.sentence(symbol.as_deref(), &self.model),
                details: deviation.details(&member.program, symbol, &self.model),
            }
        };
        let culprit = member.strayed_at.unwrap_or(pid);
        let identity = deviation.identity();
        self.alerts
            .add(actor.work, culprit, identity, guest.time(), describe);
    }

    fn await_return(&mut self, address: VirtAddr) {
        if self.returns.len() >= RETURNS_CACHED {
            let processes = self.tree.main_processes();
            let threads = processes.flat_map(|process| process.threads.values());
            self.returns = threads.flat_map(Thread::return_addresses).collect();
        }
        self.returns.insert(address);
    }

    fn live(
        &mut self,
        life: &Life,
        task: &Task,
        memory: &Memory,
        step: &mut Step,
    ) -> Result<(), Fault> {
        match *life {
            Life::Exec => self.begin_following(task.pid, false, memory, step)?,
            Life::Fork { child } => {
                let child = TaskStruct::at(memory, child).describe()?;
                self.tree.fork(task, &child);
            }
            Life::Exit { last, .. } => self.tree.exit(task, last),
            _ => return Ok(()),
        }
        step.has_changed = true;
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
        let Some(process) = self.tree.main_process(pid) else {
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

    /// Moves the running thread through the model's components.
    fn step(
        &mut self,
        event: &Event,
        task: &Task,
        memory: &Memory,
        step: &mut Step,
    ) -> Result<(), Fault> {
        let Some(member) = self.tree.get(task.pid) else {
            return Ok(());
        };
        let Role::Main(process) = &member.role else {
            if let Event::SystemCallEntry(call) = event
                && let Some(name) = syscalls::name(call)
            {
                let deed = Deed::new(Action("syscall", name.into()), call.at);
                let deviation = member.role.permit(&deed, task.tid, step.model);
                step.deviations.extend(deviation);
            }
            return Ok(());
        };
        let is_old = process.threads.is_empty();
        // A library's symbols come with an `mmap`.
        let has_mapped = match event {
            Event::SystemCall(call) => matches!(syscalls::name(call), Some("mmap" | "mmap2")),
            _ => false,
        };
        if is_old || has_mapped && process.symbols.len() < step.model.symbols.len() {
            self.begin_following(task.pid, is_old, memory, step)?;
            step.has_changed |= is_old;
        }
        let Some(process) = self.tree.main_process(task.pid) else {
            return Ok(());
        };
        match *event {
            Event::Address(address) if step.guest.cpu.cpl() == 3 => process.reach(address, step),
            Event::SystemCallEntry(call) => process.system_call(call, false, step),
            Event::SystemCall(call) if call.task.as_ref() == Some(task) => {
                process.system_call(call, true, step);
            }
            Event::ReturnToUser => process.resume(step),
            _ => {}
        }
        Ok(())
    }

    /// What it could not check in the whole replay.
    fn omissions(&self) -> Vec<String> {
        let absent = self.absent.iter().map(|it| format!("no process ran {it}"));
        let is_missing = |name| self.found.as_ref().is_some_and(|it| !it.contains(name));
        let symbols = self.model.symbols.iter();
        let symbols = symbols.filter(|(name, _)| is_missing(*name));
        let symbols = symbols.map(|(name, line)| {
            format!("the program has no symbol `{name}`, which line {line} of the model uses")
        });
        let data = self.missing_data.iter();
        let data = data.filter(|(place, _)| !self.watched_data.contains(place));
        let data = data.map(|(&place, why)| {
            let name = &self.model.data[place].name;
            format!("`{name}` was never watched, because {why}")
        });
        let idle = self.model.idle_prohibitions.iter().map(|(rule, line)| {
            format!(
                "`{rule}`, on line {line} of the model, prohibits nothing, because a path must \
                 begin with `/`"
            )
        });
        absent.chain(symbols).chain(data).chain(idle).collect()
    }

    pub fn finish(&mut self, at: u64, findings: &mut Findings) {
        self.alerts.raise(u64::MAX, findings);
        for why in self.omissions() {
            findings.report(unchecked(at, why));
        }
        let behaved = std::mem::take(&mut self.behaved).into_iter();
        let names = Vec::from_iter(behaved.map(|it| &*self.model.components[it].name));
        if !names.is_empty() {
            let message = format!(
                "these components behaved as the model specifies: {}",
                names.join(", ")
            );
            findings.report(
                Finding::new("behaved", Severity::Info, at, message)
                    .with_details(BehavedDetails { components: names }),
            );
        }
        self.tree = Tree::default();
    }
}

/// Where a task is in its program, if it is the running one. `pc` is its last instruction.
fn user_pc(task: &Task, pc: Option<VirtAddr>, guest: &Guest) -> Option<VirtAddr> {
    let memory = guest.memory()?;
    let current = memory.current().ok()?;
    if current.address != task.address {
        None
    } else if guest.cpu.cpl() == 3 {
        Some(pc.unwrap_or(VirtAddr(guest.cpu.rip)))
    } else {
        Some(VirtAddr(current.user_registers().ok()?.rip))
    }
}

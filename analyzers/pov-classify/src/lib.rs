//! The `pov-classify` pass: what a hostile client achieved, and which bug let it.
//!
//! As the replay runs, it reports the [crashes] of any process, and takes notes: of a
//! [contest](contest) session's DECREE programs, or, given a flag, of ordinary Linux
//! [services](service). For those it then [explains](explain) each crash or leak, by going back
//! over the instructions that led there. Its verdict on a PoV comes from the replay alone, except
//! that the negotiation of a PoV in XML is read from the trace's notes.
#![forbid(unsafe_code)]

mod causes;
mod contest;
mod control;
mod crashes;
mod explain;
mod injection;
mod layout;
mod service;
mod site;
mod traffic;
mod unwind;

use std::sync::Arc;

pub use causes::{CauseGroups, References};
use clap::Args;
use contest::Session;
use control::HijackDetector;
use crashes::{Crashes, Delivery};
#[doc(hidden)]
pub use injection::{Decoded, syntax};
use reprise_decree::Role;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Life, Linux, Memory, Pass, PassInfo, Past,
    Rings, SeekError, Severity, Subscriptions, VirtAddr, Watches, Watchlist,
};
use service::{Secret, Services};
#[doc(hidden)]
pub use service::{flag_search, request_shape};
use traffic::Traffic;
#[doc(hidden)]
pub use unwind::Unwinder;

pub const PASS: PassInfo = PassInfo {
    name: "pov-classify",
    about: "Reports crashes and leaked flags, finds their root causes, and classifies proofs of \
         vulnerability",
    vets: true,
    options: Secret::augment_args,
    new: |linux, options| Box::new(Classifier::new(linux, options.get())),
};

/// The loader's last call, by which a process becomes a DECREE program.
const CONFINE: &str = "__x64_sys_seccomp";

#[derive(Default)]
struct Classifier {
    confine: Option<VirtAddr>,
    /// The threads that are in that call.
    confining: Vec<u32>,
    session: Session,
    traffic: Traffic,
    flag_pages: Arc<Watchlist>,
    services: Option<Services>,
    lacks_flag: bool,
    crashes: Crashes,
    control: HijackDetector,
    /// Whether any service has had an executable stack. Watching for code that runs on a stack
    /// slows each new process, so it waits until then.
    has_runnable_stacks: bool,
    causes: Causes,
}

impl Pass for Classifier {
    fn depends_on(&self) -> Option<&'static str> {
        Some(
            "what the flag's file held earlier, what had been half sent, or what led to a crash \
             or a leak",
        )
    }

    fn subscriptions(&self) -> Subscriptions {
        let mut wanted = Subscriptions {
            lives: true,
            addresses: self
                .confine
                .into_iter()
                .chain(self.crashes.shutdown)
                .collect(),
            system_calls: self.crashes.needs_system_calls(),
            returns_to_user: !self.confining.is_empty(),
            ..Subscriptions::default()
        };
        if self.session.is_running() || self.services.is_some() {
            wanted.system_calls = true;
            wanted.call_locations = true;
            wanted.stray_returns = Rings::USER;
        }
        if self.session.is_running() || self.has_runnable_stacks {
            wanted.first_runs = Rings::USER;
        }
        if !self.flag_pages.is_empty() {
            wanted.accesses = Watches {
                reads: vec![Arc::clone(&self.flag_pages)],
                ..Watches::default()
            };
        }
        if let Some(services) = &self.services {
            services.subscribe(&mut wanted);
        }
        wanted
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        if std::mem::take(&mut self.lacks_flag) {
            let message = "a checker is given but no flag; add --flag or --flag-pattern";
            findings.report(Finding::unchecked("flag-unseen", guest.at, message.into()));
        }
        let Some(memory) = guest.memory() else { return };
        if let Some(services) = &mut self.services {
            services.start(guest, &memory, findings);
        }
        let outcome = self.scan_processes(&memory, guest);
        self.report_fault(outcome, guest, findings);
        self.update_watches(findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Some(services) = &mut self.services {
            let outcome = services.observe(event, guest, findings);
            self.report_fault(outcome, guest, findings);
        }
        if let Event::Trail(_) = event {
            return;
        }
        let needed_calls = self.crashes.needs_system_calls();
        let outcome = self.note(event, guest, findings);
        if self.crashes.needs_system_calls() != needed_calls {
            findings.resubscribe();
        }
        self.report_fault(outcome, guest, findings);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        if let Some(services) = &mut self.services {
            services.finish(guest, findings);
        }
        self.causes.finish(guest.at, findings);
        self.control
            .repeats()
            .for_each(|finding| findings.report(finding));
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        if past.is_last() {
            self.session.conclude(past, &self.traffic, findings)?;
        }
        self.services
            .as_mut()
            .map_or(Ok(()), |services| services.conclude(past, findings))
    }
}

impl Classifier {
    fn new(linux: Option<&Linux>, secret: Secret) -> Self {
        Self {
            confine: linux.and_then(|linux| linux.symbol(CONFINE)),
            lacks_flag: secret.is_incomplete(),
            crashes: Crashes::new(linux, secret.explains()),
            services: linux
                .filter(|_| secret.explains())
                .map(|linux| Services::new(secret, linux)),
            ..Self::default()
        }
    }

    /// Takes note of the processes that are running as the trace begins.
    fn scan_processes(&mut self, memory: &Memory, guest: &Guest) -> Result<(), Fault> {
        let hosts_abi = memory.linux().hosts_abi;
        if !hosts_abi && self.services.is_none() {
            return Ok(());
        }
        for process in memory.processes()? {
            if hosts_abi {
                self.session.admit(process, guest)?;
            }
            self.has_runnable_stacks |=
                self.services.is_some() && control::has_runnable_stack(process)?;
        }
        Ok(())
    }

    fn report_fault(&mut self, outcome: Result<(), Fault>, guest: &Guest, findings: &mut Findings) {
        if let Err(fault) = outcome {
            self.causes
                .unreadable("a crash or a leak may be missed", fault, guest, findings);
        }
    }

    fn update_watches(&mut self, findings: &mut Findings) {
        self.flag_pages = self.session.flag_pages();
        findings.resubscribe();
    }

    /// If the running process's code at this address is monitored: its role as a challenge, or
    /// `None` for a service.
    fn monitored_role(&self, address: VirtAddr, guest: &Guest) -> Option<Option<Role>> {
        let role = self
            .session
            .is_running()
            .then(|| self.session.role_of(&guest.task()?))
            .flatten();
        match role {
            Some(Role::Challenge(_)) if address.0 < layout::LOADER => Some(role),
            None if self.services.is_some() => Some(None),
            _ => None,
        }
    }

    fn note(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) -> Result<(), Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(());
        };
        match *event {
            Event::Address(address) if Some(address) == self.crashes.shutdown => {
                self.crashes.is_shutting_down = true;
            }
            Event::Address(address) if Some(address) == self.confine => {
                self.confining.push(memory.current()?.describe()?.tid);
                findings.resubscribe();
            }
            Event::ReturnToUser => {
                let current = memory.current()?;
                let tid = current.describe()?.tid;
                if self.confining.contains(&tid) {
                    self.confining.retain(|&other| other != tid);
                    self.session.admit(current, guest)?;
                    self.update_watches(findings);
                }
            }
            Event::SystemCallEntry(call) => _ = self.session.enter(call, guest),
            Event::SystemCall(call) => {
                self.session.leave(call, guest, &mut self.traffic);
                self.crashes.system_call(call, guest)?;
                if self.services.is_some()
                    && control::may_open_stack(call)
                    && call.result == Some(0)
                    && control::has_runnable_stack(memory.current()?)?
                {
                    self.has_runnable_stacks = true;
                    findings.resubscribe();
                }
            }
            Event::Access(Some(step), access) => {
                self.session.flag_page.note_read(step, access, guest);
                if !self.session.flag_page.is_watched() {
                    self.update_watches(findings);
                }
            }
            Event::StrayReturn(step, stray) => {
                let stray = self.monitored_role(step.pc(), guest).and_then(|role| {
                    self.control
                        .stray_return(step, stray, role.is_some(), guest)
                });
                stray
                    .into_iter()
                    .for_each(|finding| findings.report(finding));
            }
            Event::FirstRun { address, .. }
                if control::is_on_stack(address, guest)
                    && self.monitored_role(address, guest).is_some() =>
            {
                self.control
                    .runs_stack(address, guest)
                    .into_iter()
                    .for_each(|finding| findings.report(finding));
            }
            Event::Life(life) => self.note_life(life?, &memory, guest, findings)?,
            _ => {}
        }
        Ok(())
    }

    fn note_life(
        &mut self,
        life: &Life,
        memory: &Memory,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let is_wanted = match life {
            Life::Credentials(_) => false,
            Life::Fork { .. } => self.services.is_some(),
            _ => true,
        };
        if !is_wanted {
            return Ok(());
        }
        let current = memory.current()?;
        let task = current.describe()?;
        match (life, self.session.role_of(&task)) {
            (Life::Signal(info), Some(Role::Challenge(_))) => {
                self.session
                    .crashes
                    .extend(Delivery::new(info, current, guest)?.crash(guest));
                self.traffic
                    .keep(guest.at.saturating_sub(contest::WINDOW)..guest.at);
            }
            (&Life::Exit { status, .. }, Some(_)) => {
                self.session.exit(&task, status, guest);
                self.update_watches(findings);
            }
            (Life::Signal(info), None) => {
                let delivery = Delivery::new(info, current, guest)?;
                if self.services.is_some() {
                    self.control.interrupted(task.pid, delivery.interrupted.pc);
                }
                let requests = self.services.as_ref().map(|it| &it.requests);
                self.crashes.signal(&task, delivery, requests, guest);
            }
            (&Life::Exit { status, last }, None) => {
                let crash = self.crashes.exit(current, status, last, guest);
                if let Ok(Some((crash, finding))) = &crash {
                    findings.report(finding.clone());
                    let is_certain = finding.severity == Severity::Alert;
                    if let Some(services) = self.services.as_mut().filter(|_| is_certain) {
                        services.crash(task.pid, crash.clone());
                    }
                }
                if last {
                    self.control.forget(task.pid);
                    if let Some(services) = &mut self.services {
                        services.exit(task.pid);
                    }
                }
                crash?;
            }
            (Life::Exec, None) => {
                self.crashes.exec(task.pid);
                self.control.forget(task.pid);
                self.services
                    .iter_mut()
                    .for_each(|services| services.born(task.pid, guest.at));
            }
            (&Life::Fork { child }, None) => {
                let child = TaskStruct::at(memory, child).describe()?;
                if let Some(services) = self.services.as_mut().filter(|_| child.pid == child.tid) {
                    services.born(child.pid, guest.at);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

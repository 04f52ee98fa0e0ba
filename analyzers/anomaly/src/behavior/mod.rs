//! The `behavior` pass: does a service do what its [model](Model) says?
//!
//! The model's events become hooks. Each process of the service is held to what the model allows its
//! program, and each thread of the main one moves through the components. The pass also notes what
//! `diagnose` weighs: the components that ran well, and the contents of the model's files.

mod alerts;
mod copies;
mod data;
mod details;
mod deviation;
mod kept_open;
mod learn;
pub mod model;
mod monitor;
mod observer;
mod process;
mod thread;
mod tree;

use std::sync::Arc;

use clap::Args;
pub use learn::{Draft, LEARN, Training};
pub use model::Model;
use monitor::{Monitor, unchecked};
use observer::{Observer, Program};
use reprise_pass::{
    Causes, Event, Fault, Findings, Guest, Memory, Pass, PassInfo, Subscriptions, Task,
};
use tree::Admission;

pub const PASS: PassInfo = PassInfo {
    name: "behavior",
    about: "Checks a service against a model of its intended behaviour",
    vets: false,
    options: Options::augment_args,
    new: |linux, options| {
        let models = options.get::<Options>().model;
        Box::new(Behavior {
            monitors: models.into_iter().map(Monitor::new).collect(),
            observer: Observer::new(linux),
            causes: Causes::default(),
        })
    },
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("intent").args(["model"]).required(true)))]
pub struct Options {
    /// The model, in TOML. Repeat it for several services
    #[arg(long, value_name = "FILE", value_parser = read_model)]
    pub model: Vec<Arc<Model>>,
}

fn read_model(path: &str) -> Result<Arc<Model>, String> {
    Model::read(path.as_ref()).map(Arc::new)
}

struct Behavior {
    /// One for each model.
    monitors: Vec<Monitor>,
    observer: Observer,
    causes: Causes,
}

impl Pass for Behavior {
    fn other_inputs(&self) -> Vec<String> {
        let causes = self.monitors.iter().flat_map(|it| &it.model.causes);
        causes
            .filter_map(|cause| Some(cause.good.as_ref()?.1.clone()))
            .collect()
    }

    fn depends_on(&self) -> Option<&'static str> {
        let loss = "which components were running, or what critical data held";
        self.monitors.first().map(|_| loss)
    }

    fn subscriptions(&self) -> Subscriptions {
        if self.monitors.is_empty() {
            return Subscriptions::default();
        }
        let mut wanted = self.observer.subscriptions();
        for monitor in &self.monitors {
            monitor.subscribe(&mut wanted);
        }
        wanted
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        if let Some(memory) = guest.memory().filter(|_| !self.monitors.is_empty())
            && let Err(fault) = self.admit_running(guest, &memory, findings)
        {
            self.report_fault(fault, guest, findings);
        }
        for monitor in &mut self.monitors {
            monitor.rewatch(findings);
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if self.matters(event)
            && let Some(memory) = guest.memory()
            && let Err(fault) = self.check(event, guest, &memory, findings)
        {
            self.report_fault(fault, guest, findings);
        }
        self.observer.follow_requests(event, guest, findings);
        for monitor in self.monitors.iter_mut().filter(|it| !it.alerts.is_empty()) {
            monitor.alerts.raise(guest.time(), findings);
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        let unfinished = self.observer.finish(findings);
        for monitor in &mut self.monitors {
            for (task, deeds) in &unfinished {
                monitor.judge(deeds, self.observer.actor(task), guest);
            }
            if let Some(name) = self.observer.missing_function {
                let why = format!("the kernel has no `{name}` that Reprise can find");
                findings.report(unchecked(guest.at, why));
            }
            monitor.finish(guest.at, findings);
        }
        self.causes.finish(guest.at, findings);
    }
}

impl Behavior {
    fn report_fault(&mut self, fault: Fault, guest: &Guest, findings: &mut Findings) {
        let finding = unchecked(guest.at, fault);
        self.causes.report_fault(fault, finding, findings);
    }

    /// Whether an event is worth a look at the running task.
    fn matters(&self, event: &Event) -> bool {
        self.observer.needs(event) || self.monitors.iter().any(|it| it.needs(event))
    }

    fn admit_running(
        &mut self,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        for (task, program) in self.observer.start(guest, memory)? {
            let parent = task.parent()?.describe()?.pid;
            self.admit(&task.describe()?, &program, parent, guest, findings)?;
        }
        Ok(())
    }

    /// A process runs `program`. It belongs to each service that the process `origin` belongs to.
    fn admit(
        &mut self,
        task: &Task,
        program: &Program,
        origin: u32,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let actor = self.observer.actor(task);
        let mut admissions = Vec::new();
        for monitor in &mut self.monitors {
            admissions.push(monitor.admit(actor, program, origin, guest, findings)?);
        }
        if admissions.contains(&Admission::Unchecked) && !admissions.contains(&Admission::Followed)
        {
            let path = program.path();
            let why = format!("the service ran {path}, which no [[child]] in the model covers");
            let finding = unchecked(guest.at, why).of(Some(task));
            self.causes.report(finding, findings);
        }
        Ok(())
    }

    fn check(
        &mut self,
        event: &Event,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let task = &memory.current()?.describe()?;
        let is_followed = self.monitors.iter().any(|it| it.tree.has(task.pid));
        let observer = &mut self.observer;
        let observed = observer.observe(event, task, is_followed, guest, memory)?;
        if let Some(program) = &observed.program {
            self.admit(task, program, task.pid, guest, findings)?;
        }
        let actor = self.observer.actor(task);
        for monitor in &mut self.monitors {
            monitor.observe(event, &observed, actor, guest, memory, findings)?;
        }
        Ok(())
    }
}

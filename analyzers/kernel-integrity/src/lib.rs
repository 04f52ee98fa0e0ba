//! The `kernel-integrity` pass: was the guest's kernel subverted?
//!
//! Each check guards one thing that an attacker in the kernel must change or misuse, and names the
//! instruction that did it. The kernel does most of those things itself. So a check asks who is
//! calling, and lets through only the kernel's own paths to that end, never a process or a kind of code.
#![forbid(unsafe_code)]

mod checks;
mod policy;
mod report;
mod scene;
mod stack;
mod violation;

use std::sync::Arc;

use checks::Check;
use clap::Args;
use policy::Policy;
use report::Reporter;
use reprise_pass::{Event, Fault, Findings, Guest, Pass, PassInfo, Rings, Subscriptions};
use scene::Scene;
use stack::Calls;

pub const PASS: PassInfo = PassInfo {
    name: "kernel-integrity",
    about: "Watches for subversion of the kernel's code, control flow, page tables, credentials and tasks",
    vets: true,
    options: Options::augment_args,
    new: |_, options| {
        let policy = options.get::<Options>().policy.unwrap_or_default();
        let reporter = Reporter::new(Arc::clone(&policy));
        Box::new(Integrity { policy, checks: Vec::new(), calls: Calls::default(), reporter })
    },
};

#[derive(Args)]
struct Options {
    /// A TOML file that names the watched processes, what they may not reach, and the exceptions
    #[arg(long, value_name = "FILE", value_parser = Policy::read)]
    policy: Option<Arc<Policy>>,
}

struct Integrity {
    policy: Arc<Policy>,
    /// Each with its subject.
    checks: Vec<(&'static str, Box<dyn Check>)>,
    calls: Calls,
    reporter: Reporter,
}

impl Pass for Integrity {
    fn subscriptions(&self) -> Subscriptions {
        let mut wants = Subscriptions::default();
        if !self.checks.is_empty() {
            // Every check's call stacks come from the ledger.
            wants.stray_returns = Rings::KERNEL;
            self.checks.iter().for_each(|(_, check)| check.subscribe(&mut wants));
        }
        wants
    }

    /// After a gap, nothing that was learned before it holds.
    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        (self.checks, self.calls) = (Vec::new(), Calls::default());
        findings.resubscribe();
        let Some(memory) = guest.memory() else {
            return self.reporter.fault("the kernel", Fault::Unknown("kallsyms and BTF"), guest, findings);
        };
        let mut scene = Scene::new(guest, &memory, &mut self.calls, &self.policy);
        for start in checks::ALL {
            match (start.new)(&mut scene) {
                Ok(check) => self.checks.push((start.subject, check)),
                Err(fault) => scene.faults.push((start.subject, fault)),
            }
        }
        self.reporter.report(scene, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = guest.memory() else { return };
        let mut scene = Scene::new(guest, &memory, &mut self.calls, &self.policy).of(event);
        for (subject, check) in &mut self.checks {
            if let Err(fault) = check.observe(event, &mut scene) {
                scene.faults.push((*subject, fault));
            }
        }
        self.reporter.report(scene, findings);
        if self.reporter.has_given_up() {
            self.checks.clear();
            findings.resubscribe();
        }
    }
}

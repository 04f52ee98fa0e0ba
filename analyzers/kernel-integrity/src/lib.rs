//! The `kernel-integrity` pass: was the guest's kernel subverted, or did it fail?
//!
//! Each check guards one thing that an attacker in the kernel must change or misuse, and names the
//! instruction that did it. The kernel does most of those things itself. So a check asks who is
//! calling, and lets through only the kernel's own paths to that end, never a process or a kind of
//! code.
#![forbid(unsafe_code)]

mod backtrace;
mod checks;
mod context;
mod failures;
mod policy;
mod report;
mod violation;
mod watched;

use std::iter;
use std::sync::Arc;

use backtrace::Backtrace;
use checks::Check;
use clap::Args;
use context::Context;
use failures::Failures;
use policy::Policy;
use report::Reporter;
use reprise_pass::stack::KernelStacks;
use reprise_pass::{
    Event, Fault, Findings, Guest, Pass, PassInfo, Past, Rings, SeekError, Subscriptions, VirtAddr,
};
use watched::Watched;

pub const PASS: PassInfo = PassInfo {
    name: "kernel-integrity",
    about: "Watches for oopses, panics, and subversion of the kernel's code, control flow, page \
        tables and tasks",
    vets: true,
    options: Options::augment_args,
    new: |_, options| {
        let policy = options.get::<Options>().policy.unwrap_or_default();
        let reporter = Reporter::new(Arc::clone(&policy));
        Box::new(Integrity {
            policy,
            is_understood: false,
            checks: Vec::new(),
            failures: Failures::default(),
            stacks: KernelStacks::default(),
            watched: Watched::default(),
            reporter,
        })
    },
};

#[derive(Args)]
struct Options {
    /// A TOML file that lists the processes to watch, the kernel functions forbidden to them, and
    /// any exceptions
    #[arg(long, value_name = "FILE", value_parser = Policy::read)]
    policy: Option<Arc<Policy>>,
}

struct Integrity {
    policy: Arc<Policy>,
    is_understood: bool,
    /// The checks that could be started, each with its subject.
    checks: Vec<(&'static str, Box<dyn Check>)>,
    failures: Failures,
    stacks: KernelStacks,
    watched: Watched,
    reporter: Reporter,
}

impl Integrity {
    fn backtrace(&mut self, guest: &Guest) -> Backtrace {
        match guest.memory().filter(|_| guest.cpu.cpl() == 0) {
            Some(memory) => Context::new(
                guest,
                &memory,
                &mut self.stacks,
                &self.policy,
                &mut self.watched,
            )
            .backtrace(),
            None => Backtrace::new(guest.at, guest, iter::once(VirtAddr(guest.cpu.rip))),
        }
    }
}

impl Pass for Integrity {
    fn depends_on(&self) -> Option<&'static str> {
        Some("what was done to the kernel earlier, or which processes were being watched")
    }

    fn subscriptions(&self) -> Subscriptions {
        let mut wants = Subscriptions::default();
        if self.is_understood {
            // Every call stack comes from the ledger.
            wants.stray_returns = Rings::KERNEL;
            self.checks
                .iter()
                .for_each(|(_, check)| check.subscribe(&mut wants));
            self.failures.subscribe(&mut wants);
        }
        wants
    }

    /// After a gap, nothing that was learned of the kernel's memory holds.
    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.checks.clear();
        self.stacks = KernelStacks::default();
        findings.resubscribe();
        let Some(memory) = guest.memory() else {
            return self.reporter.fault(
                "the kernel",
                Fault::Unknown("kallsyms and BTF"),
                guest,
                findings,
            );
        };
        self.is_understood = true;
        let mut context = Context::new(
            guest,
            &memory,
            &mut self.stacks,
            &self.policy,
            &mut self.watched,
        );
        for info in checks::ALL {
            match (info.new)(&mut context) {
                Ok(check) => self.checks.push((info.subject, check)),
                Err(fault) => context.faults.push((info.subject, fault)),
            }
        }
        self.failures.start(&mut context);
        self.reporter.report(context, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = guest.memory() else { return };
        let mut context = Context::new(
            guest,
            &memory,
            &mut self.stacks,
            &self.policy,
            &mut self.watched,
        )
        .of(event);
        for (subject, check) in &mut self.checks {
            if let Err(fault) = check.observe(event, &mut context) {
                context.faults.push((*subject, fault));
            }
        }
        if let Event::Address(address) = *event {
            self.failures.reach(address, &mut context, findings);
        }
        self.reporter.report(context, findings);
        if self.reporter.has_given_up && !self.checks.is_empty() {
            self.checks.clear();
            findings.resubscribe();
        }
    }

    fn finish(&mut self, _: &Guest, findings: &mut Findings) {
        self.reporter.count_repeats(findings);
        self.failures.finish(findings);
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let end = *past.span().end();
        if let Some(ending) = past
            .ending()
            .filter(|&ending| !self.failures.explains(ending))
        {
            let backtrace = past.at(end, |guest| self.backtrace(guest))?;
            findings.report(self.failures.abnormal_end(ending, &backtrace));
        }
        if past.is_last() && !self.reporter.has_given_up {
            self.watched
                .unmatched(end, &self.policy)
                .for_each(|finding| findings.report(finding));
        }
        Ok(())
    }
}

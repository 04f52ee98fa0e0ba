//! The `taint` pass: where the bytes of a source go, through every process and the kernel.
//!
//! It labels the bytes of each source as they come in, lets [`reprise_flow`] move the labels, and
//! reports the calls and jumps that labelled bytes reach.
#![forbid(unsafe_code)]

mod calls;
mod details;
mod inflow;
mod origins;
mod outflow;
mod route;
mod source;
mod splices;
mod transfer;

use calls::Calls;
use clap::Args;
use details::UnreadDetails;
use inflow::{Context, Inflow, Labels};
use origins::Origins;
use reprise_flow::{OffsetLabel, Reach, faulted};
use reprise_pass::files::{FileHooks, FileUse};
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::syscalls::{IoRings, Progress};
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Life, Memory, Pass, PassInfo, Past, Rings,
    SeekError, Subscriptions, VirtAddr, Watches,
};
use source::Source;
use splices::Splices;

pub const PASS: PassInfo = PassInfo {
    name: "taint",
    about: "Follows data from a source to the sockets, files, arguments and jumps that it reaches",
    vets: false,
    options: Options::augment_args,
    new: |linux, options| {
        let Options { source, reach } = options.get();
        let labels = Labels {
            reach,
            engine: None,
            origins: Origins::default(),
        };
        let inflow = Inflow::new(source);
        let file_hooks = linux
            .filter(|_| !inflow.files.is_empty())
            .map(FileHooks::of_names);
        Box::new(Taint {
            labels,
            rings: IoRings::new(linux.filter(|_| !inflow.sources.is_empty())),
            file_hooks: file_hooks.unwrap_or_default(),
            calls: Calls {
                inflow,
                ..Calls::default()
            },
            causes: Causes::default(),
        })
    },
};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("sources").arg("source").required(true))]
struct Options {
    /// Label the bytes of file:PATH (which may be a glob), port:N, stdin, flag-page or
    /// memory:[PROCESS:]ADDRESS+LENGTH[@AT]
    #[arg(long, value_name = "SOURCE")]
    source: Vec<Source>,
    #[command(flatten)]
    reach: Reach,
}

struct Taint {
    labels: Labels,
    calls: Calls,
    rings: IoRings,
    file_hooks: FileHooks,
    causes: Causes,
}

impl Pass for Taint {
    fn depends_on(&self) -> Option<&'static str> {
        (!self.calls.inflow.sources.is_empty()).then_some("which bytes were labelled earlier")
    }

    fn subscriptions(&self) -> Subscriptions {
        let is_chosen = !self.calls.inflow.sources.is_empty();
        let is_live = self.labels.engine.is_some();
        Subscriptions {
            system_calls: is_chosen,
            lives: is_chosen,
            returns_to_user: self.calls.inflow.awaits_memory(),
            wake: self.calls.inflow.wake().map(|(at, _)| at),
            trail: if is_live {
                Rings::BOTH
            } else {
                Rings::default()
            },
            trail_filter: self.labels.engine.as_ref().map(|it| it.trail_filter()),
            exceptions: if is_live {
                Rings::USER
            } else {
                Rings::default()
            },
            // So that each trail is one task's, and pipes are seen between a writer and a splice.
            switches: is_chosen,
            addresses: self
                .rings
                .addresses()
                .chain(self.file_hooks.addresses())
                .collect(),
            disk: is_live,
            accesses: Watches {
                transfers: is_live,
                ..Watches::default()
            },
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        if let Some(memory) = guest
            .memory()
            .filter(|_| !self.calls.inflow.files.is_empty())
        {
            self.file_hooks.check(
                "a source may be missed under another name",
                guest.at,
                findings,
            );
            self.calls.inflow.files.start(guest, &memory);
        }
        if self.labels.engine.take().is_some() {
            self.calls.inflow.forget_memory();
            self.causes.report(
                Finding::unreadable(
                    guest.at,
                    "all labels so far are lost",
                    "the replay has a gap",
                ),
                findings,
            );
            findings.resubscribe();
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let was_live = self.labels.engine.is_some();
        let mut jumps = Vec::new();
        match (event, &mut self.labels.engine) {
            (Event::Trail(trail), Some(engine)) => engine.walk(trail, &mut |index, labels| {
                let target = VirtAddr(
                    trail
                        .steps()
                        .get(index + 1)
                        .map_or(guest.cpu.rip, |next| next.pc),
                );
                jumps.push((trail.position(index), [trail.pc(index), target], labels));
            }),
            (Event::Exception(step), Some(engine)) => {
                let jump = faulted::jump(step, guest, &engine.state);
                jumps.extend(
                    jump.map(|(target, labels)| (guest.at - 1, [step.pc(), target], labels)),
                );
            }
            (Event::Disk(transfer), Some(engine)) => return engine.disk_transfer(transfer),
            (Event::Access(None, store), _) => {
                return self
                    .calls
                    .inflow
                    .transferred(&mut self.labels, guest, store);
            }
            _ => {}
        }
        let is_idle = match event {
            Event::Trail(_) | Event::Exception(_) => jumps.is_empty(),
            Event::Switch(_) => self.calls.splices.is_empty(),
            _ => false,
        };
        let Some(memory) = guest.memory().filter(|_| !is_idle) else {
            return;
        };
        if let Err(fault) = self.follow(event, jumps, (guest, &memory), findings) {
            self.causes
                .unreadable("some bytes may be missed", fault, guest, findings);
        }
        if !was_live && self.labels.engine.is_some() {
            findings.resubscribe();
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.rings.finish();
        self.calls.splices = Splices::default();
        self.causes.finish(guest.at, findings);
        if self.labels.origins.overflowed
            || self
                .labels
                .engine
                .as_ref()
                .is_some_and(|it| it.state.shadow.overflowed)
        {
            let message =
                "some bytes lost their labels because a limit was reached; choose fewer sources";
            findings.report(Finding::unchecked("labels-lost", guest.at, message.into()));
        }
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        for source in self.calls.inflow.unread().filter(|_| past.is_last()) {
            let message = format!("the run never read {source}; {}", source.advice());
            let finding = Finding::unchecked("source-unread", *past.span().end(), message);
            findings.report(finding.with_details(UnreadDetails {
                source: source.to_string(),
            }));
        }
        Ok(())
    }
}

impl Taint {
    /// `jumps` has the position, the two ends and the labels of each jump to a labelled target.
    fn follow(
        &mut self,
        event: &Event,
        jumps: Vec<(u64, [VirtAddr; 2], Vec<OffsetLabel>)>,
        (guest, memory): (&Guest, &Memory),
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let current = memory.current()?;
        let calls = &mut self.calls;
        let context = &mut Context {
            guest,
            current,
            task: current.describe()?,
            labels: &mut self.labels,
            findings,
        };
        for (at, ends, labels) in jumps {
            calls.outflow.jump(context, at, ends, &labels);
        }
        calls.splices.look(context, &mut calls.inflow);
        let mut warnings = Vec::new();
        match *event {
            Event::SystemCallEntry(call) => calls.enter(call, context)?,
            Event::SystemCall(call) => warnings.extend(calls.leave(call, context, memory)?),
            Event::Address(address) => {
                if let Some(FileUse::Name(inode, paths)) =
                    self.file_hooks.observe(address, guest, memory)?
                {
                    calls.inflow.files.renamed(inode, &paths)?;
                }
            }
            Event::Life(Ok(Life::Exec)) => calls.inflow.exec(context)?,
            Event::Life(Ok(&Life::Fork { child })) => {
                let child = TaskStruct::at(memory, child).describe()?;
                calls.outflow.routes.fork(context.task.pid, child.pid);
            }
            Event::Life(Ok(Life::Exit { last: true, .. })) => {
                calls.outflow.routes.exit(context.task.pid)
            }
            Event::Life(Err(fault)) => return Err(fault),
            Event::ReturnToUser => calls.inflow.resume(context)?,
            Event::Wake => calls.inflow.woken(context)?,
            _ => {}
        }
        // An operation is its submitter's, whichever thread is running.
        for step in self.rings.observe(event, guest)? {
            match step {
                Progress::Submitted(operation) => {
                    context.task.clone_from(&operation.task);
                    calls.submit(&operation, context)?;
                }
                Progress::Completed(completion) => {
                    context.task.clone_from(&completion.operation.task);
                    warnings.extend(calls.complete(&completion, context, memory)?);
                }
                Progress::Resubscribe => context.findings.resubscribe(),
            }
        }
        for warning in warnings {
            self.causes.report(warning, context.findings);
        }
        Ok(())
    }
}

//! The `taint` pass: where the bytes of a source go, through every process and the kernel.
//!
//! It labels the bytes of each source as they come in, lets [`reprise_flow`] move the labels, and
//! reports the calls and jumps that labelled bytes reach.
#![forbid(unsafe_code)]

mod details;
mod inflow;
mod origins;
mod outflow;
mod route;
mod source;
mod transfer;

use clap::Args;
use details::UnreadDetails;
use inflow::{Context, Inflow, Labels};
use origins::Origins;
use outflow::Outflow;
use reprise_flow::{Reach, faulted, pieces};
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::syscalls;
use reprise_pass::syscalls::Io;
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Life, Pass, PassInfo, Past, Rings, SeekError,
    Subscriptions, SystemCall, VirtAddr, Watches,
};
use source::Source;

pub const PASS: PassInfo = PassInfo {
    name: "taint",
    about: "Follows the bytes of a source to sockets, files, arguments and jumps",
    vets: false,
    options: Options::augment_args,
    new: |_, options| {
        let Options { source, reach } = options.get();
        let labels = Labels {
            reach,
            engine: None,
            origins: Origins::default(),
        };
        Box::new(Taint {
            labels,
            inflow: Inflow::new(source),
            outflow: Outflow::default(),
            causes: Causes::default(),
        })
    },
};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("sources").arg("source").required(true))]
struct Options {
    /// Label the bytes of file:PATH, port:N, stdin, flag-page or
    /// memory:[PROCESS:]ADDRESS+LENGTH[@AT]
    #[arg(long, value_name = "SOURCE")]
    source: Vec<Source>,
    #[command(flatten)]
    reach: Reach,
}

struct Taint {
    labels: Labels,
    inflow: Inflow,
    outflow: Outflow,
    causes: Causes,
}

impl Pass for Taint {
    fn depends_on(&self) -> Option<&'static str> {
        (!self.inflow.sources.is_empty()).then_some("which bytes were labelled before")
    }

    fn subscriptions(&self) -> Subscriptions {
        let is_chosen = !self.inflow.sources.is_empty();
        let is_live = self.labels.engine.is_some();
        Subscriptions {
            system_calls: is_chosen,
            lives: is_chosen,
            returns_to_user: self.inflow.awaits_memory(),
            wake: self.inflow.wake().map(|(at, _)| at),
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
            // So that each trail is one task's.
            switches: is_live,
            accesses: Watches {
                transfers: is_live,
                ..Watches::default()
            },
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        if self.labels.engine.take().is_some() {
            self.inflow.forget_memory();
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
            (Event::Access(None, store), _) => {
                return self.inflow.transferred(&mut self.labels, guest, store);
            }
            _ => {}
        }
        let is_idle = matches!(
            event,
            Event::Trail(_) | Event::Exception(_) | Event::Switch(_)
        ) && jumps.is_empty();
        let Some(memory) = guest.memory().filter(|_| !is_idle) else {
            return;
        };
        let inflow = &mut self.inflow;
        let outflow = &mut self.outflow;
        let followed = memory.current().and_then(|current| {
            let context = &mut Context {
                guest,
                current,
                task: current.describe()?,
                labels: &mut self.labels,
                findings,
            };
            jumps
                .into_iter()
                .for_each(|(at, ends, labels)| outflow.jump(context, at, ends, &labels));
            match *event {
                Event::SystemCallEntry(call) => enter(call, context, inflow, outflow)?,
                Event::SystemCall(call) => return leave(call, context, inflow, outflow),
                Event::Life(Ok(Life::Exec)) => inflow.exec(context)?,
                Event::Life(Ok(&Life::Fork { child })) => {
                    outflow.routes.fork(
                        context.task.pid,
                        TaskStruct::at(&memory, child).describe()?.pid,
                    );
                }
                Event::Life(Ok(Life::Exit { last: true, .. })) => {
                    outflow.routes.exit(context.task.pid)
                }
                Event::Life(Err(fault)) => return Err(fault),
                Event::ReturnToUser => inflow.resume(context)?,
                Event::Wake => inflow.woken(context)?,
                _ => {}
            }
            Ok(None)
        });
        match followed {
            Ok(None) => {}
            Ok(Some(warning)) => self.causes.report(warning, findings),
            Err(fault) => {
                self.causes
                    .unreadable("some bytes may be missed", fault, guest, findings)
            }
        }
        if !was_live && self.labels.engine.is_some() {
            findings.resubscribe();
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.causes.finish(guest.at, findings);
        if self.labels.origins.overflowed
            || self
                .labels
                .engine
                .as_ref()
                .is_some_and(|it| it.state.shadow.overflowed)
        {
            let message =
                "some bytes lost their labels, which have reached a limit; choose fewer sources";
            findings.report(Finding::unchecked("labels-lost", guest.at, message.into()));
        }
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        for source in self.inflow.unread().filter(|_| past.is_last()) {
            let message = format!("the run never read {source}; {}", source.advice());
            let finding = Finding::unchecked("source-unread", *past.span().end(), message);
            findings.report(finding.with_details(UnreadDetails {
                source: source.to_string(),
            }));
        }
        Ok(())
    }
}

fn enter(
    call: &SystemCall,
    context: &mut Context,
    inflow: &mut Inflow,
    outflow: &mut Outflow,
) -> Result<(), Fault> {
    if context.labels.engine.is_some() {
        outflow.arguments(context, call);
    }
    match Io::of(call, context.guest) {
        Some(Io::Map { fd } | Io::Relay { from: fd, .. }) => inflow.label_page_cache(context, fd),
        _ => Ok(()),
    }
}

/// A warning if a call has succeeded that may have moved a source's bytes in a way that is not
/// followed.
fn unfollowed(
    call: &SystemCall,
    context: &Context,
    inflow: &Inflow,
    outflow: &Outflow,
) -> Result<Option<Finding>, Fault> {
    let Some(name) = syscalls::name(call).filter(|_| call.result >= Some(0)) else {
        return Ok(None);
    };
    let fd = call.args[0] as u32;
    let matters = match name {
        "io_uring_setup" | "io_uring_enter" => true,
        "sendmmsg" => outflow.routes.has_reached(context.task.pid),
        "recvmmsg" | "recvmmsg_time64" => match context.current.file(fd)? {
            Some(file) => inflow.source_of(context, fd, file)?.is_some(),
            None => false,
        },
        _ => false,
    };
    Ok(matters.then(|| {
        let message = format!(
            "what `{name}` moves is neither labelled nor listed, so some bytes may be missed"
        );
        Finding::unchecked("unfollowed", call.at, message).by(Some(&context.task), call.pc)
    }))
}

/// Returns a warning if the call moved bytes that cannot be followed.
fn leave(
    call: &SystemCall,
    context: &mut Context,
    inflow: &mut Inflow,
    outflow: &mut Outflow,
) -> Result<Option<Finding>, Fault> {
    if let Some(warning) = unfollowed(call, context, inflow, outflow)? {
        return Ok(Some(warning));
    }
    let current = context.current;
    let is_live = context.labels.engine.is_some();
    match transfer::of(call, context.guest) {
        Some((Io::Move(moved), length)) if moved.inward || is_live => {
            let Some(file) = current.file(moved.fd)? else {
                return Ok(None);
            };
            if moved.inward {
                inflow.read(context, file, &moved, length)?;
            }
            let pieces = context
                .labels
                .engine
                .is_some()
                .then(|| pieces::in_buffers(context.guest, &moved.buffers, length));
            match pieces {
                Some(pieces) if !moved.inward => {
                    outflow.written(context, call, file, &pieces, (moved.position, length))?
                }
                Some(pieces) if let Some(numbers) = outflow::summarize(context, &pieces).hull() => {
                    outflow
                        .routes
                        .receive(&context.task, &current.opened(file)?, numbers);
                }
                _ => {}
            }
        }
        Some((Io::Relay { from: fd, to, end }, length)) => {
            let Some((from, to)) = current.file(fd)?.zip(current.file(to)?) else {
                return Ok(None);
            };
            let opened = current.opened(from)?;
            match end
                .and_then(|end| end.checked_sub(length))
                .or(transfer::start_in(from, length)?)
            {
                Some(start) if is_live => {
                    let pieces =
                        pieces::in_file(from.inode()?, start..start.saturating_add(length))?;
                    if let Some(numbers) = outflow::summarize(context, &pieces).hull() {
                        outflow.routes.receive(&context.task, &opened, numbers);
                    }
                    outflow.written(context, call, to, &pieces, (None, length))?;
                }
                None if outflow.routes.has_carried(&opened)
                    || inflow.source_of(context, fd, from)?.is_some() =>
                {
                    let message = format!(
                        "bytes are spliced from {opened} to {}, and which of them have labels is \
                         not known",
                        current.opened(to)?
                    );
                    return Ok(Some(
                        Finding::unchecked("spliced", call.at, message)
                            .by(Some(&context.task), call.pc),
                    ));
                }
                _ => {}
            }
        }
        _ => {}
    }
    Ok(None)
}

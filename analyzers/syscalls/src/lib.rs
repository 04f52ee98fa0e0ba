//! The `syscalls` pass: every system call with its arguments decoded, and each signal and exit.
//!
//! A call is listed as it returns, and an operation of io_uring as it completes. The pass judges nothing.
#![forbid(unsafe_code)]

mod details;
mod operations;
mod options;
mod restarts;
mod summary;

use clap::Args;
use details::{CallDetails, ExitDetails, SignalDetails};
use options::Options;
use reprise_pass::network::Tracker;
use reprise_pass::syscalls::{Call, Decoder, IoRings, error, table};
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Life, Linux, Pass, PassInfo, Past, SeekError,
    Selection, Severity, Subscriptions, SystemCall,
};
use restarts::Restarts;
use rustc_hash::FxHashMap;
use summary::Summary;

pub const PASS: PassInfo = PassInfo {
    name: "syscalls",
    about: "Lists every system call with its arguments, data and result, and each signal and exit",
    vets: false,
    options: Options::augment_args,
    new: |linux, options| Box::new(Syscalls::new(linux, options.get(), options.is_terse())),
};

struct Syscalls {
    options: Options,
    terse: bool,
    selection: Selection,
    causes: Causes,
    /// The chosen calls that have not returned, by where they were made.
    open: FxHashMap<u64, Box<Call>>,
    rings: IoRings,
    /// The same for operations.
    open_operations: FxHashMap<u64, Call>,
    restarts: Restarts,
    summary: Summary,
    tracker: Option<Tracker>,
}

impl Pass for Syscalls {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        let lists = !self.options.summary;
        let mut wanted = Subscriptions {
            system_calls: true,
            call_locations: lists && !self.terse,
            lives: lists,
            ..self
                .tracker
                .as_ref()
                .map(Tracker::subscriptions)
                .unwrap_or_default()
        };
        wanted.addresses.extend(self.rings.addresses());
        wanted
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        self.follow_rings(event, guest, findings);
        let finding = match *event {
            Event::SystemCallEntry(call) => return self.enter(call, guest),
            Event::SystemCall(call) => self.leave(call, guest),
            Event::Life(life) => life
                .and_then(|life| self.notice(life, guest))
                .unwrap_or_else(|fault| {
                    self.causes.unreadable(
                        "a signal or an exit may be missed",
                        fault,
                        guest,
                        findings,
                    );
                    None
                }),
            _ => {
                if let Some(tracker) = &mut self.tracker {
                    tracker.observe(event, guest, |_| {});
                    tracker.take_ended().for_each(drop);
                }
                None
            }
        };
        finding
            .into_iter()
            .for_each(|finding| findings.report(finding));
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        for unfinished in self.rings.finish() {
            self.complete(&unfinished, guest, findings);
        }
        self.restarts = Restarts::default();
        self.selection.finish(guest);
        self.causes.finish(guest.at, findings);
        if let Some(tracker) = &mut self.tracker {
            findings.report_tracker_fault(tracker);
            tracker.end_all();
        }
        if self.options.summary {
            std::mem::take(&mut self.summary)
                .rows(guest.at)
                .for_each(|row| findings.report(row));
        }
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        self.selection.conclude(past, findings);
        Ok(())
    }
}

impl Syscalls {
    fn new(linux: Option<&Linux>, options: Options, terse: bool) -> Self {
        Self {
            tracker: options.sessions.then(|| Tracker::new(linux)),
            selection: Selection::new(options.processes.clone()),
            causes: Causes::default(),
            options,
            terse,
            open: FxHashMap::default(),
            rings: IoRings::new(linux),
            open_operations: FxHashMap::default(),
            restarts: Restarts::default(),
            summary: Summary::default(),
        }
    }

    fn session(&self, call: &Call, result: Option<i64>, guest: &Guest) -> Option<u64> {
        Some(
            self.tracker
                .as_ref()?
                .of_descriptor(call.descriptor(result)?, guest)?
                .session,
        )
    }

    fn enter(&mut self, made: &SystemCall, guest: &Guest) {
        let Options { calls, summary, .. } = &self.options;
        if !self.selection.admits(made.task.as_ref()) {
            return;
        }
        let decoder = Decoder::new(guest, made.abi, self.options.detail(), None);
        let mut call = Call::identify(made, &decoder);
        if calls.admits(&[call.outer.name, call.inner.name, call.inner.class]) {
            if !summary {
                call.read_arguments(&decoder);
                call.session = self.session(&call, None, guest);
            }
            self.open.insert(made.at, call.into());
        }
    }

    fn leave(&mut self, over: &SystemCall, guest: &Guest) -> Option<Finding> {
        let call = self.open.remove(&over.at);
        if self.options.summary {
            self.summary.count(call?.inner.name, error(over).is_some());
            return None;
        }
        let entry = call
            .as_ref()
            .map_or_else(|| table::numbered(over.abi, over.number), |call| call.outer);
        let first_try = self.restarts.follow(over, entry.name);
        let mut call = call?;
        let message = call.finish(over, guest, self.options.detail());
        let mut finding = Finding::new("syscall", Severity::Info, over.at, message)
            .by(over.task.as_ref(), over.pc);
        call.session = call
            .session
            .or_else(|| self.session(&call, Some(over.result?), guest));
        if let Some(session) = call.session {
            finding.message += &format!(" <session {session}>");
        }
        if let Some((_, name)) = first_try {
            finding.message += &format!(" <restarts {name}>");
        }
        Some(if self.terse {
            finding
        } else {
            finding.with_details(CallDetails::new(&call, over, first_try.map(|(at, _)| at)))
        })
    }

    fn notice(&mut self, life: &Life, guest: &Guest) -> Result<Option<Finding>, Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(None);
        };
        let current = memory.current()?;
        let task = current.describe()?;
        let (class, finding) = match *life {
            Life::Signal(info) => {
                let (signal, info) = table::signals::delivered(&info, self.options.detail());
                let finding = Finding::new(
                    "signal",
                    Severity::Info,
                    guest.at,
                    format!("--- {signal} {info} ---"),
                );
                (
                    "%signal",
                    finding.with_details(SignalDetails {
                        signal: signal.to_string(),
                        info,
                    }),
                )
            }
            Life::Exit { status, .. } => {
                self.restarts.forget(task.tid);
                if current.is_kernel_thread()? {
                    return Ok(None);
                }
                let finding = Finding::new(
                    "exit",
                    Severity::Info,
                    guest.at,
                    format!("+++ {status} +++"),
                );
                let signal = status.signal().map(|signal| signal.to_string());
                (
                    "%process",
                    finding.with_details(ExitDetails {
                        status: status.code(),
                        signal,
                    }),
                )
            }
            _ => return Ok(None),
        };
        let chosen = self.selection.admits(Some(&task)) && self.options.calls.admits(&[class]);
        Ok(chosen.then(|| finding.of(Some(&task))))
    }
}

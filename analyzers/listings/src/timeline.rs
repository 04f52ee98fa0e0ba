//! The `timeline` pass: when each process and connection begins and ends.
//!
//! It costs next to nothing, so it can run on every trace of a game, for the report to draw. Both
//! ends of a span have its number. They are reported apart, so that a replay that is cut short
//! keeps the first.

use std::collections::HashMap;

use reprise_decree::{Call, Role};
use reprise_pass::structures::{Sock, Structure, TaskStruct};
use reprise_pass::{
    Causes, DecreeCall, DecreeTask, Event, Fault, Finding, Findings, Guest, Life, Linux, Memory,
    Pass, PassInfo, Severity, Subscriptions, SystemCall, Task, VirtAddr, finding_kinds, limit,
};
use schemars::JsonSchema;
use serde::Serialize;

pub const PASS: PassInfo = PassInfo {
    name: "timeline",
    about: "Notes when each process and connection begins and ends",
    vets: false,
    options: |none| none,
    new: |linux, _| Box::new(Timeline::new(linux)),
};

/// Every change of a TCP socket's state goes through it. These are two of the states.
const SET_STATE: &str = "tcp_set_state";
const ESTABLISHED: u32 = 1;
const CLOSED: u32 = 7;
limit!(
    static OPEN = "open-spans",
    1 << 20,
    "processes and connections at once",
    "`timeline` does not report when further processes and connections end",
);

finding_kinds!("timeline":
    "process" => Span,
    "exec" => Span,
    "process-end" => Span,
    "connection" => Span,
    "connection-end" => Span,
);

#[derive(Serialize, JsonSchema)]
struct Span {
    /// The number that joins a beginning to its end.
    span: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Process(u32),
    Socket(VirtAddr),
    /// Between a challenge set and its client.
    Session,
}

/// The bytes that the challenge set has received and sent, and when it last did either.
#[derive(Default)]
struct SessionTraffic {
    received: u64,
    sent: u64,
    last: u64,
}

#[derive(Default)]
struct Timeline {
    set_state: Vec<VirtAddr>,
    hosts_abi: bool,
    /// The number of each span that has not ended.
    open: HashMap<Subject, u64>,
    /// How many have begun.
    spans: u64,
    session: SessionTraffic,
    causes: Causes,
}

impl Pass for Timeline {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        let addresses = self.set_state.iter().copied().collect();
        Subscriptions {
            lives: true,
            system_calls: self.hosts_abi,
            addresses,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = guest.memory() else { return };
        if self.set_state.is_empty() {
            self.check(Err(Fault::Unknown(SET_STATE)), guest.at, findings);
        }
        let listed = memory.processes().and_then(|all| {
            all.into_iter()
                .try_for_each(|process| self.begin_process(process, guest.at, findings))
        });
        self.check(listed, guest.at, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = guest.memory() else { return };
        let noted = match *event {
            Event::Life(life) => {
                life.and_then(|life| self.note_life(life, &memory, guest.at, findings))
            }
            Event::Address(_) => self.note_socket(guest, &memory, findings),
            Event::SystemCall(call) => self.note_call(call, &memory, findings),
            _ => Ok(()),
        };
        self.check(noted, guest.at, findings);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        let SessionTraffic {
            received,
            sent,
            last,
        } = std::mem::take(&mut self.session);
        let message = format!("the challenge's connection: {received} bytes in, {sent} out");
        self.end(Subject::Session, last, None, message, findings);
        self.open.clear();
        self.causes.finish(guest.at, findings);
    }
}

impl Timeline {
    fn new(linux: Option<&Linux>) -> Self {
        let set_state = linux
            .map(|linux| linux.entries(SET_STATE))
            .unwrap_or_default();
        Self {
            set_state,
            hosts_abi: linux.is_some_and(|linux| linux.hosts_abi),
            ..Self::default()
        }
    }

    fn check(&mut self, noted: Result<(), Fault>, at: u64, findings: &mut Findings) {
        if let Err(fault) = noted {
            let finding = Finding::unreadable(at, "the timeline is incomplete", fault);
            self.causes.report_fault(fault, finding, findings);
        }
    }

    fn begin(
        &mut self,
        subject: Subject,
        at: u64,
        task: Option<&Task>,
        message: String,
        findings: &mut Findings,
    ) {
        self.spans += 1;
        if OPEN.allows(self.open.len() + 1) {
            self.open.insert(subject, self.spans);
        }
        let kind = if let Subject::Process(_) = subject {
            "process"
        } else {
            "connection"
        };
        findings.report(
            Finding::new(kind, Severity::Info, at, message)
                .of(task)
                .with_details(Span { span: self.spans }),
        );
    }

    fn end(
        &mut self,
        subject: Subject,
        at: u64,
        task: Option<&Task>,
        message: String,
        findings: &mut Findings,
    ) {
        let kind = if let Subject::Process(_) = subject {
            "process-end"
        } else {
            "connection-end"
        };
        if let Some(span) = self.open.remove(&subject) {
            findings.report(
                Finding::new(kind, Severity::Info, at, message)
                    .of(task)
                    .with_details(Span { span }),
            );
        }
    }

    fn begin_process(
        &mut self,
        process: TaskStruct,
        at: u64,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let task = process.describe()?;
        if task.pid == task.tid && !process.is_kernel_thread()? {
            self.begin(
                Subject::Process(task.pid),
                at,
                Some(&task),
                format!("{} {}", task.pid, task.comm),
                findings,
            );
        }
        Ok(())
    }

    fn note_life(
        &mut self,
        life: &Life,
        memory: &Memory,
        at: u64,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        match *life {
            Life::Fork { child } => {
                self.begin_process(TaskStruct::at(memory, child), at, findings)?
            }
            Life::Exec => {
                let task = memory.current()?.describe()?;
                if let Some(&span) = self.open.get(&Subject::Process(task.pid)) {
                    let renamed = Finding::new(
                        "exec",
                        Severity::Info,
                        at,
                        format!("{} {}", task.pid, task.comm),
                    );
                    findings.report(renamed.of(Some(&task)).with_details(Span { span }));
                }
            }
            Life::Exit { status, last: true } => {
                let task = memory.current()?.describe()?;
                let message = format!("{} {}, {status}", task.pid, task.comm);
                self.end(
                    Subject::Process(task.pid),
                    at,
                    Some(&task),
                    message,
                    findings,
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn note_socket(
        &mut self,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let socket = VirtAddr(guest.argument(0));
        let name = || {
            Sock::at(memory, socket)
                .describe()
                .map(|socket| socket.to_string())
        };
        match guest.argument(1) as u32 {
            ESTABLISHED => self.begin(Subject::Socket(socket), guest.at, None, name()?, findings),
            CLOSED => {
                let message = format!("{}, closed", name()?);
                self.end(Subject::Socket(socket), guest.at, None, message, findings)
            }
            _ => {}
        }
        Ok(())
    }

    fn note_call(
        &mut self,
        call: &SystemCall,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let (is_inward, moved) = match (call.decree(), call.moved) {
            (Some(Call::Receive { fd: 0 | 1, .. }), Some(moved @ 1..)) => (true, moved),
            (Some(Call::Transmit { fd: 0 | 1, .. }), Some(moved @ 1..)) => (false, moved),
            _ => return Ok(()),
        };
        if let Some(Role::Challenge(_)) = memory.current()?.role()? {
            if !self.open.contains_key(&Subject::Session) {
                self.begin(
                    Subject::Session,
                    call.at,
                    call.task.as_ref(),
                    "the challenge's connection".into(),
                    findings,
                );
            }
            let total = if is_inward {
                &mut self.session.received
            } else {
                &mut self.session.sent
            };
            *total += u64::from(moved);
            self.session.last = call.at;
        }
        Ok(())
    }
}

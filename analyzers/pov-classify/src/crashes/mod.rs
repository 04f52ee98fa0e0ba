//! Processes that end because of their own faults.
//!
//! The plain case is a process that dies of the signal. But many programs handle the signal, say
//! what happened, and then exit or raise it again, while others handle it and carry on. So a fault
//! that is [handled] is followed through its thread's system calls, until the thread either gets
//! back to work or ends. A crash is always placed at the first fault, and not in its handler.

mod frame;
mod handled;
mod occasion;

use frame::{Context, SignalFrame};
use handled::HandledFault;
use occasion::{Occasion, OccasionDetails};
use reprise_pass::bits::gpr::RSP;
use reprise_pass::network::Requests;
use reprise_pass::structures::TaskStruct;
use reprise_pass::{
    Fault, Finding, Guest, Linux, Severity, Signal, SystemCall, Task, VirtAddr, WaitStatus,
    finding_kinds, syscalls,
};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;

use crate::control::callers;
use crate::site::{Located, Site};

finding_kinds!("pov-classify":
    "crash" => Located<CrashDetails>,
    "possible-crash" => Located<CrashDetails>,
);

/// The signals of a program's own faults. The contest counted the first three.
const FAULTS: [&str; 7] = [
    "SIGSEGV", "SIGILL", "SIGBUS", "SIGFPE", "SIGTRAP", "SIGABRT", "SIGSYS",
];
/// The `si_code` of a signal that comes from `kill`, from `sigqueue`, and from the kernel for a
/// reason that has no code of its own.
const SI_USER: i32 = 0;
const SI_QUEUE: i32 = -1;
const SI_KERNEL: i32 = 0x80;
/// The kernel calls this once it has prepared a handler. Its first argument says if that failed.
const HANDLER_READY: &str = "signal_setup_done";
/// With this, a reboot or a power-off begins to take the disks away.
const DEVICE_SHUTDOWN: &str = "device_shutdown";
/// System calls stay subscribed to for this many after a handled fault. A garbage collector may
/// fault all the time, and to subscribe anew for each would be slow.
const LINGER: u32 = 1000;

#[derive(Serialize, JsonSchema)]
struct CrashDetails {
    /// The signal of the fault, such as `SIGSEGV`.
    signal: String,
    #[serde(flatten)]
    occasion: OccasionDetails,
}

/// A signal for a program's own fault.
#[derive(Clone, Debug)]
pub struct Crash {
    /// The position is that of the signal, shortly after the fault.
    pub site: Site,
    pub signal: Signal,
    /// In encoding order.
    pub registers: [u64; 16],
    /// As [`callers`](crate::control::callers) gives them, if they are wanted.
    pub callers: Vec<usize>,
    occasion: Occasion,
}

impl Crash {
    /// Whether it is of a kind that the contest counted.
    pub fn is_proof(&self) -> bool {
        FAULTS[..3].contains(&&*self.signal.to_string())
    }

    fn finding(&self, severity: Severity, what_happened: String) -> Finding {
        let (kind, title) = match severity {
            Severity::Alert => ("crash", "crash"),
            _ => ("possible-crash", "possible crash"),
        };
        let details = CrashDetails {
            signal: self.signal.to_string(),
            occasion: self.occasion.details(),
        };
        let task = self.site.task.as_ref();
        let program = task.map_or("the program", |task| &task.comm);
        let message = format!("{title}: {program} {what_happened}");
        let finding = self.site.finding(kind, severity, message);
        match severity {
            Severity::Alert => finding.with_details(details),
            _ => finding.with_details(details).undecided(),
        }
    }

    fn handled_then(&self, status: WaitStatus) -> String {
        let verb = if status.code().is_some() { "" } else { "was " };
        format!(
            "caught {} at {}, and then {verb}{status} without resuming its work",
            self.signal, self.site.code
        )
    }
}

/// A signal that the running thread is taking.
pub struct Delivery {
    signal: Signal,
    code: i32,
    /// Whether another process sent it.
    is_from_outside: bool,
    /// Where the signal found the thread.
    pub interrupted: Context,
    /// If a handler is about to run.
    frame: Option<SignalFrame>,
}

impl Delivery {
    /// `info` is the signal's `siginfo_t`.
    pub fn new(info: &[u8; 48], current: TaskStruct, guest: &Guest) -> Result<Self, Fault> {
        let field = |index: usize| i32::from_le_bytes(info.as_chunks().0[index]);
        let now = context_of(current)?;
        let ready = guest.linux.and_then(|linux| linux.symbol(HANDLER_READY));
        let is_handled = ready == Some(VirtAddr(guest.cpu.rip)) && guest.argument(0) as u32 == 0;
        let frame = is_handled.then(|| SignalFrame::new(&now.registers, guest));
        let code = field(2);
        let is_sent = matches!(code, SI_USER | SI_QUEUE);
        Ok(Self {
            signal: Signal(field(0)),
            code,
            is_from_outside: is_sent && field(4) as u32 != own_pid(current)?,
            interrupted: frame.as_ref().map_or(now, |frame| frame.saved(guest)),
            frame,
        })
    }

    /// The same as a crash, if it is one of the signals for faults.
    pub fn crash(&self, guest: &Guest) -> Option<Crash> {
        FAULTS.contains(&&*self.signal.to_string()).then(|| Crash {
            site: Site::new(guest.at, self.interrupted.pc, guest),
            signal: self.signal,
            registers: self.interrupted.registers,
            callers: Vec::new(),
            occasion: Occasion::now(guest),
        })
    }

    /// Whether it is how a process fails when a page of its program cannot be read.
    fn may_be_io_error(&self) -> bool {
        self.signal.to_string() == "SIGBUS" || self.code == SI_KERNEL
    }
}

/// The number by which a signal names this process as its sender.
fn own_pid(task: TaskStruct) -> Result<u32, Fault> {
    match task.namespace_pid()? {
        Some(pid) => Ok(pid),
        None => Ok(task.describe()?.pid),
    }
}

fn context_of(task: TaskStruct) -> Result<Context, Fault> {
    let saved = task.user_registers()?;
    Ok(Context {
        pc: VirtAddr(saved.rip),
        registers: saved.gpr,
    })
}

/// A process that is dying of a signal, and the fault that led to that.
struct Dying {
    signal: Signal,
    crash: Crash,
    is_after_handler: bool,
}

#[derive(Default)]
pub struct Crashes {
    /// Where the kernel begins to shut its devices down.
    pub shutdown: Option<VirtAddr>,
    pub is_shutting_down: bool,
    wants_callers: bool,
    /// By process ID.
    dying: FxHashMap<u32, Dying>,
    /// By thread ID.
    handled: FxHashMap<u32, HandledFault>,
    /// Counts down from [`LINGER`].
    calls_to_linger: u32,
}

impl Crashes {
    pub fn new(linux: Option<&Linux>, wants_callers: bool) -> Self {
        Self {
            shutdown: linux.and_then(|linux| linux.symbol(DEVICE_SHUTDOWN)),
            wants_callers,
            ..Self::default()
        }
    }

    /// Whether [`Crashes::system_call`] must be shown the calls.
    pub fn needs_system_calls(&self) -> bool {
        !self.handled.is_empty() || self.calls_to_linger > 0
    }

    pub fn signal(
        &mut self,
        task: &Task,
        delivery: Delivery,
        requests: Option<&Requests>,
        guest: &Guest,
    ) {
        let Some(mut crash) = delivery.crash(guest) else {
            return;
        };
        if delivery.is_from_outside || self.is_shutting_down && delivery.may_be_io_error() {
            return;
        }
        if self.wants_callers {
            crash.callers = callers(crash.registers[RSP], guest);
        }
        crash.occasion.request = requests.and_then(|it| it.of_thread(task.tid)).cloned();
        let is_raised = delivery.code <= SI_USER;
        let first = self.handled.remove(&task.tid).and_then(|mut first| {
            first
                .explains(is_raised, delivery.interrupted, guest)
                .then_some(first)
        });
        if let Some(frame) = delivery.frame {
            let fault = first.unwrap_or_else(|| HandledFault::new(crash, frame));
            self.handled.insert(task.tid, fault);
            self.calls_to_linger = LINGER;
        } else {
            let dying = Dying {
                signal: delivery.signal,
                is_after_handler: first.is_some(),
                crash: first.map_or(crash, |first| first.crash),
            };
            self.dying.insert(task.pid, dying);
        }
    }

    /// A call has returned, or is known never to.
    pub fn system_call(&mut self, call: &SystemCall, guest: &Guest) -> Result<(), Fault> {
        self.calls_to_linger = self.calls_to_linger.saturating_sub(1);
        let (Some(task), Some(memory)) = (&call.task, guest.memory()) else {
            return Ok(());
        };
        let Some(fault) = self.handled.get_mut(&task.tid) else {
            return Ok(());
        };
        if call.result.is_none() {
            let name = syscalls::name(call);
            let is_first_thread = task.pid == task.tid;
            fault.is_exiting |=
                name == Some("exit_group") || name == Some("exit") && is_first_thread;
        } else if fault.recovers_by(call, context_of(memory.current()?)?, guest) {
            self.handled.remove(&task.tid);
        }
        Ok(())
    }

    /// A process has become another program.
    pub fn exec(&mut self, pid: u32) {
        let is_its = |task: &Task| task.pid == pid;
        self.handled
            .retain(|_, fault| !fault.crash.site.task.as_ref().is_some_and(is_its));
    }

    /// The running thread ends. Returns the crash that this completes, and its finding.
    pub fn exit(
        &mut self,
        current: TaskStruct,
        status: WaitStatus,
        is_last: bool,
        guest: &Guest,
    ) -> Result<Option<(Crash, Finding)>, Fault> {
        let task = current.describe()?;
        let handled = self.handled.remove(&task.tid);
        let dying = is_last.then(|| self.dying.remove(&task.pid)).flatten();
        if let Some(dying) = dying.filter(|dying| status.signal() == Some(dying.signal)) {
            let crash = dying.crash;
            let what_happened = match dying.is_after_handler {
                true => crash.handled_then(status),
                false => format!("died of {} at {}", crash.signal, crash.site.code),
            };
            let finding = crash.finding(Severity::Alert, what_happened);
            return Ok(Some((crash, finding)));
        }
        let Some(mut fault) = handled else {
            return Ok(None);
        };
        let severity = fault.judge(status, context_of(current)?, guest);
        let crash = fault.crash;
        let finding = severity.map(|severity| crash.finding(severity, crash.handled_then(status)));
        Ok(finding.map(|finding| (crash, finding)))
    }
}

//! The kernel's failures, and the ways in which it ends a run. No exception of the policy's covers
//! them.
//!
//! Each is seen as one of the kernel's functions begins, so a run that has none pays nothing.

mod oops;
mod panic;

use std::collections::BTreeMap;

use panic::Panic;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    Ending, Fault, Finding, Findings, NoDetails, Severity, Subscriptions, VirtAddr, finding_kinds,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::backtrace::{Backtrace, MaybeWithStack, WithStack};
use crate::context::Context;

const SUBJECT: &str = "the kernel's failures";
/// The buffer in which `panic` formats its message has this size, and the kernel's other texts are
/// shorter.
const LONGEST_TEXT: usize = 1024;

finding_kinds!("kernel-integrity":
    "reboot" => WithStack<NoDetails>,
    "power-off" => WithStack<NoDetails>,
    "halt" => WithStack<NoDetails>,
    "out-of-memory" => WithStack<OutOfMemory>,
    "abnormal-end" => MaybeWithStack<AbnormalEnd>,
);

#[derive(Serialize, JsonSchema)]
struct OutOfMemory {
    /// The kernel's message, which says whether a cgroup or the machine ran out.
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct AbnormalEnd {
    /// How the run ended, as in `info --json`.
    ending: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shutdown {
    Reboot,
    PowerOff,
    Halt,
}

/// What a call of one of the hooked functions means.
#[derive(Clone, Copy)]
enum Trigger {
    BadPageFault,
    Oops,
    Panic,
    Shutdown(Shutdown),
    OutOfMemory,
}

/// Without one of these, a failure could pass unseen.
const NEEDED: [(&str, Trigger); 9] = [
    ("die", Trigger::Oops),
    ("die_addr", Trigger::Oops),
    ("__die", Trigger::Oops),
    ("panic", Trigger::Panic),
    ("machine_restart", Trigger::Shutdown(Shutdown::Reboot)),
    (
        "machine_emergency_restart",
        Trigger::Shutdown(Shutdown::Reboot),
    ),
    ("machine_power_off", Trigger::Shutdown(Shutdown::PowerOff)),
    ("machine_halt", Trigger::Shutdown(Shutdown::Halt)),
    ("__oom_kill_process", Trigger::OutOfMemory),
];

/// These add only detail, or belong to features that a kernel may lack.
const OPTIONAL: [(&str, Trigger); 3] = [
    ("page_fault_oops", Trigger::BadPageFault),
    ("vpanic", Trigger::Panic),
    // SysRq leaves the work to a kernel thread, so this is where to learn who asked.
    ("handle_poweroff", Trigger::Shutdown(Shutdown::PowerOff)),
];

/// Linux 5.10 has no `page_fault_oops`. This begins with the same arguments, but is also called for
/// faults that the kernel expects. Only a copy that the compiler has specialised is left of it.
const OLD_PAGE_FAULT: &str = "no_context";

#[derive(Default)]
pub struct Failures {
    functions: BTreeMap<VirtAddr, Trigger>,
    /// Whether all that are [`NEEDED`] are among them.
    has_all_functions: bool,
    page_fault: Option<oops::PageFault>,
    /// A panic whose message is not known yet.
    panic: Option<Panic>,
    has_panicked: bool,
    shutdown: Option<Shutdown>,
}

impl Failures {
    pub fn start(&mut self, context: &mut Context) {
        self.has_all_functions = NEEDED
            .iter()
            .all(|(name, _)| context.memory.linux().symbol(name).is_some());
        for (name, trigger) in NEEDED {
            match context.memory.linux().variable(name) {
                Ok(address) => _ = self.functions.insert(address, trigger),
                Err(fault) => context.faults.push((SUBJECT, fault)),
            }
        }
        for (name, trigger) in OPTIONAL {
            self.functions.extend(
                context
                    .memory
                    .linux()
                    .symbol(name)
                    .map(|address| (address, trigger)),
            );
        }
        for address in context.memory.linux().entries(OLD_PAGE_FAULT) {
            self.functions.insert(address, Trigger::BadPageFault);
        }
    }

    pub fn subscribe(&self, wants: &mut Subscriptions) {
        wants.addresses.extend(self.functions.keys());
        wants
            .addresses
            .extend(self.panic.as_ref().and_then(Panic::awaited));
    }

    /// The kernel has come to one of the addresses that were subscribed to.
    pub fn reach(&mut self, address: VirtAddr, context: &mut Context, findings: &mut Findings) {
        if let Some(panic) = self
            .panic
            .as_mut()
            .filter(|panic| panic.awaited() == Some(address))
        {
            context.resubscribe = true;
            panic.advance(context);
        }
        if let Some(&trigger) = self.functions.get(&address) {
            match self.read(trigger, context) {
                Ok(finding) => finding
                    .into_iter()
                    .for_each(|finding| findings.report(finding)),
                Err(fault) => context.faults.push((SUBJECT, fault)),
            }
        }
        if let Some(panic) = self.panic.take_if(|panic| panic.awaited().is_none()) {
            findings.report(panic.finding());
        }
    }

    fn read(&mut self, trigger: Trigger, context: &mut Context) -> Result<Option<Finding>, Fault> {
        Ok(match trigger {
            Trigger::BadPageFault => {
                self.page_fault = Some(oops::PageFault::read(context));
                None
            }
            Trigger::Oops => oops::oops(self.page_fault.take(), context)?,
            Trigger::OutOfMemory => Some(out_of_memory(context)?),
            // A panic never returns, and the reboot that follows is part of it.
            Trigger::Panic | Trigger::Shutdown(_) if self.has_panicked => None,
            Trigger::Panic => {
                self.has_panicked = true;
                self.panic = Some(Panic::begin(context));
                context.resubscribe = true;
                None
            }
            Trigger::Shutdown(shutdown) => {
                let is_new = self.shutdown.replace(shutdown) != Some(shutdown);
                is_new.then(|| shutdown.finding(&context.backtrace()))
            }
        })
    }

    pub fn finish(&mut self, findings: &mut Findings) {
        if let Some(panic) = self.panic.take() {
            findings.report(panic.finding());
        }
    }

    /// Whether a run may end so, given what has been reported.
    pub fn explains(&self, ending: Ending) -> bool {
        let asked = |shutdowns: &[Shutdown]| {
            self.has_panicked
                || self
                    .shutdown
                    .is_some_and(|shutdown| shutdowns.contains(&shutdown))
        };
        match ending {
            Ending::Reset | Ending::TripleFault => asked(&[Shutdown::Reboot]),
            Ending::PoweredOff => asked(&[Shutdown::PowerOff]),
            Ending::Stuck => asked(&[Shutdown::Halt, Shutdown::PowerOff]),
            Ending::Panicked => self.has_panicked,
            Ending::Misuse => false,
            Ending::Exited(_)
            | Ending::Failed
            | Ending::TimedOut
            | Ending::Interrupted
            | Ending::Rotated
            | Ending::Cut => true,
        }
    }

    /// For an ending that nothing [explains](Self::explains).
    pub fn abnormal_end(&self, ending: Ending, backtrace: &Backtrace) -> Finding {
        const KIND: &str = "abnormal-end";
        let may_be_shutdown = matches!(ending, Ending::Reset | Ending::PoweredOff | Ending::Stuck);
        let finding = if may_be_shutdown && !self.has_all_functions {
            let message = format!(
                "{ending}, and with this kernel Reprise cannot distinguish a panic from a \
                     shutdown"
            );
            Finding::unchecked(KIND, backtrace.at, message)
        } else {
            let message = format!(
                "{ending} at {}, with no panic or shutdown that explains it",
                backtrace.instruction_name()
            );
            backtrace.finding(KIND, Severity::Alert, message)
        };
        finding.with_details(AbnormalEnd {
            ending: ending.into(),
        })
    }
}

impl Shutdown {
    fn finding(self, backtrace: &Backtrace) -> Finding {
        let (kind, description) = match self {
            Self::Reboot => ("reboot", "reboot"),
            Self::PowerOff => ("power-off", "power off"),
            Self::Halt => ("halt", "halt"),
        };
        backtrace.finding(
            kind,
            Severity::Warning,
            format!("asked the kernel to {description} the machine"),
        )
    }
}

/// At `__oom_kill_process(victim, message)`. The finding is of the victim, and the stack of whoever
/// wanted memory.
fn out_of_memory(context: &Context) -> Result<Finding, Fault> {
    let victim = TaskStruct::at(context.memory, VirtAddr(context.guest.argument(0))).describe()?;
    let reason = text_argument(1, context)?;
    let message = format!("was killed because memory ran out: {reason}");
    let finding = context
        .backtrace()
        .finding("out-of-memory", Severity::Warning, message);
    Ok(finding
        .of(Some(&victim))
        .with_details(OutOfMemory { reason }))
}

fn text_argument(index: usize, context: &Context) -> Result<String, Fault> {
    context
        .memory
        .string(VirtAddr(context.guest.argument(index)), LONGEST_TEXT)
}

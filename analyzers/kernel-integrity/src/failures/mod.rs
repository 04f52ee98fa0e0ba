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

use crate::culprit::{Culprit, MaybeWithStack, WithStack};
use crate::scene::Scene;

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

/// What it means that a function begins.
#[derive(Clone, Copy)]
enum Sign {
    BadPageFault,
    Oops,
    Panic,
    Shutdown(Shutdown),
    OutOfMemory,
}

/// Without one of these, a failure could pass unseen.
const NEEDED: [(&str, Sign); 9] = [
    ("die", Sign::Oops),
    ("die_addr", Sign::Oops),
    ("__die", Sign::Oops),
    ("panic", Sign::Panic),
    ("machine_restart", Sign::Shutdown(Shutdown::Reboot)),
    (
        "machine_emergency_restart",
        Sign::Shutdown(Shutdown::Reboot),
    ),
    ("machine_power_off", Sign::Shutdown(Shutdown::PowerOff)),
    ("machine_halt", Sign::Shutdown(Shutdown::Halt)),
    ("__oom_kill_process", Sign::OutOfMemory),
];

/// These add only detail, or belong to features that a kernel may lack.
const OPTIONAL: [(&str, Sign); 3] = [
    ("page_fault_oops", Sign::BadPageFault),
    ("vpanic", Sign::Panic),
    // SysRq leaves the work to a kernel thread, so this is where to learn who asked.
    ("handle_poweroff", Sign::Shutdown(Shutdown::PowerOff)),
];

#[derive(Default)]
pub struct Failures {
    functions: BTreeMap<VirtAddr, Sign>,
    /// Whether all that are [`NEEDED`] are among them.
    sees_all: bool,
    page_fault: Option<oops::PageFault>,
    /// One whose message is not known yet.
    panic: Option<Panic>,
    has_panicked: bool,
    shutdown: Option<Shutdown>,
}

impl Failures {
    pub fn start(&mut self, scene: &mut Scene) {
        self.sees_all = NEEDED
            .iter()
            .all(|(name, _)| scene.memory.linux().symbol(name).is_some());
        for (name, sign) in NEEDED {
            match scene.memory.linux().variable(name) {
                Ok(address) => _ = self.functions.insert(address, sign),
                Err(fault) => scene.faults.push((SUBJECT, fault)),
            }
        }
        for (name, sign) in OPTIONAL {
            self.functions.extend(
                scene
                    .memory
                    .linux()
                    .symbol(name)
                    .map(|address| (address, sign)),
            );
        }
    }

    pub fn subscribe(&self, wants: &mut Subscriptions) {
        wants.addresses.extend(self.functions.keys());
        wants
            .addresses
            .extend(self.panic.as_ref().and_then(Panic::awaited));
    }

    pub fn reach(&mut self, address: VirtAddr, scene: &mut Scene, findings: &mut Findings) {
        if let Some(panic) = self
            .panic
            .as_mut()
            .filter(|panic| panic.awaited() == Some(address))
        {
            scene.resubscribe = true;
            panic.advance(scene);
        }
        if let Some(&sign) = self.functions.get(&address) {
            match self.read(sign, scene) {
                Ok(finding) => finding
                    .into_iter()
                    .for_each(|finding| findings.report(finding)),
                Err(fault) => scene.faults.push((SUBJECT, fault)),
            }
        }
        if let Some(panic) = self.panic.take_if(|panic| panic.awaited().is_none()) {
            findings.report(panic.finding());
        }
    }

    fn read(&mut self, sign: Sign, scene: &mut Scene) -> Result<Option<Finding>, Fault> {
        Ok(match sign {
            Sign::BadPageFault => {
                self.page_fault = Some(oops::PageFault::read(scene));
                None
            }
            Sign::Oops => oops::oops(self.page_fault.take(), scene)?,
            Sign::OutOfMemory => Some(out_of_memory(scene)?),
            // A panic never returns, and the reboot that follows is part of it.
            Sign::Panic | Sign::Shutdown(_) if self.has_panicked => None,
            Sign::Panic => {
                self.has_panicked = true;
                self.panic = Some(Panic::begin(scene));
                scene.resubscribe = true;
                None
            }
            Sign::Shutdown(shutdown) => {
                let is_new = self.shutdown.replace(shutdown) != Some(shutdown);
                is_new.then(|| shutdown.finding(&scene.culprit()))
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
    pub fn abnormal_end(&self, ending: Ending, culprit: &Culprit) -> Finding {
        const KIND: &str = "abnormal-end";
        let may_be_shutdown = matches!(ending, Ending::Reset | Ending::PoweredOff | Ending::Stuck);
        let finding = if may_be_shutdown && !self.sees_all {
            let message =
                format!("{ending}, and in this kernel a panic cannot be told from a shutdown");
            Finding::unchecked(KIND, culprit.at, message)
        } else {
            let message = format!(
                "{ending} at {}, with no panic or shutdown that explains it",
                culprit.place()
            );
            culprit.finding(KIND, Severity::Alert, message)
        };
        finding.with_details(AbnormalEnd {
            ending: ending.into(),
        })
    }
}

impl Shutdown {
    fn finding(self, culprit: &Culprit) -> Finding {
        let (kind, deed) = match self {
            Self::Reboot => ("reboot", "reboot"),
            Self::PowerOff => ("power-off", "power off"),
            Self::Halt => ("halt", "halt"),
        };
        culprit.finding(
            kind,
            Severity::Warning,
            format!("asked the kernel to {deed} the machine"),
        )
    }
}

/// At `__oom_kill_process(victim, message)`. The finding is of the victim, and the stack of whoever
/// wanted memory.
fn out_of_memory(scene: &Scene) -> Result<Finding, Fault> {
    let victim = TaskStruct::at(scene.memory, VirtAddr(scene.guest.argument(0))).describe()?;
    let reason = text_argument(1, scene)?;
    let message = format!("was killed for want of memory: {reason}");
    let finding = scene
        .culprit()
        .finding("out-of-memory", Severity::Warning, message);
    Ok(finding
        .of(Some(&victim))
        .with_details(OutOfMemory { reason }))
}

fn text_argument(index: usize, scene: &Scene) -> Result<String, Fault> {
    scene
        .memory
        .string(VirtAddr(scene.guest.argument(index)), LONGEST_TEXT)
}

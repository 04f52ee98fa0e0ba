//! Turning violations into findings: the policy's exceptions, repeats, and a limit.

use std::sync::Arc;

use reprise_pass::{Fault, Finding, Findings, Guest, Location, Severity, VirtAddr};
use rustc_hash::FxHashSet;
use serde_json::json;

use crate::policy::Policy;
use crate::scene::{Culprit, Scene};
use crate::violation::Violation;

/// Repeats count too. A kernel that has come this far is lost, and watching it is slow.
const MAX_VIOLATIONS: usize = 10_000;
/// The message shows this many callers, and the finding's `stack` the rest.
const CALLERS_SHOWN: usize = 3;

pub struct Reporter {
    policy: Arc<Policy>,
    /// By instruction and thread.
    told: FxHashSet<(Violation, Option<VirtAddr>, Option<u32>)>,
    faults: FxHashSet<&'static str>,
    violations: usize,
}

impl Reporter {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, told: FxHashSet::default(), faults: FxHashSet::default(), violations: 0 }
    }

    pub fn has_given_up(&self) -> bool {
        self.violations >= MAX_VIOLATIONS
    }

    pub fn report(&mut self, scene: Scene, findings: &mut Findings) {
        if scene.resubscribe {
            findings.resubscribe();
        }
        for message in scene.warnings {
            findings.report(Finding::new("unknown-kernel", Severity::Warning, scene.guest.at, message));
        }
        for (violation, culprit) in scene.found {
            let named = culprit.stack.iter().filter_map(|(_, location)| location.as_ref());
            if self.has_given_up() || self.policy.allows(violation.kind, culprit.task.as_ref(), named) {
                continue;
            }
            let (pc, tid) =
                (culprit.stack.first().map(|&(pc, _)| pc), culprit.task.as_ref().map(|task| task.tid));
            if self.told.insert((violation.clone(), pc, tid)) {
                findings.report(alert(violation, culprit));
            }
            self.violations += 1;
            if self.has_given_up() {
                let message = format!("after {MAX_VIOLATIONS} violations, the kernel is watched no further");
                findings.report(Finding::new("gave-up", Severity::Alert, scene.guest.at, message));
            }
        }
        for (subject, fault) in scene.faults {
            self.fault(subject, fault, scene.guest, findings);
        }
    }

    /// A kernel of an unknown form gets a warning. One whose structures make no sense may be under attack.
    pub fn fault(&mut self, subject: &'static str, fault: Fault, guest: &Guest, findings: &mut Findings) {
        if self.faults.insert(subject) {
            let (kind, severity) = match fault {
                Fault::Unknown(_) => ("unknown-kernel", Severity::Warning),
                _ => ("corrupt-kernel", Severity::Alert),
            };
            let message = format!("{subject} cannot be vetted in full, because {fault}");
            findings.report(Finding::new(kind, severity, guest.at, message).of(guest.task().as_ref()));
        }
    }
}

fn alert(Violation { kind, deed, old, new }: Violation, Culprit { at, task, stack }: Culprit) -> Finding {
    let name = |(address, location): &(VirtAddr, Option<Location>)| {
        location.as_ref().map_or_else(|| address.to_string(), Location::to_string)
    };
    let mut message = format!("{} {deed}", stack.first().map_or_else(|| "a device".into(), name));
    if let Some((old, new)) = old.as_ref().zip(new.as_ref()) {
        message += &format!(": {old} -> {new}");
    }
    let callers: Vec<_> = stack.iter().skip(1).take(CALLERS_SHOWN).map(name).collect();
    if !callers.is_empty() {
        message += &format!(" (called from {})", callers.join(", "));
    }
    let symbol = |location: &Option<Location>| location.as_ref().map(Location::to_string);
    let frames = stack.iter().map(|(pc, location)| json!({ "pc": pc.0, "symbol": symbol(location) }));
    let finding =
        Finding::new(kind.into(), Severity::Alert, at, message).with("stack", Vec::from_iter(frames));
    let finding = match stack.first() {
        Some((pc, location)) => finding.by(task.as_ref(), *pc).with("symbol", symbol(location)),
        None => finding.of(task.as_ref()),
    };
    finding.with("old", old).with("new", new)
}

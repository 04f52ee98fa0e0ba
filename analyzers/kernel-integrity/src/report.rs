//! Turning violations into findings: the policy's exceptions, repeats, and the limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_pass::{
    Fault, Finding, Findings, Guest, NoDetails, Severity, VirtAddr, finding_kinds, limit,
};
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::Serialize;

use crate::backtrace::{Backtrace, WithStack};
use crate::context::Context;
use crate::policy::Policy;
use crate::violation::{Kind, Violation};

limit!(
    static VIOLATIONS = "kernel-violations",
    10_000,
    "distinct violations of the kernel's integrity",
    "only the first of each kind at each instruction is reported, and the others are counted",
);
limit!(
    /// A kernel with so many is plainly subverted, and watching it is slow.
    static SITES = "kernel-violators",
    10_000,
    "instructions that violate the kernel's integrity",
    "the search for violations stops",
);

finding_kinds!("kernel-integrity":
    "stray-return" => WithStack<ChangedValue>,
    "stray-code" => WithStack<ChangedValue>,
    "page-table" => WithStack<ChangedValue>,
    "credentials" => WithStack<ChangedValue>,
    "forbidden-function" => WithStack<ChangedValue>,
    "kernel-text" => WithStack<ChangedValue>,
    "read-only-data" => WithStack<ChangedValue>,
    "system-call-table" => WithStack<ChangedValue>,
    "idt" => WithStack<ChangedValue>,
    "system-call-msr" => WithStack<ChangedValue>,
    "protection-off" => WithStack<ChangedValue>,
    "task-list" => WithStack<ChangedValue>,
    "hidden-task" => WithStack<ChangedValue>,
    "repeats" => WithStack<RepeatedViolation>,
    "corrupt-kernel" => NoDetails,
    "gave-up" => NoDetails,
    "unmatched-watch" => NoDetails,
);

#[derive(Serialize, JsonSchema)]
struct ChangedValue<'a> {
    /// What was there before, or what was expected.
    old: Option<&'a str>,
    /// What took its place.
    new: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
struct RepeatedViolation {
    /// The kind of violation.
    of: &'static str,
    /// How many of them have no finding of their own.
    count: u64,
}

const CORRUPT: &str = "corrupt-kernel";

/// The violations of one kind at one instruction that had no finding of their own.
struct Repeats {
    count: u64,
    last: Backtrace,
}

type ViolationSite = (Kind, Option<VirtAddr>);

pub struct Reporter {
    policy: Arc<Policy>,
    /// The violations that have a finding, each with its instruction and thread.
    reported: FxHashSet<(Violation, Option<VirtAddr>, Option<u32>)>,
    sites: FxHashSet<ViolationSite>,
    repeats: BTreeMap<ViolationSite, Repeats>,
    /// By subject and kind of finding.
    faults: FxHashSet<(&'static str, &'static str)>,
    missing_functions: FxHashSet<String>,
    pub has_given_up: bool,
}

impl Reporter {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            policy,
            reported: FxHashSet::default(),
            sites: FxHashSet::default(),
            repeats: BTreeMap::new(),
            faults: FxHashSet::default(),
            missing_functions: FxHashSet::default(),
            has_given_up: false,
        }
    }

    pub fn report(&mut self, context: Context, findings: &mut Findings) {
        if context.resubscribe {
            findings.resubscribe();
        }
        for name in context.missing_functions {
            if self.missing_functions.insert(name.into()) {
                let message = format!(
                    "`{name}` cannot be forbidden: this kernel has no such function, or has \
                     inlined it; give the policy a `forbid` list without it"
                );
                findings.report(Finding::unchecked(
                    "unknown-kernel",
                    context.guest.at,
                    message,
                ));
            }
        }
        for (violation, backtrace) in context.violations {
            let named = backtrace
                .stack
                .iter()
                .filter_map(|frame| frame.location.as_ref());
            if !self.has_given_up
                && !self
                    .policy
                    .allows(violation.kind, backtrace.task.as_ref(), named)
            {
                self.violation(violation, backtrace, findings);
            }
        }
        for (subject, fault) in context.faults {
            self.fault(subject, fault, context.guest, findings);
        }
    }

    fn violation(&mut self, violation: Violation, backtrace: Backtrace, findings: &mut Findings) {
        let site = (violation.kind, backtrace.pc());
        let key = (
            violation,
            backtrace.pc(),
            backtrace.task.as_ref().map(|task| task.tid),
        );
        if self.sites.insert(site)
            || !self.reported.contains(&key) && VIOLATIONS.allows(self.reported.len() + 1)
        {
            findings.report(alert(&key.0, &backtrace));
            self.reported.insert(key);
        } else {
            let count = self.repeats.get(&site).map_or(0, |repeats| repeats.count) + 1;
            self.repeats.insert(
                site,
                Repeats {
                    count,
                    last: backtrace,
                },
            );
            return;
        }
        if let Err(exceeded) = SITES.check(self.sites.len()) {
            self.has_given_up = true;
            let message = format!("the kernel is not checked from here on, because {exceeded}");
            findings.report(Finding::unchecked("gave-up", backtrace.at, message));
        }
    }

    /// Reports the repeats that have been counted since the last call.
    pub fn count_repeats(&mut self, findings: &mut Findings) {
        for ((kind, _), Repeats { count, last }) in std::mem::take(&mut self.repeats) {
            let kind = <&str>::from(kind);
            let times = if count == 1 {
                "once more".into()
            } else {
                format!("{count} more times")
            };
            let message = format!(
                "{} raised `{kind}` {times}; this is the last time",
                last.instruction_name()
            );
            let finding = last.finding("repeats", Severity::Warning, message);
            findings.report(finding.with_details(RepeatedViolation { of: kind, count }));
        }
    }

    /// A kernel whose structures make no sense may be under attack. Any other fault leaves the
    /// trace unchecked.
    pub fn fault(
        &mut self,
        subject: &'static str,
        fault: Fault,
        guest: &Guest,
        findings: &mut Findings,
    ) {
        let kind = match fault {
            Fault::Unknown(_) => "unknown-kernel",
            Fault::Limit(_) => "unreadable",
            _ if guest
                .memory()
                .is_some_and(|memory| memory.is_left_out(fault)) =>
            {
                "unreadable"
            }
            _ => CORRUPT,
        };
        if self.faults.insert((subject, kind)) {
            let message = format!("{subject} cannot be vetted in full, because {fault}");
            let finding = match kind {
                CORRUPT => Finding::new(kind, Severity::Alert, guest.at, message),
                _ => Finding::unchecked(kind, guest.at, message),
            };
            findings.report(finding.of(guest.task().as_ref()));
        }
    }
}

fn alert(
    Violation {
        kind,
        description,
        old,
        new,
    }: &Violation,
    backtrace: &Backtrace,
) -> Finding {
    let mut message = format!("{} {description}", backtrace.instruction_name());
    if let Some((old, new)) = old.as_ref().zip(new.as_ref()) {
        message += &format!(": {old} -> {new}");
    }
    backtrace
        .finding(kind.into(), Severity::Alert, message)
        .with_details(ChangedValue {
            old: old.as_deref(),
            new: new.as_deref(),
        })
}

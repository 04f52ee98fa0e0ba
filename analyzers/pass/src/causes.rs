//! Reporting each distinct cause once, and counting its repeats.

use std::collections::BTreeMap;

use crate::details::RepeatsDetails;
use crate::{Fault, Finding, Findings, Guest, Severity};

/// With this many causes, their counts are reported and begin again.
const CAUSES_CACHED: usize = 1 << 12;

/// The causes that have been reported, by the text that makes two findings repeats of each other.
#[derive(Default)]
pub struct Causes(BTreeMap<String, Cause>);

struct Cause {
    /// Those of the first finding.
    kind: String,
    message: String,
    repeats: u64,
}

impl Causes {
    /// Reports a finding, unless one with the same message has been reported.
    pub fn report(&mut self, finding: Finding, findings: &mut Findings) {
        self.report_once(finding.message.clone(), finding, findings);
    }

    /// Reports a finding about a fault. Faults that differ only in their addresses have one cause.
    pub fn report_fault(&mut self, fault: Fault, finding: Finding, findings: &mut Findings) {
        let key = match fault {
            Fault::Unmapped(_) => "unmapped".into(),
            Fault::Absent(_) => "absent".into(),
            Fault::Disk(_) => "disk".into(),
            _ => fault.to_string(),
        };
        self.report_once(key, finding, findings);
    }

    /// Reports a fault in the running task as [`Finding::unreadable`].
    pub fn unreadable(&mut self, loss: &str, fault: Fault, guest: &Guest, findings: &mut Findings) {
        let finding = Finding::unreadable(guest.at, loss, fault).of(guest.task().as_ref());
        self.report_fault(fault, finding, findings);
    }

    /// Reports how often each cause came again. Call it from [`Pass::finish`](crate::Pass::finish).
    pub fn finish(&mut self, at: u64, findings: &mut Findings) {
        for Cause {
            kind,
            message,
            repeats,
        } in std::mem::take(&mut self.0).into_values()
        {
            if repeats > 0 {
                let message = format!("{} times in all: {message}", repeats + 1);
                let finding = Finding::new("repeats", Severity::Info, at, message);
                findings.report(finding.with_details(RepeatsDetails {
                    of: kind,
                    count: repeats,
                }));
            }
        }
    }

    fn report_once(&mut self, key: String, finding: Finding, findings: &mut Findings) {
        if let Some(cause) = self.0.get_mut(&key) {
            cause.repeats += 1;
            return;
        }
        if self.0.len() == CAUSES_CACHED {
            self.finish(finding.at, findings);
        }
        self.0.insert(
            key,
            Cause {
                kind: finding.kind.to_string(),
                message: finding.message.clone(),
                repeats: 0,
            },
        );
        findings.report(finding);
    }
}

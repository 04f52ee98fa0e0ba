//! What one replay of the whole trace tells a debugger: its stretches, its processes and its
//! findings. The store's cache keeps that, so that the trace opens at once the next time.

mod findings;
mod processes;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use findings::Shortlist;
use processes::CENSUS;
use reprise_evidence::Bookmark;
use reprise_pass::{Analyzer, PassInfo, Task};
use reprise_schema::Trace;
use reprise_store::Store;
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::{Process, Result, Subject, limits_reached};

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The positions of each unbroken stretch.
    pub stretches: Vec<RangeInclusive<u64>>,
    /// In the order of their first instructions.
    pub processes: Vec<Process>,
    pub findings: Vec<Bookmark>,
    /// A sentence for each limit that was reached in taking it.
    #[serde(default)]
    pub limits: BTreeSet<String>,
}

impl Survey {
    /// The last that was taken of this trace with these passes.
    pub fn cached(store: &Store, trace: &Trace, passes: &[PassInfo]) -> Option<Self> {
        let survey = serde_json::from_slice(&store.cached(&key(trace, passes)?)?).ok()?;
        debug!("found the overview in the cache");
        Some(survey)
    }

    pub fn take(
        analyzer: &mut Analyzer,
        store: &Store,
        trace: &Trace,
        passes: &[PassInfo],
    ) -> Result<Self> {
        debug!(passes = passes.len(), "replaying the trace for an overview");
        let mut processes = Vec::new();
        let mut shortlist = Shortlist::default();
        let mut limits = BTreeSet::new();
        let report = analyzer.analyze(
            trace,
            &[passes, &[CENSUS]].concat(),
            &mut |pass, mut finding| {
                if finding.kind == "limit" {
                    limits.insert(finding.message);
                } else if pass == CENSUS.name {
                    let process = finding.details.remove("process");
                    processes.extend(
                        process.and_then(|process| serde_json::from_value::<Process>(process).ok()),
                    );
                } else {
                    shortlist.add(&finding);
                }
            },
        )?;
        limits.extend(limits_reached());
        // Where a gap counts no instructions, its count names the state before it.
        let starts = [report.start]
            .into_iter()
            .chain(report.gaps.iter().map(|(_, resumed)| resumed.at + 1));
        let ends = report
            .gaps
            .iter()
            .map(|(divergence, _)| divergence.at)
            .chain([report.instructions]);
        let stretches = starts
            .zip(ends)
            .map(|(start, end)| start..=end)
            .filter(|all| !all.is_empty());
        let mut survey = Self {
            stretches: stretches.collect(),
            processes,
            findings: Vec::new(),
            limits,
        };
        let challenge = survey
            .command()
            .filter(|process| process.is_decree)
            .map(|process| process.pid);
        survey.findings = shortlist.into_bookmarks(challenge);
        debug!(
            stretches = survey.stretches.len(),
            processes = survey.processes.len(),
            bookmarks = survey.findings.len(),
            "made the overview"
        );
        if let Some(key) = key(trace, passes) {
            store.cache(
                &key,
                &serde_json::to_vec(&survey).expect("it is plain data"),
            );
        }
        Ok(survey)
    }

    /// The recorded command or challenge. If the trace lacks its start, the oldest process that
    /// runs.
    pub fn command(&self) -> Option<&Process> {
        let others = || {
            self.processes
                .iter()
                .filter(|process| process.pid != Task::AGENT_PID)
        };
        others().min_by_key(|process| (!process.is_command, !process.is_decree, process.pid))
    }

    /// What a process goes on as, after an `exec` or a gap.
    pub(crate) fn successor(&self, subject: &Subject) -> Option<&Process> {
        let old = subject
            .process()
            .filter(|process| process.status.is_none())?;
        self.processes
            .iter()
            .find(|new| new.pid == old.pid && new.first > old.first)
    }

    /// Of those that have this ID or name, the last to start by `at`, or else the first.
    pub fn process(&self, wanted: &str, at: u64) -> Option<&Process> {
        // The kernel keeps only 15 bytes of a name.
        let pid = wanted.parse::<u32>().ok();
        let name = &wanted[..wanted.floor_char_boundary(15)];
        let named = || {
            self.processes
                .iter()
                .filter(|process| pid.map_or(process.name == name, |pid| process.pid == pid))
        };
        // Where a gap counts no instructions, its count names the state before it.
        let is_gap = self.stretches.iter().any(|stretch| *stretch.end() == at);
        named()
            .rfind(|process| process.first + u64::from(is_gap) <= at)
            .or_else(|| named().next())
    }
}

fn key(trace: &Trace, passes: &[PassInfo]) -> Option<String> {
    let names: Vec<_> = passes.iter().map(|pass| pass.name).collect();
    Some(format!(
        "survey {} {} {names:?}",
        trace.hash().ok()?,
        reprise_version::current()
    ))
}

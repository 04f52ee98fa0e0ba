//! What one replay of the whole trace tells a debugger: its stretches, processes and findings. The
//! store's cache keeps the result, so that the trace opens at once the next time.

mod findings;
mod processes;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use findings::FindingSelection;
use processes::PROCESS_LISTER;
use reprise_evidence::Bookmark;
use reprise_pass::{Analyzer, PassInfo, Task};
use reprise_schema::Trace;
use reprise_store::Store;
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::{Process, Result, Subject, limits_reached};

/// What a session needs to know of the whole trace before it can begin.
#[derive(Serialize, Deserialize)]
pub struct Overview {
    /// The positions of each part of the run that replays without a gap.
    pub stretches: Vec<RangeInclusive<u64>>,
    /// In the order of their first instructions.
    pub processes: Vec<Process>,
    /// The passes' findings, as bookmarks.
    pub findings: Vec<Bookmark>,
    /// A sentence for each limit that the replay reached.
    #[serde(default)]
    pub limits: BTreeSet<String>,
}

impl Overview {
    /// Returns the overview that was last built of this trace with these passes, if there is one.
    /// `version` must change whenever the passes' findings may.
    pub fn cached(
        store: &Store,
        trace: &Trace,
        passes: &[PassInfo],
        version: &str,
    ) -> Option<Self> {
        let overview =
            serde_json::from_slice(&store.cached(&cache_key(trace, passes, version)?)?).ok()?;
        debug!("found the overview in the cache");
        Some(overview)
    }

    /// Replays the whole trace under `passes`, and caches the result.
    pub fn build(
        analyzer: &mut Analyzer,
        store: &Store,
        trace: &Trace,
        passes: &[PassInfo],
        version: &str,
    ) -> Result<Self> {
        debug!(passes = passes.len(), "replaying the trace for an overview");
        let mut processes = Vec::new();
        let mut selection = FindingSelection::default();
        let mut limits = BTreeSet::new();
        let report = analyzer.analyze(
            trace,
            &[passes, &[PROCESS_LISTER]].concat(),
            &mut |pass, mut finding| {
                if finding.kind == "limit" {
                    limits.insert(finding.message);
                } else if pass == PROCESS_LISTER.name {
                    let process = finding.details.remove("process");
                    processes.extend(
                        process.and_then(|process| serde_json::from_value::<Process>(process).ok()),
                    );
                } else {
                    selection.add(&finding);
                }
            },
        )?;
        limits.extend(limits_reached());
        // A gap may count no instructions. Its position then names the state before it.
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
        let mut overview = Self {
            stretches: stretches.collect(),
            processes,
            findings: Vec::new(),
            limits,
        };
        let challenge = overview
            .command()
            .filter(|process| process.is_decree)
            .map(|process| process.pid);
        overview.findings = selection.into_bookmarks(challenge);
        debug!(
            stretches = overview.stretches.len(),
            processes = overview.processes.len(),
            bookmarks = overview.findings.len(),
            "made the overview"
        );
        if let Some(key) = cache_key(trace, passes, version) {
            store.cache(
                &key,
                &serde_json::to_vec(&overview).expect("it is plain data"),
            );
        }
        Ok(overview)
    }

    /// The recorded command or challenge. If the trace lacks its start, the process with the lowest
    /// ID, other than the agent.
    pub fn command(&self) -> Option<&Process> {
        let others = || {
            self.processes
                .iter()
                .filter(|process| process.pid != Task::AGENT_PID)
        };
        others().min_by_key(|process| (!process.is_command, !process.is_decree, process.pid))
    }

    /// What the subject's process becomes after an `exec` or a gap.
    pub(crate) fn successor(&self, subject: &Subject) -> Option<&Process> {
        let old = subject
            .process()
            .filter(|process| process.status.is_none())?;
        self.processes
            .iter()
            .find(|new| new.pid == old.pid && new.first > old.first)
    }

    /// Finds a process by its ID or name. Of several, it takes the last to start by the position
    /// `at`, or else the first.
    pub fn process(&self, wanted: &str, at: u64) -> Option<&Process> {
        // The kernel keeps only 15 bytes of a name.
        let pid = wanted.parse::<u32>().ok();
        let name = &wanted[..wanted.floor_char_boundary(15)];
        let named = || {
            self.processes
                .iter()
                .filter(|process| pid.map_or(process.name == name, |pid| process.pid == pid))
        };
        // A gap may count no instructions. Its position then names the state before it.
        let is_gap = self.stretches.iter().any(|stretch| *stretch.end() == at);
        named()
            .rfind(|process| process.first + u64::from(is_gap) <= at)
            .or_else(|| named().next())
    }
}

fn cache_key(trace: &Trace, passes: &[PassInfo], version: &str) -> Option<String> {
    let names: Vec<_> = passes.iter().map(|pass| pass.name).collect();
    Some(format!(
        "overview {} {version} {names:?}",
        trace.hash().ok()?
    ))
}

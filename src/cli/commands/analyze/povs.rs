//! What `pov-classify` says of one trace beside others.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use reprise_event::{Task, Vetter, lock};
use reprise_pass::Finding;
use reprise_pov_classify::{CauseGroups, PASS, References};
use reprise_schema::ImageId;

use super::progress::Progress;
use crate::trace::Trace;

/// Groups the root causes of all the traces, and compares each with those of the references.
pub struct Povs {
    references: References,
    /// Each root cause that has been counted, with the name of the trace that showed it first.
    root_causes: Mutex<Vec<(String, Finding)>>,
    /// The root causes that have been counted, by their runs, their positions and their text.
    counted: Mutex<HashSet<(ImageId, u64, String)>>,
}

impl Povs {
    /// Finds the root causes in the traces of these references.
    pub fn new(
        paths: &[PathBuf],
        vetter: &mut Vetter,
        task: &Task,
        progress: &Progress,
    ) -> Result<Self> {
        let mut references = References::default();
        let task = Task {
            passes: vec![PASS],
            ..task.clone()
        };
        for path in paths {
            let name = path.to_string_lossy();
            let mut has_cause = false;
            let trace = Trace::open(path)?;
            let _activity = progress.begin(vetter, path, Some(&trace));
            let report = vetter
                .vet(&trace, &task, &mut |_, finding| {
                    has_cause |= references.learn(&name, &finding)
                })
                .with_context(|| format!("cannot replay {name}"))?;
            ensure!(
                report.is_verified(),
                "the reference {name} does not replay; `reprise replay` says why"
            );
            ensure!(
                has_cause,
                "the reference {name} shows no root cause; \
                 give the trace of a PoV that crashes or leaks"
            );
        }
        Ok(Self {
            references,
            root_causes: Mutex::default(),
            counted: Mutex::default(),
        })
    }

    /// Counts a root cause, once for all the copies and packs of a run, and compares it with the
    /// references.
    pub fn note(&self, trace: &str, run: Option<ImageId>, finding: &Finding) -> Option<Finding> {
        let is_new = |run| lock(&self.counted).insert((run, finding.at, finding.message.clone()));
        if finding.kind == "root-cause" && run.is_none_or(is_new) {
            lock(&self.root_causes).push((trace.into(), finding.clone()));
        }
        self.references.compare(finding)
    }

    /// A finding for each distinct root cause. `counted_as` gives the name under which a trace is
    /// counted.
    pub fn groups(&self, counted_as: impl Fn(&str) -> String) -> Vec<(String, Finding)> {
        let mut groups = CauseGroups::default();
        for (trace, finding) in lock(&self.root_causes).iter() {
            groups.add(&counted_as(trace), finding);
        }
        groups.groups()
    }
}

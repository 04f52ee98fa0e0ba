//! Noticing a name in `--process` that matches nothing, which looks the same as finding nothing.

use crate::filter::is_named;
use crate::{Finding, Findings, Guest, Past, ProcessFilter, Task};

/// A filter that remembers which of its names have matched no task.
pub struct Selection {
    filter: ProcessFilter,
    unmatched: Vec<String>,
}

impl Selection {
    pub fn new(filter: ProcessFilter) -> Self {
        Self {
            unmatched: filter.process.clone(),
            filter,
        }
    }

    pub fn admits(&mut self, task: Option<&Task>) -> bool {
        if let Some(task) = task {
            self.unmatched.retain(|wanted| !is_named(task, wanted));
        }
        self.filter.admits(task)
    }

    /// Whether it has admitted any task, or admits all.
    pub fn has_matched(&self) -> bool {
        self.unmatched.is_empty() || self.unmatched.len() < self.filter.process.len()
    }

    /// Looks among the threads that are left, since one that slept throughout was in no event.
    pub fn finish(&mut self, guest: &Guest) {
        let Some(memory) = guest.memory().filter(|_| !self.unmatched.is_empty()) else {
            return;
        };
        // What cannot be read matches nothing, and `conclude` reports that.
        for process in memory.processes().unwrap_or_default() {
            for thread in process.threads().unwrap_or_default() {
                self.admits(thread.describe().ok().as_ref());
            }
        }
    }

    /// Reports the names that have matched nothing.
    pub fn conclude(&self, past: &Past, findings: &mut Findings) {
        for name in self.unmatched.iter().filter(|_| past.is_last()) {
            let message = format!(
                "--process {name} matches no process of this trace; `-a processes` lists their IDs \
                 and names"
            );
            findings.report(Finding::unchecked(
                "out-of-scope",
                *past.span().end(),
                message,
            ));
        }
    }
}

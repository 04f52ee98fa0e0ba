//! Noticing a `--process` that matches nothing, which looks the same as finding nothing.

use reprise_pass::{Finding, Findings, Guest, Past, ProcessFilter, Task};

/// A filter that remembers whether it has admitted any task.
pub struct Selection {
    filter: ProcessFilter,
    has_matched: bool,
}

impl Selection {
    pub fn new(filter: ProcessFilter) -> Self {
        Self { has_matched: filter.admits(None), filter }
    }

    pub fn admits(&mut self, task: Option<&Task>) -> bool {
        let is_admitted = self.filter.admits(task);
        self.has_matched |= is_admitted;
        is_admitted
    }

    pub fn has_matched(&self) -> bool {
        self.has_matched
    }

    /// Looks among the threads that are left, since one that slept throughout was in no event.
    pub fn finish(&mut self, guest: &Guest) {
        let Some(memory) = guest.memory().filter(|_| !self.has_matched) else { return };
        // What cannot be read matches nothing, and `conclude` reports that.
        let processes = memory.processes().unwrap_or_default();
        let mut threads = processes.into_iter().flat_map(|process| process.threads().unwrap_or_default());
        self.has_matched = threads.any(|thread| self.filter.admits(thread.describe().ok().as_ref()));
    }

    pub fn conclude(&self, past: &Past, findings: &mut Findings) {
        if past.is_last() && !self.has_matched {
            let message =
                "--process matches no process of this trace; `-a processes` lists their IDs and names";
            findings.report(Finding::unchecked("out-of-scope", *past.span().end(), message.into()));
        }
    }
}

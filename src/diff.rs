//! Comparing two runs.

use reprise_evidence::diff::{Difference, Scope, diff};
use reprise_pass::ProcessFilter;

use crate::error::{Error, Result};
use crate::handle::Reprise;
use crate::trace::Trace;

/// What to compare. The default is the main program of every process.
#[derive(Clone, Debug, Default)]
pub struct DiffOptions {
    /// Only the processes and threads with these IDs or names.
    pub processes: Vec<String>,
    /// Whether to compare the branches in shared libraries too.
    pub libraries: bool,
}

impl Reprise<'_> {
    /// Finds where two runs of a program part ways.
    pub fn diff(&self, first: &Trace, second: &Trace, options: &DiffOptions) -> Result<Difference> {
        let scope = Scope {
            processes: ProcessFilter::of(options.processes.clone()),
            libraries: options.libraries,
        };
        diff(&mut self.pass_runner(), [first, second], &scope).map_err(|source| Error::Diff {
            first: first.name().into(),
            second: second.name().into(),
            source: source.into(),
        })
    }
}

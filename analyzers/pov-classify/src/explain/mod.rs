//! Explaining one crash or leak, after the replay.
//!
//! The window before it is run again step by step, into a [`journal`] of loads, stores and calls.
//! Values are [traced](provenance) backwards through their copies. Of the accesses that a value
//! passed through, the journal tells which was not meant to be: that is the [`cause`].
//!
//! That is enough for a contest's binaries, which are small and declare no bounds. In a Linux
//! program a [`memory`] flaw needs more evidence.

mod cause;
mod crash;
mod details;
mod diagnosis;
mod journal;
mod journal_writer;
mod leak;
mod memory;
mod op;
mod operation;
mod provenance;

use std::ops::Range;
use std::rc::Rc;

use cause::Cause;
pub use details::{Explaining, Flaw};
pub use diagnosis::Diagnosis;
use journal::Journal;
use journal_writer::JournalWriter;
pub use leak::Leak;
pub use memory::{memory_flaw, service_crash};
pub use provenance::Inputs;
use reprise_pass::{Finding, Findings, Past, SeekError, Step};

use crate::traffic::Traffic;

/// No function is taken to have more on the stack.
const FRAME_SIZE: u64 = 1 << 20;

/// The processes and the window of positions that are examined.
pub struct Scope {
    pub pids: Vec<u32>,
    pub window: Range<u64>,
    /// Whether those are DECREE programs.
    pub decree: bool,
}

/// Explains one crash or leak.
pub struct Explainer<'i, 'p, 'a> {
    past: &'i mut Past<'p, 'a>,
    traffic: &'i Traffic,
    journal: Rc<Journal>,
    decree: bool,
    /// Whether the cause may be another, as when input has come from before the journal.
    is_doubtful: bool,
    /// Whether some search has spent its budget, and left a candidate untried.
    is_cut: bool,
}

impl<'i, 'p, 'a> Explainer<'i, 'p, 'a> {
    /// Replays the window, to write its journal.
    pub fn new(
        past: &'i mut Past<'p, 'a>,
        traffic: &'i Traffic,
        mut scope: Scope,
        findings: &mut Findings,
    ) -> Result<Self, SeekError> {
        let &first = past.span().start();
        let &last = past.span().end();
        scope.window = scope.window.start.clamp(first, last)..scope.window.end.clamp(first, last);
        let mut writer = JournalWriter::new(&scope, traffic);
        past.replay(scope.window.clone(), &mut writer, findings)?;
        let journal = Rc::new(writer.journal);
        let is_cut = journal.is_cut || journal.start > scope.window.start;
        let is_doubtful = traffic.has_forgotten(scope.window.start);
        Ok(Self {
            past,
            traffic,
            journal,
            decree: scope.decree,
            is_doubtful,
            is_cut,
        })
    }

    /// Whether the candidate of this index may be tried. If not, the explanation is marked as cut.
    fn within_budget(&mut self, index: usize, budget: usize) -> bool {
        self.is_cut |= index >= budget;
        index < budget
    }

    /// It is not certain if the answer may lie outside what was examined.
    fn root_cause(&self, cause: Cause, outcome: &str) -> Finding {
        cause.finding(outcome, &self.journal, !self.is_doubtful, self.is_cut)
    }

    /// The position under which the journal has a step's access. One by the kernel is under the
    /// system call that it served.
    fn journal_position(&self, step: &Step, write: bool, address: u64) -> Option<u64> {
        match step.user {
            true => Some(step.at),
            false => Some(
                self.traffic
                    .moving(step.at, step.cr3, write, address)?
                    .span
                    .start,
            ),
        }
    }
}

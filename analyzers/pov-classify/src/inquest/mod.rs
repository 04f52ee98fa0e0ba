//! Explaining one crash or leak, after the replay.
//!
//! The window before it is run again step by step, into a [`journal`] of loads, stores and calls.
//! Values are [traced](track) backwards through their copies. Of the accesses on a value's trail,
//! the journal tells which was not meant to be: that is the [`cause`].

mod cause;
mod crash;
mod details;
mod extent;
mod journal;
mod leak;
mod op;
mod survey;
mod track;

use std::ops::Range;
use std::rc::Rc;

use cause::Cause;
pub use details::Explaining;
use journal::Journal;
pub use leak::{Leak, Opening};
use reprise_pass::{Finding, Findings, Past, SeekError, Step};
use survey::Survey;

use crate::traffic::Traffic;

/// No function is taken to have more on the stack.
const FRAME_SIZE: u64 = 1 << 20;

/// What is examined.
pub struct Scope {
    pub pids: Vec<u32>,
    pub window: Range<u64>,
    /// Whether those are DECREE programs.
    pub decree: bool,
}

pub struct Inquest<'i, 'p, 'a> {
    past: &'i mut Past<'p, 'a>,
    traffic: &'i Traffic,
    journal: Rc<Journal>,
    decree: bool,
    /// Whether the cause may be another, as when input has come from before the journal.
    is_doubtful: bool,
    /// Whether some search has spent its budget, and left a lead untried.
    is_cut: bool,
}

impl<'i, 'p, 'a> Inquest<'i, 'p, 'a> {
    pub fn open(
        past: &'i mut Past<'p, 'a>,
        traffic: &'i Traffic,
        mut scope: Scope,
        findings: &mut Findings,
    ) -> Result<Self, SeekError> {
        let &first = past.span().start();
        let &last = past.span().end();
        scope.window = scope.window.start.clamp(first, last)..scope.window.end.clamp(first, last);
        let mut survey = Survey::new(&scope, traffic);
        past.replay(scope.window.clone(), &mut survey, findings)?;
        let journal = Rc::new(survey.journal);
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

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// Whether the lead of this index may be tried. Refusing one is noted.
    fn affords(&mut self, index: usize, budget: usize) -> bool {
        self.is_cut |= index >= budget;
        index < budget
    }

    /// It is not certain if the answer may lie outside what was examined.
    fn root_cause(&self, cause: Cause, outcome: &str) -> Finding {
        cause.finding(outcome, &self.journal, !self.is_doubtful, self.is_cut)
    }

    /// Where the journal has a step's access. The kernel's belongs to the system call that it
    /// served.
    fn began(&self, step: &Step, write: bool, address: u64) -> Option<u64> {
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

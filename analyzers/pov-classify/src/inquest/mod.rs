//! Explaining one crash or leak, after the replay.
//!
//! The window before it is run again step by step, into a [`journal`] of loads, stores and calls. Values
//! are [traced](track) backwards through their copies. Of the accesses on a value's trail, the journal
//! tells which was not meant to be: that is the [`cause`].

mod cause;
mod crash;
mod extent;
mod journal;
mod leak;
mod op;
mod survey;
mod track;

use std::ops::Range;
use std::rc::Rc;

use journal::Journal;
pub use leak::{Leak, Opening};
use reprise_pass::{Findings, Past, SeekError, Step};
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
}

impl<'i, 'p, 'a> Inquest<'i, 'p, 'a> {
    pub fn open(
        past: &'i mut Past<'p, 'a>,
        traffic: &'i Traffic,
        mut scope: Scope,
        findings: &mut Findings,
    ) -> Result<Self, SeekError> {
        let (&first, &last) = (past.span().start(), past.span().end());
        scope.window = scope.window.start.clamp(first, last)..scope.window.end.clamp(first, last);
        let mut survey = Survey::new(&scope, traffic);
        past.replay(scope.window.clone(), &mut survey, findings)?;
        Ok(Self { past, traffic, journal: survey.journal.into(), decree: scope.decree, is_doubtful: false })
    }

    /// Where the journal has a step's access. The kernel's belongs to the system call that it served.
    fn began(&self, step: &Step, write: bool, address: u64) -> Option<u64> {
        match step.user {
            true => Some(step.at),
            false => Some(self.traffic.moving(step.at, step.cr3, write, address)?.span.start),
        }
    }
}

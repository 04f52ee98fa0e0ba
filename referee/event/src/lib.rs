//! Vetting all the traces of an event.
//!
//! An [`Inbox`] finds traces, a [`Backlog`] holds them shortest first, and a [`VetterPool`] replays
//! each within a [`Budget`]. A [`Scheduler`] keeps what they find in a [`Database`], and so knows
//! what is left to do. [`report`] makes a page of that. This crate prints nothing and opens no
//! socket.
#![forbid(unsafe_code)]

mod answer;
mod backlog;
mod budget;
mod database;
mod gauge;
mod inbox;
mod job;
mod order;
mod outcome;
mod pool;
mod report;
mod scheduler;
mod trace_info;
pub mod version;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use answer::Answer;
pub use backlog::Backlog;
pub use budget::Budget;
pub use database::{Database, Incident, IncidentTable, Rounds, Session};
pub use gauge::Gauge;
pub use inbox::{Inbox, LiveRecording, Notice, TraceFiles, is_named_as_trace};
pub use job::Job;
pub use order::{Task, TaskSpec};
pub use outcome::{Coverage, Outcome, Verdict};
pub use pool::{VetError, Vetter, VetterPool};
pub use report::report;
pub use scheduler::{Scheduler, VettedTrace};
pub use trace_info::{Extent, TraceLabels, length, run_of};

#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error("cannot use the database {}: {cause}", path.display())]
    Database {
        path: PathBuf,
        cause: database::Fault,
    },
    #[error("{} holds no *.trace file", .0.display())]
    NoTraces(PathBuf),
    #[error("cannot keep findings in the temporary directory (set by TMPDIR): {0}")]
    Spool(io::Error),
    #[error("cannot make the table of leaks and crashes: {0}")]
    IncidentTable(#[source] rusqlite::Error),
    #[error("cannot write the report: {0}")]
    Report(io::Error),
    #[error("cannot start threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    #[error("{0}")]
    TaskSpec(String),
}

type Result<T, E = EventError> = std::result::Result<T, E>;

/// Tells every thread to leave its work unfinished.
#[derive(Clone, Default)]
pub struct Halt(pub Arc<AtomicBool>);

impl Halt {
    pub fn is_called(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// One thread's failure ends the work of all.
    pub fn on_error<T, E>(&self, result: Result<T, E>) -> Result<T, E> {
        result.inspect_err(|_| self.0.store(true, Ordering::Relaxed))
    }
}

/// A thread's panic ends the program when it is joined, and needs no second one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! What can keep a session from running. A program's own failure is not an error.

use std::io;
use std::path::PathBuf;

use reprise_decree::{FormatError, Role};
use reprise_recorder::{Outcome, RecordError};
use reprise_store::StoreError;

/// Why a session could not be started or completed.
#[derive(Debug, thiserror::Error)]
pub enum CgcError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} is not a CGC executable: {1}")]
    Malformed(PathBuf, FormatError),
    #[error("{0} is neither a CGC executable nor a PoV in XML: {1}")]
    Script(PathBuf, crate::poll::Error),
    #[error("{0} is not a file of IDS rules: {1}")]
    Rules(PathBuf, crate::ids::Error),
    #[error(
        "a challenge set has from 1 to {max} binaries, and this has {0}",
        max = Role::MAX_CHALLENGES
    )]
    SetSize(usize),
    #[error("the guest could not load {0}; raise --memory")]
    Unloadable(String),
    #[error("the guest did not finish the CGC run: {}", .0.ending)]
    Guest(Outcome),
    #[error(
        "the guest's agent sent an invalid message, so its kernel may have been subverted; vet \
         the trace"
    )]
    Garbled,
    #[error("the trace's `{0}` is missing or malformed")]
    MissingNote(&'static str),
    #[error(transparent)]
    Trace(#[from] reprise_schema::TraceError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Record(#[from] RecordError),
}

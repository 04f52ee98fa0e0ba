//! The library's error type.

use std::io;

use reprise_evidence::diff::DiffError;
use reprise_evidence::{BookmarkError, EvidenceError};
use reprise_guest::GuestError;
use reprise_guest::rootfs::RootfsError;
use reprise_net::NetError;
use reprise_pc::profile::ProfileError;
use reprise_recorder::{RecordError, Undelivered};
use reprise_recovery::BranchError;
use reprise_replayer::{ReplayError, SeekError};
use reprise_schema::TraceError;
use reprise_store::StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A message may quote a guest or a trace, so show it through
/// [`text::explain`](crate::text::explain).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option has a bad value, or contradicts another.
    #[error("{0}")]
    InvalidOption(String),
    /// An environment variable has a bad value.
    #[error("{0}")]
    Environment(String),
    /// The host, the store or an image lacks what the options ask for.
    #[error("{0}")]
    Unavailable(String),
    /// The output would replace a file that must be kept, or has no folder to go in.
    #[error("{0}")]
    OutputRefused(String),
    /// The guest did not boot. The message ends with the last lines of its console.
    #[error("{0}")]
    Boot(String),
    /// The run ended in a way that nobody asked for, such as a kernel panic.
    #[error("{0}")]
    RunFailed(String),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("cannot read {name}: {source}")]
    ReadTrace { name: String, source: TraceError },
    #[error("cannot pack {name}: {source}")]
    Pack {
        name: String,
        source: Box<EvidenceError>,
    },
    #[error("cannot compare {first} with {second}: {source}")]
    Diff {
        first: String,
        second: String,
        source: Box<DiffError>,
    },
    #[error("cannot export {name}: {source}")]
    Export {
        name: String,
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error("cannot branch from {name}: {source}")]
    Branch {
        name: String,
        source: Box<BranchError>,
    },
    /// A file that a finding carries could not be written.
    #[error(transparent)]
    Attachment(io::Error),
    #[error(transparent)]
    Record(RecordError),
    #[error(transparent)]
    Undelivered(#[from] Undelivered),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error(transparent)]
    Seek(#[from] SeekError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Guest(#[from] GuestError),
    #[error(transparent)]
    Rootfs(#[from] RootfsError),
    #[error(transparent)]
    Network(#[from] NetError),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Bookmarks(#[from] BookmarkError),
}

impl Error {
    /// For `map_err`. `action` completes "cannot ...".
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io {
            action: action.into(),
            source,
        }
    }
}

//! Sharing an event's traces among workers, through NATS JetStream.
//!
//! A submitter uploads traces, images and its order as objects. Jobs go into one work queue and
//! replies into another, and each is acknowledged only once what comes of it is safe. So JetStream
//! sees to it that every job has a reply at least once, whoever dies, and the database keeps one
//! answer.
//!
//! A reply is an answer or a failure. A failure of a worker or a link says nothing about the trace,
//! so the submitter sends the job again, and in the end leaves it without a verdict. Whoever may
//! use the queue is trusted.
#![forbid(unsafe_code)]

mod access;
mod cluster;
mod notes;
mod submit;
mod temporary;
mod wire;
mod worker;

use std::io;
use std::process::ExitStatus;

pub use access::Access;
pub use cluster::Cluster;
use reprise_event::EventError;
use reprise_schema::ImageId;
use reprise_store::StoreError;
pub use submit::Submitter;
pub use worker::{Worker, help};

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error("cannot connect to the queue at {address}: {cause}")]
    Connect { address: String, cause: String },
    #[error("cannot {action}: {cause}")]
    Unreachable {
        action: &'static str,
        cause: async_nats::Error,
    },
    #[error("cannot {action}: {cause}")]
    Refused { action: &'static str, cause: String },
    #[error("another `reprise analyze` is submitting for this database")]
    Taken,
    #[error("the queue has lost or damaged the object {0:.12}")]
    Lost(ImageId),
    #[error("a message in the queue is malformed, or from another version of Reprise: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("cannot write to the temporary folder {} (TMPDIR names it): {}", std::env::temp_dir().display(), .0)]
    Temporary(io::Error),
    #[error("cannot start a process for replays: {0}")]
    HelperStart(String),
    #[error("the process that replayed the trace ended with {0}")]
    HelperEnded(ExitStatus),
    #[error("the process that replayed the trace hung")]
    HelperHung,
    /// What the helper said of its host.
    #[error("{0}")]
    Host(String),
    #[error("Reprise cannot run the passes that were asked for: {0}")]
    Unsupported(String),
    #[error("no running worker can take these jobs; {0}")]
    NoWorker(String),
    #[error("the work was interrupted")]
    Halted,
    #[error(transparent)]
    Event(#[from] EventError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Result<T, E = QueueError> = std::result::Result<T, E>;

//! Sharing an event's traces among workers, through NATS JetStream.
//!
//! The servers hold three streams: `objects` for files, `jobs` for requests and `answers` for
//! replies. One job goes like this:
//!
//! 1. A [`Submitter`] uploads the trace, its images and the order, which lists the passes, as
//!    objects. It then publishes a request to `jobs`.
//! 2. A [`Worker`] takes the request, downloads those objects, and replays the trace in a
//!    subprocess. Meanwhile it tells the server every few seconds that it still has the job.
//! 3. The worker publishes a reply to `answers`, and only then acknowledges the request.
//! 4. The submitter records the answer in its database, and only then acknowledges the reply.
//!
//! JetStream delivers again whatever is not acknowledged. So every job has a reply at least once,
//! whoever dies, and the database keeps one answer.
//!
//! A reply is an answer or a failure. A failure of a worker or of the network says nothing about
//! the trace, so the submitter sends the job again, and in the end leaves it without a verdict.
//! Whoever may use the queue is trusted.
#![forbid(unsafe_code)]

mod access;
mod cluster;
mod notices;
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
pub use worker::{Worker, run_subprocess};

/// Why a submitter or a worker failed, at one job or altogether.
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
    #[error(
        "cannot write to the temporary directory {} (set by TMPDIR): {}",
        std::env::temp_dir().display(),
        .0
    )]
    Temporary(io::Error),
    #[error("cannot start a process for replays: {0}")]
    SubprocessStart(String),
    #[error("the process that replayed the trace ended with {0}")]
    SubprocessEnded(ExitStatus),
    #[error("the process that replayed the trace hung")]
    SubprocessHung,
    /// The worker's host failed at the replay, as its subprocess describes it.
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

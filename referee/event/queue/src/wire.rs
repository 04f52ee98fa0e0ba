//! The messages between submitters and workers, which are JSON, and their subjects.

use reprise_event::Outcome;
use reprise_schema::ImageId;
use serde::{Deserialize, Serialize};

/// A trace with fewer instructions than this goes before all that have more.
pub const SHORT: u64 = 1_000_000_000;
/// Findings of more bytes than this travel as an object, and not inside the reply.
pub const MAX_INLINE: u64 = 128 << 10;

/// A job: to replay one trace under some of an order's passes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The submitter's name, which says where to reply and whose objects to read.
    pub submitter: ImageId,
    /// The object that holds the trace.
    pub trace: ImageId,
    /// The object that holds the order.
    pub order: ImageId,
    /// The passes to run, as indices into the order's.
    pub passes: Vec<usize>,
    /// The workers that have failed at this job. They leave it to another, if there is one.
    pub failed_on: Vec<String>,
}

/// A worker's reply to a request.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// The request's [ID](Request::id).
    pub request: ImageId,
    pub result: Result<(Outcome, Findings), Failure>,
}

/// A replay's findings, as lines of JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Findings {
    Inline(String),
    Object(ImageId),
}

/// Why a job has no answer.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    /// The worker's host and process, if the fault was on a worker.
    pub worker: Option<String>,
    pub kind: FailureKind,
    pub cause: String,
}

/// The kinds of failure. Each has its own rule for trying again.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FailureKind {
    /// The servers no longer have this object whole.
    Lost(ImageId),
    /// The workers that had the job before went silent.
    Abandoned,
    /// The worker lacks a pass, or has another version of it.
    Unsupported,
    /// The worker would fail any job, and takes no more.
    Broken,
    /// The subprocess that replayed the trace died of a bug.
    Crashed,
    /// The worker failed at this job, as by running out of memory, and may still do others.
    Failed,
}

/// The name of a file on the servers.
#[derive(Clone, Copy)]
pub struct Object {
    /// The submitter's name.
    pub owner: ImageId,
    pub id: ImageId,
}

impl Object {
    pub fn subject(self) -> String {
        format!("reprise.objects.{}.{}", self.owner, self.id)
    }
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages are plain data")
}

impl Request {
    /// A hash of what is asked. A submitter that starts again makes requests with the same IDs, and
    /// so recognises the replies to its old ones.
    pub fn id(&self) -> ImageId {
        ImageId::of(&encode(&(
            self.submitter,
            self.trace,
            self.order,
            &self.passes,
        )))
    }

    pub(crate) fn object(&self, id: ImageId) -> Object {
        Object {
            owner: self.submitter,
            id,
        }
    }
}

impl Failure {
    /// Its cause, and where it happened.
    pub fn describe(&self) -> String {
        match &self.worker {
            Some(worker) => format!("on the worker {worker}, {}", self.cause),
            None => self.cause.clone(),
        }
    }
}

/// The subject of a request. `class` is `short` or `long`.
pub fn job_subject(class: &str, request: &str) -> String {
    format!("reprise.jobs.{class}.{request}")
}

/// The subject of all replies to one submitter.
pub fn answer_subject(submitter: ImageId) -> String {
    format!("reprise.answers.{submitter}")
}

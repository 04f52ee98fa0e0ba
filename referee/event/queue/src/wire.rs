//! The messages, which are JSON.

use reprise_event::Outcome;
use reprise_schema::ImageId;
use serde::{Deserialize, Serialize};

/// A trace with fewer instructions than this goes before all that have more.
pub const SHORT: u64 = 1_000_000_000;
/// Findings of more bytes travel as an object.
pub const MAX_INLINE: u64 = 128 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub submitter: ImageId,
    /// Both are objects.
    pub trace: ImageId,
    pub order: ImageId,
    /// Places in the order.
    pub passes: Vec<usize>,
    /// These workers leave the job to another, if there is one.
    pub failed_on: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub request: ImageId,
    pub result: Result<(Outcome, Findings), Failure>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Findings {
    Inline(String),
    Object(ImageId),
}

/// Why a job has no answer.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    /// Its host and process, if the fault was on a worker.
    pub worker: Option<String>,
    pub kind: FailureKind,
    pub cause: String,
}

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
    /// The helper died of a bug of its own.
    Crashed,
    /// The worker failed at this job, as by running out of memory, and may still do others.
    Failed,
}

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
    /// A submitter that starts again makes the same requests, and so knows the replies to the old
    /// ones.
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

/// `class` is `short` or `long`.
pub fn job_subject(class: &str, request: &str) -> String {
    format!("reprise.jobs.{class}.{request}")
}

pub fn answer_subject(submitter: ImageId) -> String {
    format!("reprise.answers.{submitter}")
}

//! The fields of this pass's findings.

use reprise_pass::syscalls::Value;
use reprise_pass::{NoDetails, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

finding_kinds!("taint":
    "source" => SourceDetails,
    "socket" => WriteDetails,
    "pipe" => WriteDetails,
    "file" => WriteDetails,
    "argument" => ArgumentDetails,
    "jump" => JumpDetails,
    "source-unread" => UnreadDetails,
    "labels-lost" => NoDetails,
    "spliced" => NoDetails,
    "unfollowed" => NoDetails,
);

#[derive(Serialize, JsonSchema)]
pub struct SourceDetails {
    /// The source, as `--source` gave it.
    pub source: String,
    /// Which connection or process it is, if the source has several.
    pub stream: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct UnreadDetails {
    /// The source that the run never read.
    pub source: String,
}

#[derive(Serialize, JsonSchema)]
pub struct WriteDetails {
    /// The socket, pipe or file that was written to.
    pub to: String,
    /// Some of what was written, from the first labelled byte on.
    #[schemars(with = "String")]
    pub data: Value,
    /// How many bytes were written.
    pub length: u64,
    /// The first and last offset of each run of them that has labels.
    pub labelled: Vec<[u64; 2]>,
    /// Where in the file they went, if it has positions.
    pub position: Option<u64>,
    #[serde(flatten)]
    pub flow: FlowDetails,
}

#[derive(Serialize, JsonSchema)]
pub struct ArgumentDetails {
    /// The name of the system call.
    pub name: &'static str,
    /// Which argument has labels, from 1, or null for the call's number.
    pub argument: Option<usize>,
    /// Its value, or the string that it points to.
    #[schemars(with = "serde_json::Value")]
    pub value: Value,
    #[serde(flatten)]
    pub flow: FlowDetails,
}

#[derive(Serialize, JsonSchema)]
pub struct JumpDetails {
    /// The address that is jumped to.
    pub target: u64,
    /// The first and last offset of each run of its bytes that has labels.
    pub labelled: Vec<[u64; 2]>,
    #[serde(flatten)]
    pub flow: FlowDetails,
}

/// Where labelled bytes came from.
#[derive(Serialize, JsonSchema)]
pub struct FlowDetails {
    /// The bytes of sources that they were made from.
    pub sources: Vec<SourceBytes>,
    /// `direct`, `looked-up` or `compared`.
    pub how: &'static str,
    /// False if `sources` may name bytes that had no part in them.
    pub exact: bool,
    /// The processes that they passed through, with the last at the end.
    pub through: Vec<Process>,
    /// True if earlier processes are left out of `through`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub through_cut: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct SourceBytes {
    #[serde(flatten)]
    pub source: SourceDetails,
    /// The first and last offset of each run.
    pub offsets: Vec<[u64; 2]>,
}

#[derive(Serialize, JsonSchema)]
pub struct Process {
    /// The process's ID.
    pub pid: u32,
    /// Its name at the time.
    pub comm: String,
}

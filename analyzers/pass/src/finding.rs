//! What a pass has to say.

use std::borrow::Cow;
use std::fmt::Display;

use reprise_base::{Exceeded, Limit};
use reprise_introspect::Task;
use reprise_pc::VirtAddr;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::details::LimitDetails;

/// The analyzer that findings about the replay itself come from.
pub const REPLAY: &str = "replay";

/// Takes each finding, with the name of its analyzer.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&'static str, Finding);

/// The field that marks a check which could not be made in full.
const UNCHECKED: &str = "unchecked";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    schemars::JsonSchema,
)]
/// How much a finding matters. An alert says that something was found.
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Alert,
}

/// One result of a pass. Its text may come from the guest. Whoever prints it must keep that text
/// harmless.
#[derive(Clone, Debug, PartialEq, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    pub kind: Cow<'static, str>,
    pub severity: Severity,
    /// Instructions retired.
    pub at: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pc: Option<u64>,
    /// For people.
    pub message: String,
    /// For programs: the fields that this kind of finding adds.
    #[serde(flatten)]
    pub details: Map<String, Value>,
    #[serde(skip)]
    pub attachment: Option<Box<Attachment>>,
}

/// A file that goes with a finding. The command writes it, where [`Folder`](crate::Folder) says.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Finding {
    pub fn new(kind: &'static str, severity: Severity, at: u64, message: String) -> Self {
        Self {
            kind: kind.into(),
            severity,
            at,
            pid: None,
            tid: None,
            comm: None,
            pc: None,
            message,
            details: Map::new(),
            attachment: None,
        }
    }

    /// A warning that a check could not be made in full, which keeps the trace from being called
    /// clean.
    pub fn unchecked(kind: &'static str, at: u64, message: String) -> Self {
        Self::new(kind, Severity::Warning, at, message).undecided()
    }

    /// Marks a warning about what may or may not be an attack. Its trace is not called clean.
    pub fn undecided(self) -> Self {
        self.with(UNCHECKED, true)
    }

    /// One that is [unchecked](Self::unchecked) because the pass could not read what it needed.
    /// `loss` says what comes of that.
    pub fn unreadable(at: u64, loss: &str, cause: impl Display) -> Self {
        Self::unchecked("unreadable", at, format!("{loss}, because {cause}"))
    }

    pub(crate) fn limit(at: u64, limit: &'static Limit) -> Self {
        Self::unchecked("limit", at, Exceeded(limit).to_string())
            .with_details(LimitDetails { limit: limit.name })
    }

    /// Whether it is an alert about the guest, when it comes from this analyzer. The replay's own
    /// alerts say only that the replay fell short.
    pub fn is_alert_of(&self, analyzer: &str) -> bool {
        self.severity == Severity::Alert && analyzer != REPLAY && !self.is_unchecked()
    }

    pub fn is_unchecked(&self) -> bool {
        self.severity > Severity::Info && self.details.get(UNCHECKED) == Some(&Value::Bool(true))
    }

    /// The message, without the lines that explain a divergence. Any other line break in it is the
    /// guest's.
    pub fn headline(&self) -> &str {
        match &*self.kind {
            "diverged" | "unrecordable" => self.message.lines().next().unwrap_or_default(),
            _ => &self.message,
        }
    }

    /// For a finding about the instruction at `pc`, as this task ran it.
    pub fn by(self, task: Option<&Task>, pc: VirtAddr) -> Self {
        Self {
            pc: Some(pc.0),
            ..self.of(task)
        }
    }

    /// For a finding about a task, and about no one instruction.
    pub fn of(self, task: Option<&Task>) -> Self {
        let pid = task.map(|task| task.pid);
        let tid = task.map(|task| task.tid);
        let comm = task.map(|task| task.comm.clone());
        Self {
            pid,
            tid,
            comm,
            ..self
        }
    }

    /// Adds one field. A pass whose findings have a schema uses [`Finding::with_details`] instead.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.details.insert(field.into(), value.into());
        self
    }

    /// Adds each field of a struct.
    pub fn with_details(mut self, details: impl Serialize) -> Self {
        let Ok(Value::Object(mut fields)) = serde_json::to_value(details) else {
            panic!("a finding's details must be a struct");
        };
        self.details.append(&mut fields);
        self
    }

    /// Adds a file, under a suggested name.
    pub fn attach(self, name: String, bytes: Vec<u8>) -> Self {
        Self {
            attachment: Some(Attachment { name, bytes }.into()),
            ..self
        }
    }
}

//! The deviations of one trace, and how they are grouped for a reader.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use reprise_pass::Finding;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

/// How many of a group's requests its sentence names.
const REQUESTS_SHOWN: usize = 5;

/// One request of a trace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct RequestId {
    /// The position of its first byte.
    pub at: u64,
    /// The number of its connection.
    pub session: u64,
    /// The address of its client.
    pub client: Option<String>,
}

/// What a plan and a diagnosis need of one `deviation` finding.
pub(crate) struct Deviation {
    pub at: u64,
    pub component: String,
    pub request: Option<RequestId>,
    /// Whether it may have been for a request, though it cannot be told which.
    pub is_unknown: bool,
    /// Such as "/bin/sh did `run /usr/bin/id`".
    pub description: String,
    program: Option<String>,
    event: Option<String>,
    is_refused: bool,
    more: u64,
}

/// The deviations in which one program did the same thing.
#[derive(Serialize, JsonSchema)]
pub struct DeviationGroup {
    /// The position of the first.
    pub at: u64,
    /// What happened, in words.
    description: String,
    /// The path of the program.
    program: Option<String>,
    /// Such as `read /etc/shadow`. A broken condition or a forbidden store has none.
    event: Option<String>,
    /// Whether the guest's kernel refused it.
    refused: bool,
    /// The requests for which it happened, in order.
    requests: BTreeSet<RequestId>,
    /// How often it happened for a request that cannot be told.
    unknown: u64,
    /// How often it happened for no request.
    unrequested: u64,
    /// How many further deviations of those requests `behavior` only counted.
    more: u64,
}

impl RequestId {
    /// The request that a finding of `behavior` names.
    pub(crate) fn of(finding: &Finding) -> Option<Self> {
        Some(Self {
            at: finding.details.get("request")?.as_u64()?,
            session: finding.details.get("session")?.as_u64()?,
            client: text(finding, "client"),
        })
    }
}

pub(crate) fn text(finding: &Finding, field: &str) -> Option<String> {
    finding.details.get(field)?.as_str().map(String::from)
}

pub(crate) fn is_set(finding: &Finding, field: &str) -> bool {
    finding.details.get(field) == Some(&Value::Bool(true))
}

impl Deviation {
    pub fn of(finding: &Finding) -> Self {
        let program = text(finding, "program");
        let event = text(finding, "event");
        let component = text(finding, "component").unwrap_or_default();
        let is_refused = is_set(finding, "refused");
        let who = program.as_deref().unwrap_or("the service");
        let description = match &event {
            Some(event) if is_refused => format!("{who} tried `{event}` and was refused"),
            Some(event) => format!("{who} did `{event}`"),
            None => format!(
                "{who} deviated in `{component}`, where the model expects {}",
                text(finding, "expected").unwrap_or_default()
            ),
        };
        let more = finding.details.get("more").and_then(Value::as_u64);
        Self {
            at: finding.at,
            component,
            request: RequestId::of(finding),
            is_unknown: is_set(finding, "unknown"),
            description,
            program,
            event,
            is_refused,
            more: more.unwrap_or(0),
        }
    }
}

/// Groups deviations, and keeps their order.
pub(crate) fn group<'a>(deviations: impl Iterator<Item = &'a Deviation>) -> Vec<DeviationGroup> {
    let mut groups = Vec::new();
    let mut places = HashMap::new();
    for deviation in deviations {
        let place = *places.entry(&deviation.description).or_insert_with(|| {
            groups.push(DeviationGroup {
                at: deviation.at,
                description: deviation.description.clone(),
                program: deviation.program.clone(),
                event: deviation.event.clone(),
                refused: deviation.is_refused,
                requests: BTreeSet::new(),
                unknown: 0,
                unrequested: 0,
                more: 0,
            });
            groups.len() - 1
        });
        let group = &mut groups[place];
        group.more += deviation.more;
        match &deviation.request {
            Some(request) => _ = group.requests.insert(request.clone()),
            None if deviation.is_unknown => group.unknown += 1,
            None => group.unrequested += 1,
        }
    }
    groups
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "request {} of session {}", self.at, self.session)
    }
}

impl fmt::Display for DeviationGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = self.requests.iter().take(REQUESTS_SHOWN);
        let mut causes = Vec::from_iter(shown.map(RequestId::to_string));
        if self.requests.len() > REQUESTS_SHOWN {
            causes.push(format!("{} more", self.requests.len() - REQUESTS_SHOWN));
        }
        if self.unknown > 0 {
            causes.push("an unknown request".into());
        }
        if self.unrequested > 0 {
            causes.push("no request".into());
        }
        write!(f, "{}, for {}", self.description, causes.join(", "))?;
        if self.more > 0 {
            write!(f, " ({} further deviations are not listed)", self.more)?;
        }
        Ok(())
    }
}

//! The deviations of one trace, and how they are grouped for a reader.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use reprise_pass::Finding;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

type Fields = Map<String, Value>;

/// How many of a group's requests its sentence names.
const REQUESTS_SHOWN: usize = 3;
/// How many characters of a request are kept.
const TEXT_KEPT: usize = 120;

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

/// What one program did that its model does not allow.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Deed {
    /// In words, such as "/bin/sh did `run /usr/bin/id`".
    description: String,
    /// The path of the script or the executable.
    program: Option<String>,
    /// Such as `read /etc/shadow`. A broken condition or a forbidden store has none.
    event: Option<String>,
    /// Whether the guest's kernel refused it.
    refused: bool,
}

/// What a plan and a diagnosis need of one `deviation` finding.
pub(crate) struct Deviation {
    pub at: u64,
    pub component: String,
    pub request: Option<RequestId>,
    /// Whether it may have been for a request, though it cannot be told which.
    is_unknown: bool,
    /// The start of its request.
    text: Option<String>,
    deed: Deed,
    more: Vec<Deed>,
}

/// The deviations in which one program did the same thing.
#[derive(Serialize, JsonSchema)]
pub struct DeviationGroup {
    /// The position of the first.
    pub at: u64,
    #[serde(flatten)]
    deed: Deed,
    /// The requests for which it happened, in order.
    requests: BTreeSet<RequestId>,
    /// The start of the first of those, unless it is encrypted.
    text: Option<String>,
    /// How often it happened for a request that cannot be told.
    unknown: u64,
    /// How often it happened for no request.
    unrequested: u64,
    /// The further deviations of those requests or processes, each once.
    more: Vec<Deed>,
}

impl RequestId {
    /// The request that a finding of `behavior` names.
    pub(crate) fn of(finding: &Finding) -> Option<Self> {
        Some(Self {
            at: finding.details.get("request")?.as_u64()?,
            session: finding.details.get("session")?.as_u64()?,
            client: text(&finding.details, "client"),
        })
    }
}

pub(crate) fn text(fields: &Fields, name: &str) -> Option<String> {
    fields.get(name)?.as_str().map(String::from)
}

pub(crate) fn is_set(fields: &Fields, name: &str) -> bool {
    fields.get(name) == Some(&Value::Bool(true))
}

impl Deed {
    fn of(fields: &Fields) -> Self {
        let program = text(fields, "program");
        let event = text(fields, "event");
        let refused = is_set(fields, "refused");
        let who = program.as_deref().unwrap_or("the service");
        let description = match &event {
            Some(event) if refused => format!("{who} tried `{event}` and was refused"),
            Some(event) => format!("{who} did `{event}`"),
            None => format!(
                "{who} deviated in `{}`, where the model expects {}",
                text(fields, "component").unwrap_or_default(),
                text(fields, "expected").unwrap_or_default()
            ),
        };
        Self {
            description,
            program,
            event,
            refused,
        }
    }

    fn is_read(&self) -> bool {
        self.event
            .as_ref()
            .is_some_and(|it| it.starts_with("read "))
    }
}

impl Deviation {
    pub fn of(finding: &Finding) -> Self {
        let fields = &finding.details;
        let more = fields.get("more").and_then(Value::as_array).into_iter();
        Self {
            at: finding.at,
            component: text(fields, "component").unwrap_or_default(),
            request: RequestId::of(finding),
            is_unknown: is_set(fields, "unknown"),
            text: text(fields, "text").map(|it| it.chars().take(TEXT_KEPT).collect()),
            deed: Deed::of(fields),
            more: Vec::from_iter(more.flatten().filter_map(Value::as_object).map(Deed::of)),
        }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let deeds = self.more.iter().chain([&self.deed]);
        deeds
            .map(|it| size_of::<Self>() + 2 * it.description.len())
            .sum()
    }
}

/// Groups deviations, and keeps their order.
pub(crate) fn group<'a>(deviations: impl Iterator<Item = &'a Deviation>) -> Vec<DeviationGroup> {
    let mut groups = Vec::new();
    let mut places = HashMap::new();
    let mut listed = HashSet::new();
    for deviation in deviations {
        let place = *places
            .entry(&deviation.deed.description)
            .or_insert_with(|| {
                groups.push(DeviationGroup {
                    at: deviation.at,
                    deed: deviation.deed.clone(),
                    requests: BTreeSet::new(),
                    text: None,
                    unknown: 0,
                    unrequested: 0,
                    more: Vec::new(),
                });
                groups.len() - 1
            });
        let group = &mut groups[place];
        match &deviation.request {
            Some(request) => {
                group.requests.insert(request.clone());
                if group.requests.first() == Some(request) {
                    group.text.clone_from(&deviation.text);
                }
            }
            None if deviation.is_unknown => group.unknown += 1,
            None => group.unrequested += 1,
        }
        let more = deviation.more.iter();
        let unlisted = more.filter(|it| listed.insert((place, &it.description)));
        group.more.extend(unlisted.cloned());
    }
    groups
}

impl DeviationGroup {
    /// Its further deviations in words. Reads come last, since any new program reads its libraries.
    pub fn further(&self) -> Vec<&str> {
        let mut more = Vec::from_iter(&self.more);
        more.sort_by_key(|it| it.is_read());
        Vec::from_iter(more.into_iter().map(|it| it.description.as_str()))
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.client {
            Some(client) => write!(f, "the request from {client} at {}", self.at),
            None => write!(f, "the request at {} in session {}", self.at, self.session),
        }
    }
}

impl fmt::Display for DeviationGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = self.requests.iter().take(REQUESTS_SHOWN);
        let mut causes = Vec::from_iter(shown.map(RequestId::to_string));
        if let Some((first, text)) = causes.first_mut().zip(self.text.as_ref()) {
            *first += &format!(" ({})", reprise_pass::quote_request(text.as_bytes()));
        }
        if self.requests.len() > REQUESTS_SHOWN {
            causes.push(format!("{} more", self.requests.len() - REQUESTS_SHOWN));
        }
        if self.unknown > 0 {
            causes.push("an unknown request".into());
        }
        if self.unrequested > 0 {
            causes.push("no request".into());
        }
        write!(f, "{}, for {}", self.deed.description, causes.join(", "))
    }
}

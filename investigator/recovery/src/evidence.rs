//! What the passes have found in one trace.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use reprise_pass::Finding;

/// One TCP connection from a client.
pub struct Request {
    /// The connection's number in the trace.
    pub session: u64,
    /// The server's port.
    pub port: u16,
    /// The positions of its first and last packets.
    pub span: RangeInclusive<u64>,
    /// All that the client sent.
    pub data: Vec<u8>,
}

/// What a trace shows of a model: the input to a diagnosis and to a plan.
#[derive(Default)]
pub struct Evidence {
    /// The first deviation from the model.
    pub deviation: Option<Finding>,
    /// Why the model was not fully checked, or the requests not all kept.
    pub gaps: Vec<String>,
    /// Whether one of those is a limit, which the user can raise.
    pub has_reached_limit: bool,
    /// The names of the components that ran without deviating.
    pub(crate) behaved: BTreeSet<String>,
    /// For each resource with a good copy that was used before the deviation, its first use that
    /// differed, if any.
    pub(crate) files: BTreeMap<String, Option<Finding>>,
    pub(crate) requests: Vec<Request>,
    /// For a thread's ID and a position, the session that the thread served from then on.
    servers: BTreeMap<(u32, u64), u64>,
}

impl Evidence {
    /// Takes each finding of `behavior` and of [`REQUESTS`](crate::REQUESTS), in order.
    pub fn add(&mut self, finding: Finding) {
        let number = |name| {
            finding
                .details
                .get(name)
                .and_then(|it| it.as_u64())
                .unwrap_or_default()
        };
        let text = |value: &serde_json::Value| value.as_str().map(String::from);
        match &*finding.kind {
            "deviation" if self.deviation.is_none() => self.deviation = Some(finding),
            kind if finding.is_unchecked() => {
                self.has_reached_limit |= kind == "limit";
                self.gaps.push(finding.message);
            }
            "behaved" => self.behaved.extend(
                finding.details["components"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(text),
            ),
            "resource" if self.deviation.is_none() => {
                let known = self
                    .files
                    .entry(text(&finding.details["resource"]).unwrap_or_default())
                    .or_default();
                if known.is_none() && finding.details["differs"] == true {
                    *known = Some(finding);
                }
            }
            "serves" => {
                _ = self
                    .servers
                    .insert((number("thread") as u32, finding.at), number("session"))
            }
            "request" => {
                let session = number("session");
                let port = number("port") as u16;
                let span = finding.at..=number("last");
                self.requests.push(Request {
                    session,
                    port,
                    span,
                    data: finding.attachment.map(|it| it.bytes).unwrap_or_default(),
                });
            }
            _ => {}
        }
    }

    /// The request that a finding's thread was serving, or that led to that thread's creation.
    pub(crate) fn request_behind(&self, finding: &Finding) -> Option<&Request> {
        let (_, session) = self
            .servers
            .range((finding.tid?, 0)..=(finding.tid?, finding.at))
            .next_back()?;
        self.requests
            .iter()
            .find(|request| request.session == *session)
    }
}

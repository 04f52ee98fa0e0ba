//! The processes and connections that the page draws for a trace.

use std::collections::HashMap;

use reprise_pass::Task;
use serde::Serialize;

use super::command::view;
use super::story::Reader;
use crate::database::{Fault, Row};

/// Of processes, and of connections.
const SPANS_SHOWN: u32 = 30;

/// The findings of the `timeline` pass that begin, rename or end a span.
const EDGES: &str = "analyzer = 'timeline' AND details ->> 'span' NOT NULL";

/// The life of a process or a connection.
#[derive(Serialize)]
pub struct Span {
    kind: &'static str,
    label: String,
    from: u64,
    /// There is none if it outlasts the replay.
    to: Option<u64>,
    /// The options of `debug` that choose whom to follow.
    view: String,
}

impl Reader<'_> {
    /// The spans that begin or end nearest to a position, and how many others there are.
    pub fn timeline(&self, trace: Row, near: u64) -> Result<(Vec<Span>, u32), Fault> {
        let count = format!(
            "SELECT count(DISTINCT details ->> 'span'), coalesce(min(at), 0)
             FROM findings WHERE trace = ? AND {EDGES}"
        );
        let (count, start) = self
            .connection
            .prepare_cached(&count)?
            .query_row([trace], |row| <(u32, i64)>::try_from(row))?;
        let mut spans = self.spans(trace, "process", start as u64, near)?;
        spans.extend(self.spans(trace, "connection", start as u64, near)?);
        let more = count.saturating_sub(spans.len() as u32);
        Ok((spans, more))
    }

    /// `start` is where the trace begins.
    fn spans(
        &self,
        trace: Row,
        kind: &'static str,
        start: u64,
        near: u64,
    ) -> Result<Vec<Span>, Fault> {
        // A span that is chosen comes whole: its beginning, its last `exec` and its end.
        let nearest = format!(
            "{EDGES} AND details ->> 'span' IN (
                 SELECT details ->> 'span' FROM findings
                 WHERE trace = ?1 AND {EDGES} AND kind LIKE '{kind}%'
                 GROUP BY 1 ORDER BY min(abs(at - ?2 * 1.0)) LIMIT ?3
             ) GROUP BY details ->> 'span', kind HAVING at = max(at)"
        );
        let mut spans = Vec::new();
        let mut places = HashMap::new();
        let edges = self.findings(trace, &nearest, &[near as i64, SPANS_SHOWN.into()])?;
        for edge in edges {
            let id = edge.details.get("span").and_then(|id| id.as_u64());
            let place = *places.entry(id).or_insert(spans.len());
            if place == spans.len() {
                // A process that was there from the start may sleep for long before it runs.
                let is_new = edge.at > start && edge.pid != Some(Task::AGENT_PID);
                spans.push(Span {
                    kind,
                    label: String::new(),
                    from: edge.at,
                    to: None,
                    view: view(edge.pid.filter(|_| is_new)),
                });
            }
            let span = &mut spans[place];
            if span.to.is_none() {
                span.label = self.text(&edge.message);
            }
            if edge.kind.ends_with("-end") {
                span.to = Some(edge.at);
            }
        }
        Ok(spans)
    }
}

//! What the page tells of a trace that has a warning or an alert. `script.js` describes the same
//! types.

use std::collections::HashMap;

use reprise_pass::{Finding, Severity, VirtAddr};
use rusqlite::Connection;
use serde::Serialize;

use super::Sanitize;
use crate::database::{FINDING, Fault, Row, finding};

/// Each class of findings has room of its own, so that a flood of one crowds out no other.
const CLASSES: [(&str, u32); 5] = [
    ("severity = 'alert'", 1000),
    ("severity = 'warning' AND details ->> 'unchecked'", 100),
    (
        "severity = 'warning' AND details ->> 'unchecked' IS NOT TRUE",
        100,
    ),
    ("severity = 'info' AND kind = 'root-cause'", CAUSES_SHOWN),
    (
        "severity = 'info' AND kind <> 'root-cause' AND analyzer NOT IN ('timeline', 'cost')",
        100,
    ),
];
const CAUSES_SHOWN: u32 = 1000;
/// Of processes, and of connections: the starts and ends that are nearest to the first alert.
const ENDS_SHOWN: u32 = 60;
const LETTERS_SHOWN: usize = 1000;

/// What the page shows when a trace is opened: its timeline and its findings.
#[derive(Serialize)]
pub struct Story {
    /// The command that opens it.
    debug: String,
    end: u64,
    causes: Vec<Cause>,
    spans: Vec<Span>,
    findings: Vec<Mark>,
    /// How many findings there are besides, and how many of those are alerts.
    more: u32,
    more_alerts: u32,
}

#[derive(Serialize)]
struct Cause {
    key: String,
    flaw: String,
}

/// The life of a process or a connection, on the timeline.
#[derive(Serialize)]
struct Span {
    kind: &'static str,
    label: String,
    from: Option<u64>,
    to: Option<u64>,
    pid: Option<u32>,
}

/// A finding, on the timeline.
#[derive(Serialize)]
struct Mark {
    at: u64,
    severity: Severity,
    unchecked: bool,
    kind: String,
    who: String,
    message: String,
    /// The options of `debug` that choose whom to follow.
    view: String,
}

pub struct Reader<'a> {
    pub connection: &'a Connection,
    pub sanitize: Sanitize,
}

impl Reader<'_> {
    pub fn text(&self, text: &str) -> String {
        let cut = text
            .char_indices()
            .nth(LETTERS_SHOWN)
            .map(|(end, _)| format!("{}...", &text[..end]));
        Vec::from_iter(cut.as_deref().unwrap_or(text).lines().map(self.sanitize)).join("\n")
    }

    fn findings(&self, trace: Row, choice: &str, more: &[i64]) -> Result<Vec<Finding>, Fault> {
        let query = format!("SELECT {FINDING} FROM findings WHERE trace = ? AND {choice}");
        let mut query = self.connection.prepare_cached(&query)?;
        let found = query.query_map(
            rusqlite::params_from_iter([&[trace], more].concat()),
            finding,
        )?;
        let mut found = found
            .map(|found| Ok(found?.1))
            .collect::<Result<Vec<_>, Fault>>()?;
        found.sort_by_key(|finding| finding.at);
        Ok(found)
    }

    /// Distinct findings come before repeats. Among those, each place that they were made at takes
    /// its turn.
    fn choose(&self, trace: Row, class: &str, room: u32) -> Result<Vec<Finding>, Fault> {
        let place = "kind, comm, pc, details ->> 'key'";
        let content = "coalesce(details ->> 'flag', message)";
        let choice = format!(
            "{class} ORDER BY
             row_number() OVER (PARTITION BY {place}, {content} ORDER BY at),
             row_number() OVER (PARTITION BY {place} ORDER BY at), at LIMIT ?"
        );
        self.findings(trace, &choice, &[room.into()])
    }

    pub fn story(&self, trace: Row, debug: String, end: u64) -> Result<Story, Fault> {
        let mut findings = Vec::new();
        for (class, room) in CLASSES {
            findings.extend(self.choose(trace, class, room)?);
        }
        findings.sort_by_key(|finding| finding.at);
        let count = "SELECT count(*), count(*) FILTER (WHERE severity = 'alert') FROM findings
                     WHERE trace = ?
                     AND (severity <> 'info' OR analyzer NOT IN ('timeline', 'cost'))";
        let (count, alerts) = self
            .connection
            .prepare_cached(count)?
            .query_row([trace], |row| <(u32, u32)>::try_from(row))?;
        let alerts_shown = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Alert)
            .count();
        let alert = findings
            .iter()
            .find(|finding| finding.severity == Severity::Alert)
            .map_or(end, |alert| alert.at);

        let causes = self.findings(
            trace,
            "kind = 'root-cause' GROUP BY details ->> 'key' LIMIT ?",
            &[CAUSES_SHOWN.into()],
        )?;
        let detail = |finding: &Finding, name| {
            self.text(
                finding
                    .details
                    .get(name)
                    .and_then(|it| it.as_str())
                    .unwrap_or_default(),
            )
        };
        Ok(Story {
            debug,
            end,
            causes: causes
                .iter()
                .map(|cause| Cause {
                    key: detail(cause, "key"),
                    flaw: detail(cause, "flaw"),
                })
                .collect(),
            spans: ["process", "connection"]
                .into_iter()
                .try_fold(Vec::new(), |mut spans, kind| {
                    self.spans(trace, kind, alert, &mut spans).map(|()| spans)
                })?,
            findings: findings.iter().map(|finding| self.mark(finding)).collect(),
            more: count.saturating_sub(findings.len() as u32),
            more_alerts: alerts.saturating_sub(alerts_shown as u32),
        })
    }

    fn spans(
        &self,
        trace: Row,
        kind: &'static str,
        near: u64,
        spans: &mut Vec<Span>,
    ) -> Result<(), Fault> {
        let nearest = format!(
            "analyzer = 'timeline' AND severity = 'info'
             AND (kind = 'exec' OR kind LIKE 'process%') = ('{kind}' = 'process')
             ORDER BY abs(at - ? * 1.0) LIMIT ?"
        );
        let mut places = HashMap::new();
        for edge in self.findings(trace, &nearest, &[near as i64, ENDS_SHOWN.into()])? {
            let place = *places
                .entry(edge.details.get("span").and_then(|id| id.as_u64()))
                .or_insert(spans.len());
            if place == spans.len() {
                spans.push(Span {
                    kind,
                    label: String::new(),
                    from: None,
                    to: None,
                    pid: edge.pid,
                });
            }
            let span = &mut spans[place];
            span.label = self.text(&edge.message);
            match &*edge.kind {
                "exec" => {}
                start if start == kind => span.from = Some(edge.at),
                _ => span.to = Some(edge.at),
            }
        }
        Ok(())
    }

    fn mark(&self, finding: &Finding) -> Mark {
        let Finding {
            kind,
            severity,
            at,
            pid,
            comm,
            pc,
            message,
            ..
        } = finding;
        let view = match pid {
            _ if pc.is_some_and(|pc| VirtAddr(pc).is_kernel()) => " --machine".into(),
            Some(pid) => format!(" -p {pid}"),
            None => String::new(),
        };
        let who = pid
            .zip(comm.as_deref())
            .map(|(pid, comm)| format!("{pid} {}", (self.sanitize)(comm)));
        Mark {
            at: *at,
            severity: *severity,
            unchecked: finding.is_unchecked(),
            kind: self.text(kind),
            who: who.unwrap_or_default(),
            message: self.text(message),
            view,
        }
    }
}

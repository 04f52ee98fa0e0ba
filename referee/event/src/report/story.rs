//! What the page tells of a trace that has a warning or an alert. `script/data.js` describes the
//! same types.

use reprise_pass::{Finding, Severity};
use rusqlite::Connection;
use serde::Serialize;

use super::Sanitize;
use super::command::view_of;
use super::timeline::Span;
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
const LETTERS_SHOWN: usize = 1000;

/// What the page shows when a trace is opened: its timeline and its findings.
#[derive(Serialize)]
pub struct Story {
    /// The command that opens it.
    debug: String,
    end: u64,
    /// Whether the replay came to the end of the run.
    is_whole: bool,
    causes: Vec<Cause>,
    spans: Vec<Span>,
    /// How many processes and connections there are besides.
    more_spans: u32,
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

/// A finding, on the timeline.
#[derive(Serialize)]
pub struct Mark {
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

    pub fn findings(&self, trace: Row, choice: &str, more: &[i64]) -> Result<Vec<Finding>, Fault> {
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

    pub fn story(
        &self,
        trace: Row,
        debug: String,
        end: u64,
        is_whole: bool,
    ) -> Result<Story, Fault> {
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
        let (spans, more_spans) = self.timeline(trace, alert)?;
        Ok(Story {
            debug,
            end,
            is_whole,
            causes: causes
                .iter()
                .map(|cause| Cause {
                    key: detail(cause, "key"),
                    flaw: detail(cause, "flaw"),
                })
                .collect(),
            spans,
            more_spans,
            findings: findings.iter().map(|finding| self.mark(finding)).collect(),
            more: count.saturating_sub(findings.len() as u32),
            more_alerts: alerts.saturating_sub(alerts_shown as u32),
        })
    }

    pub fn mark(&self, finding: &Finding) -> Mark {
        let Finding {
            kind,
            severity,
            at,
            pid,
            comm,
            message,
            ..
        } = finding;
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
            view: view_of(finding),
        }
    }
}

//! Each trace with its labels, for those who keep score.

use std::collections::BTreeMap;

use reprise_pass::Finding;
use serde_json::json;

use super::{Database, FINDING, Row, finding};
use crate::{Coverage, Result};

/// One counted trace, as scoring needs it.
pub struct Session {
    pub path: String,
    /// None, while it waits to be vetted.
    pub coverage: Option<Coverage>,
    /// By its label, or else by the clock.
    pub round: Option<u64>,
    /// All that its recorder said of it.
    pub notes: BTreeMap<String, String>,
    pub findings: Vec<Finding>,
}

impl Database {
    /// Each trace once, however many files hold it, with its findings of these kinds.
    pub fn sessions(&self, kinds: &[&str], mut take: impl FnMut(Session)) -> Result<()> {
        let all = "
            SELECT path, coverage, metadata, trace, verdicts.round
            FROM verdicts LEFT JOIN traces ON id = trace ORDER BY 1";
        let some = format!(
            "SELECT {FINDING} FROM findings
             WHERE trace = ? AND kind IN (SELECT value FROM json_each(?))"
        );
        let kinds = json!(kinds).to_string();
        self.with(|connection| {
            let mut all = connection.prepare(all)?;
            let mut some = connection.prepare(&some)?;
            for row in all.query_map([], |row| {
                <(
                    String,
                    Option<String>,
                    Option<String>,
                    Option<Row>,
                    Option<i64>,
                )>::try_from(row)
            })? {
                let (path, coverage, notes, trace, round) = row?;
                let findings = some
                    .query_map((trace, &kinds), |row| Ok(finding(row)?.1))?
                    .collect::<Result<_, _>>()?;
                let notes = notes
                    .and_then(|notes| serde_json::from_str(&notes).ok())
                    .unwrap_or_default();
                take(Session {
                    path,
                    coverage: coverage.and_then(|text| text.parse().ok()),
                    round: round.and_then(|round| round.try_into().ok()),
                    notes,
                    findings,
                });
            }
            Ok(())
        })
    }
}

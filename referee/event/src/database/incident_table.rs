//! The referee's table of one run, gathered as its findings are made.

use std::collections::{HashMap, HashSet};

use reprise_pass::{Finding, Severity};
use reprise_schema::ImageId;
use rusqlite::{Connection, params};
use serde_json::json;

use super::{Incident, Rounds, Row, incidents};
use crate::{EventError, Result, TraceLabels};

/// So many rows are kept. The rest are counted.
const ROWS_SHOWN: u32 = 1000;

/// What `incidents.sql` needs of a database.
const TABLES: &str = "
    CREATE TABLE verdicts (trace INTEGER PRIMARY KEY, path, team, round, service);
    CREATE TABLE findings (
        trace INTEGER, analyzer, kind, severity, at INTEGER, pid, tid, comm, pc, message, details
    )";

/// Keeps the findings that the table is made of. It joins them by the database's own view, in
/// memory, so that the two cannot disagree.
#[derive(Default)]
pub struct IncidentTable {
    /// The first file that had an incident stands for each run, and so for its copies and packs.
    traces: HashMap<ImageId, Source>,
    rows: u32,
    left_out: u64,
}

#[derive(Default)]
struct Source {
    path: String,
    labels: TraceLabels,
    findings: Vec<(String, Finding)>,
    /// The positions of the alerts among those.
    alerts: HashSet<u64>,
    /// The alert's position and the message of each, which a copy of the trace has again.
    kept: HashSet<(u64, String)>,
}

impl IncidentTable {
    /// Takes any finding. An alert must come before its root cause.
    pub fn add(
        &mut self,
        run: ImageId,
        path: &str,
        labels: &TraceLabels,
        analyzer: &str,
        finding: &Finding,
    ) {
        if Self::is_incident(finding) {
            let source = self.traces.entry(run).or_insert_with(|| Source {
                path: path.into(),
                labels: labels.clone(),
                ..Source::default()
            });
            let identity = (finding.at, finding.message.clone());
            if source.kept.contains(&identity) {
                return;
            }
            if self.rows == ROWS_SHOWN {
                self.left_out += 1;
                return;
            }
            self.rows += 1;
            source.kept.insert(identity);
            source.alerts.insert(finding.at);
            source.findings.push((analyzer.into(), finding.clone()));
        } else if finding.kind == "root-cause"
            && let Some(source) = self.traces.get_mut(&run)
            && let Some(alert) = finding.details.get("explains").and_then(|at| at.as_u64())
            && source.alerts.contains(&alert)
            && source.kept.insert((alert, finding.message.clone()))
        {
            source.findings.push((analyzer.into(), finding.clone()));
        }
    }

    /// Whether a finding gets a row.
    pub fn is_incident(finding: &Finding) -> bool {
        finding.severity == Severity::Alert && matches!(&*finding.kind, "leak" | "crash")
    }

    /// How many rows there was no room for.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// By trace, and then in order of time.
    pub fn rows(&self, rounds: Option<Rounds>) -> Result<Vec<Incident>> {
        let mut rows = Vec::new();
        if self.rows > 0 {
            self.load(rounds)
                .and_then(|connection| Incident::each(&connection, u32::MAX, |row| rows.push(row)))
                .map_err(EventError::IncidentTable)?;
        }
        Ok(rows)
    }

    fn load(&self, rounds: Option<Rounds>) -> rusqlite::Result<Connection> {
        let connection = Connection::open_in_memory()?;
        // A confined process can make no files.
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        connection.execute_batch(TABLES)?;
        connection.execute_batch(incidents::SCHEMA)?;
        rounds.map_or(Ok(()), |rounds| rounds.save(&connection))?;
        for (trace, source) in (0..).zip(self.traces.values()) {
            source.save(&connection, trace)?;
        }
        Ok(connection)
    }
}

impl Source {
    fn save(&self, connection: &Connection, trace: Row) -> rusqlite::Result<()> {
        let TraceLabels {
            team,
            round,
            service,
        } = &self.labels;
        connection.execute(
            "INSERT INTO verdicts VALUES (?, ?, ?, ?, ?)",
            (trace, &self.path, team, round, service),
        )?;
        let insert = "INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?)";
        for (analyzer, finding) in &self.findings {
            connection.prepare_cached(insert)?.execute(params![
                trace,
                analyzer,
                finding.kind,
                finding.severity.to_string(),
                finding.at as i64,
                finding.pid,
                finding.tid,
                finding.comm,
                finding.message,
                json!(finding.details).to_string(),
            ])?;
        }
        Ok(())
    }
}

//! What each pass found in each trace.

use std::collections::HashMap;
use std::io;

use reprise_pass::{Finding, REPLAY, Severity};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::json;

use super::asked::release_kept;
use super::{Database, EarlierResult, Fault, Row, StoredTask};
use crate::{Answer, Budget, Coverage, Outcome, Result, Verdict};

/// The columns that [`finding`] reads.
pub(crate) const FINDING: &str =
    "analyzer, kind, severity, at, pid, tid, comm, pc, message, details";

/// One pass's result, while it is being written.
struct PendingResult<'a> {
    name: &'a str,
    pass: i64,
    outcome: Outcome,
    findings: i64,
}

impl Database {
    pub(crate) fn result(&self, row: Row, pass: i64) -> Result<Option<(Outcome, Budget)>> {
        self.with(|connection| result(connection, row, pass))
    }

    /// The places of the passes that are worth running. What made a trace unreadable may have been
    /// mended.
    pub(crate) fn passes_to_run(&self, row: Row, asked: &StoredTask) -> Result<Vec<usize>> {
        let stands = |(outcome, budget): (Outcome, Budget)| match outcome.coverage {
            Coverage::Unreadable => false,
            Coverage::OverBudget => !asked.budget.exceeds(budget),
            Coverage::Full | Coverage::Unchecked | Coverage::Diverged => true,
        };
        let mut places = Vec::new();
        for (place, &(_, pass)) in asked.passes.iter().enumerate() {
            if !self.result(row, pass)?.is_some_and(stands) {
                places.push(place);
            }
        }
        Ok(places)
    }

    /// The worst of the results that were asked for.
    pub(crate) fn outcome(&self, row: Row, asked: &StoredTask) -> Result<Outcome> {
        let missing = || Outcome::unreadable("another program has removed its results");
        let mut outcomes = Vec::new();
        for &(_, pass) in &asked.passes {
            outcomes.push(
                self.result(row, pass)?
                    .map_or_else(missing, |(outcome, _)| outcome),
            );
        }
        Ok(outcomes
            .into_iter()
            .reduce(Outcome::and)
            .unwrap_or_else(missing))
    }

    /// Replaces the results of the passes at these places.
    pub(crate) fn record(
        &self,
        row: Row,
        asked: &StoredTask,
        places: &[usize],
        mut answer: Answer,
    ) -> Result<()> {
        let write = |connection: &Connection| {
            let mut pending = Vec::new();
            for (name, pass) in places.iter().map(|&place| &asked.passes[place]) {
                // A second try that gets less far than the first has not seen all that the first
                // found.
                let is_better = |(old, _): &(Outcome, _)| {
                    old.has_alert && old.instructions > answer.outcome.instructions
                };
                if result(connection, row, *pass)?
                    .as_ref()
                    .is_some_and(is_better)
                {
                    continue;
                }
                connection
                    .prepare_cached("DELETE FROM results WHERE trace = ? AND pass = ?")?
                    .execute((row, pass))?;
                pending.push(PendingResult {
                    name,
                    pass: *pass,
                    outcome: answer.outcome.clone(),
                    findings: 0,
                });
            }
            pending
                .iter()
                .try_for_each(|result| result.save(connection, row, asked.budget))?;
            for found in answer.findings()? {
                let (analyzer, finding) = found?;
                for result in pending
                    .iter_mut()
                    .filter(|result| analyzer == result.name || analyzer == REPLAY)
                {
                    result.add(connection, row, &analyzer, &finding)?;
                }
            }
            pending
                .iter()
                .try_for_each(|result| result.save(connection, row, asked.budget))?;
            release_kept(connection, row)
        };
        self.in_transaction(|database| database.with(write))
    }

    /// Keeps an alert of a recording that goes on.
    pub(crate) fn record_live(
        &self,
        row: Row,
        asked: &StoredTask,
        analyzer: &str,
        alert: &Finding,
    ) -> Result<()> {
        let Some((name, pass)) = asked.passes.iter().find(|(name, _)| name == analyzer) else {
            return Ok(());
        };
        let write = |connection: &Connection| {
            let last =
                "SELECT coalesce(max(number), 0) FROM result_findings WHERE trace = ? AND pass = ?";
            let findings = connection
                .prepare_cached(last)?
                .query_row((row, pass), |row| row.get(0))?;
            let reason = "it was still being recorded, and has not been vetted to its end";
            let outcome = Outcome {
                has_alert: true,
                ..Outcome::short(Coverage::Unchecked, reason, alert.at)
            };
            let mut result = PendingResult {
                name,
                pass: *pass,
                outcome,
                findings,
            };
            result.save(connection, row, asked.budget)?;
            result.add(connection, row, analyzer, alert)
        };
        self.in_transaction(|database| database.with(write))
    }

    /// Removes a trace with all its results.
    pub(crate) fn remove_trace(&self, row: Row) -> Result<()> {
        let remove = |connection: &Connection| {
            for table in ["files", "asked", "kept", "results"] {
                connection.execute(&format!("DELETE FROM {table} WHERE trace = ?"), [row])?;
            }
            connection.execute("DELETE FROM kept WHERE source = ?", [row])?;
            connection.execute("DELETE FROM traces WHERE id = ?", [row])?;
            Ok(())
        };
        self.in_transaction(|database| database.with(remove))
    }

    /// Pass by pass, those that are at least this severe or of this kind. Of earlier results, only
    /// what bears on the verdict is shown, and nothing twice.
    pub(crate) fn findings(
        &self,
        row: Row,
        asked: &StoredTask,
        earlier: &[EarlierResult],
        least: Severity,
        kind: &str,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<()> {
        let present = asked.passes.iter().map(|&(_, pass)| (row, pass, least));
        let of_earlier = earlier.iter().map(|earlier| {
            let least = match earlier.is_kept {
                true => Severity::Alert,
                false => least.max(Severity::Warning),
            };
            (earlier.source, earlier.pass, least)
        });
        let query = format!(
            "SELECT {FINDING} FROM result_findings
             WHERE trace = ? AND pass = ? AND (instr(?, severity) OR kind = ?) ORDER BY number"
        );
        // The pass that first had each finding which another may have too.
        let mut firsts = HashMap::new();
        self.with(|connection| {
            for (row, pass, least) in present.chain(of_earlier) {
                let severities = [Severity::Info, Severity::Warning, Severity::Alert];
                let severities = json!(Vec::from_iter(
                    severities.into_iter().filter(|&it| it >= least)
                ));
                let values = (row, pass, severities.to_string(), kind);
                for found in connection
                    .prepare_cached(&query)?
                    .query_map(values, finding)?
                {
                    let (analyzer, finding) = found?;
                    let may_repeat = analyzer == REPLAY || !earlier.is_empty();
                    if !may_repeat
                        || *firsts
                            .entry((finding.at, finding.message.clone()))
                            .or_insert((row, pass))
                            == (row, pass)
                    {
                        show(&analyzer, &finding);
                    }
                }
            }
            Ok(())
        })
    }
}

impl PendingResult<'_> {
    fn save(&self, connection: &Connection, row: Row, budget: Budget) -> Result<(), Fault> {
        let Outcome {
            coverage,
            reason,
            instructions,
            ..
        } = &self.outcome;
        let upsert = "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?)
                      ON CONFLICT DO UPDATE
                      SET verdict = ?3, reason = ?4, instructions = ?5, coverage = ?7";
        connection.prepare_cached(upsert)?.execute(params![
            row,
            self.pass,
            self.outcome.verdict().to_string(),
            reason,
            *instructions as i64,
            json!(budget).to_string(),
            coverage.to_string(),
        ])?;
        Ok(())
    }

    fn add(
        &mut self,
        connection: &Connection,
        row: Row,
        analyzer: &str,
        finding: &Finding,
    ) -> Result<(), Fault> {
        self.findings += 1;
        self.outcome.add(analyzer, finding);
        let Finding {
            kind,
            severity,
            at,
            pid,
            tid,
            comm,
            pc,
            message,
            details,
            ..
        } = finding;
        let insert = "INSERT INTO result_findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        connection.prepare_cached(insert)?.execute(params![
            row,
            self.pass,
            self.findings,
            analyzer,
            kind,
            severity.to_string(),
            *at as i64,
            pid,
            tid,
            comm,
            // SQLite's integers are signed, and the kernel's addresses would not fit.
            pc.map(|pc| format!("{pc:#x}")),
            message,
            json!(details).to_string(),
        ])?;
        Ok(())
    }
}

fn result(
    connection: &Connection,
    row: Row,
    pass: i64,
) -> Result<Option<(Outcome, Budget)>, Fault> {
    let query = "
        SELECT verdict, coverage, reason, instructions, budget FROM results
        WHERE trace = ? AND pass = ?";
    let read = |row: &rusqlite::Row| {
        let outcome = Outcome {
            has_alert: parsed(row, 0, str::parse::<Verdict>)? == Verdict::Alert,
            coverage: parsed(row, 1, str::parse)?,
            reason: row.get(2)?,
            instructions: row.get::<_, i64>(3)? as u64,
        };
        Ok((outcome, parsed(row, 4, |text| serde_json::from_str(text))?))
    };
    Ok(connection
        .prepare_cached(query)?
        .query_row((row, pass), read)
        .optional()?)
}

/// With the name of its analyzer.
pub(crate) fn finding(row: &rusqlite::Row) -> rusqlite::Result<(String, Finding)> {
    let mut finding = Finding::new(
        "",
        parsed(row, 2, str::parse)?,
        row.get::<_, i64>(3)? as u64,
        row.get(8)?,
    );
    finding.kind = row.get::<_, String>(1)?.into();
    finding.pid = row.get(4)?;
    finding.tid = row.get(5)?;
    finding.comm = row.get(6)?;
    finding.pc = row
        .get::<_, Option<String>>(7)?
        .and_then(|pc| u64::from_str_radix(pc.strip_prefix("0x")?, 16).ok());
    finding.details = parsed(row, 9, |text| serde_json::from_str(text))?;
    Ok((row.get(0)?, finding))
}

fn parsed<T, E: ToString>(
    row: &rusqlite::Row,
    column: usize,
    parse: impl Fn(&str) -> Result<T, E>,
) -> rusqlite::Result<T> {
    parse(&row.get::<_, String>(column)?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(
            column,
            Type::Text,
            io::Error::other(error.to_string()).into(),
        )
    })
}

//! What each pass found in each trace.

use std::collections::HashSet;
use std::io;

use reprise_pass::{Finding, REPLAY, Severity};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::json;

use super::{Database, Fault, Row};
use crate::{Answer, Budget, Order, Outcome, Result, Verdict};

/// The columns that [`finding`] reads.
pub(crate) const FINDING: &str = "analyzer, kind, severity, at, pid, tid, comm, pc, message, details";

/// An order, with each pass's name and its number in this database.
pub(crate) struct Asked {
    passes: Vec<(String, i64)>,
    budget: Budget,
}

impl Database {
    pub(crate) fn ask(&self, order: &Order) -> Result<Asked> {
        let number = |connection: &Connection, key: (&str, &str, &str)| {
            connection.execute("INSERT OR IGNORE INTO passes VALUES (NULL, ?, ?, ?)", key)?;
            connection.query_row(
                "SELECT id FROM passes WHERE (name, version, options) = (?, ?, ?)",
                key,
                |row| row.get(0),
            )
        };
        self.with(|connection| {
            let passes = order.questions.iter().map(|pass| {
                Ok((
                    pass.name.clone(),
                    number(connection, (&pass.name, &pass.version, &json!(pass.options).to_string()))?,
                ))
            });
            Ok(Asked { passes: passes.collect::<Result<_, Fault>>()?, budget: order.budget })
        })
    }

    /// From now on, these are the versions and options by which the trace is judged.
    pub(crate) fn ask_of(&self, row: Row, asked: &Asked) -> Result<()> {
        self.with(|connection| {
            let upsert =
                "INSERT INTO asked VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET pass = ?3 WHERE pass <> ?3";
            let mut upsert = connection.prepare_cached(upsert)?;
            Ok(asked
                .passes
                .iter()
                .try_for_each(|(name, pass)| upsert.execute((row, name, pass)).map(drop))?)
        })
    }

    fn results(&self, row: Row, asked: &Asked) -> Result<Vec<Option<(Outcome, Budget)>>> {
        self.with(|connection| {
            let query =
                "SELECT verdict, reason, instructions, budget FROM results WHERE trace = ? AND pass = ?";
            let mut query = connection.prepare_cached(query)?;
            let read = |row: &rusqlite::Row| {
                let (verdict, instructions) = (parsed(row, 0, str::parse)?, row.get::<_, i64>(2)? as u64);
                let budget = parsed(row, 3, |text| serde_json::from_str(text))?;
                Ok((Outcome { verdict, reason: row.get(1)?, instructions }, budget))
            };
            asked.passes.iter().map(|(_, pass)| Ok(query.query_row((row, pass), read).optional()?)).collect()
        })
    }

    /// The places of the passes that are worth running. What made a trace unreadable may have been mended.
    pub(crate) fn lacking(&self, row: Row, asked: &Asked) -> Result<Vec<usize>> {
        let stands = |(outcome, budget): &(Outcome, Budget)| match outcome.verdict {
            Verdict::Unreadable => false,
            Verdict::OverBudget => !asked.budget.exceeds(*budget),
            Verdict::Clean | Verdict::Unchecked | Verdict::Alert | Verdict::Diverged => true,
        };
        let results = self.results(row, asked)?;
        Ok((0..results.len()).filter(|&place| !results[place].as_ref().is_some_and(stands)).collect())
    }

    /// The worst of its results.
    pub(crate) fn outcome(&self, row: Row, asked: &Asked) -> Result<Outcome> {
        let missing = || Outcome::unreadable("another program has removed its results");
        let all = self
            .results(row, asked)?
            .into_iter()
            .map(|result| result.map_or_else(missing, |(outcome, _)| outcome));
        Ok(all.max_by_key(|outcome| outcome.verdict).unwrap_or_else(missing))
    }

    /// Replaces the results of the passes at these places.
    pub(crate) fn record(&self, row: Row, asked: &Asked, places: &[usize], mut answer: Answer) -> Result<()> {
        let passes = Vec::from_iter(places.iter().map(|&place| &asked.passes[place]));
        let Outcome { verdict, reason, instructions } = answer.outcome.clone();
        let write = |connection: &Connection| {
            for (_, pass) in &passes {
                connection
                    .prepare_cached("DELETE FROM results WHERE trace = ? AND pass = ?")?
                    .execute((row, pass))?;
                let values = (
                    row,
                    pass,
                    verdict.to_string(),
                    &reason,
                    instructions as i64,
                    json!(asked.budget).to_string(),
                );
                connection
                    .prepare_cached("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)")?
                    .execute(values)?;
            }
            let mut counts = vec![0; passes.len()];
            for found in answer.findings()? {
                let (analyzer, finding) = found?;
                let owners = passes
                    .iter()
                    .zip(&mut counts)
                    .filter(|((name, _), _)| analyzer == *name || analyzer == REPLAY);
                for ((_, pass), count) in owners {
                    *count += 1;
                    add_finding(connection, [row, *pass, *count], &analyzer, &finding)?;
                }
            }
            Ok(())
        };
        self.at_once(|database| database.with(write))
    }

    /// Pass by pass, those that are at least this severe or of this kind.
    pub(crate) fn findings(
        &self,
        row: Row,
        asked: &Asked,
        least: Severity,
        kind: &str,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<()> {
        let severities =
            [Severity::Info, Severity::Warning, Severity::Alert].into_iter().filter(|&it| it >= least);
        let (severities, mut of_replay) = (json!(Vec::from_iter(severities)).to_string(), HashSet::new());
        let query = format!(
            "SELECT {FINDING} FROM result_findings
             WHERE trace = ? AND pass = ? AND (instr(?, severity) OR kind = ?) ORDER BY number"
        );
        self.with(|connection| {
            for (_, pass) in &asked.passes {
                for found in
                    connection.prepare_cached(&query)?.query_map((row, pass, &severities, kind), finding)?
                {
                    let (analyzer, finding) = found?;
                    if analyzer != REPLAY || of_replay.insert((finding.at, finding.message.clone())) {
                        show(&analyzer, &finding);
                    }
                }
            }
            Ok(())
        })
    }
}

fn add_finding(
    connection: &Connection,
    [row, pass, number]: [i64; 3],
    analyzer: &str,
    finding: &Finding,
) -> rusqlite::Result<()> {
    let Finding { kind, severity, at, pid, tid, comm, pc, message, details, .. } = finding;
    // SQLite's integers are signed, and the kernel's addresses would not fit.
    let (at, pc, details) = (*at as i64, pc.map(|pc| format!("{pc:#x}")), json!(details).to_string());
    let mut insert = connection
        .prepare_cached("INSERT INTO result_findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    insert.execute(params![
        row,
        pass,
        number,
        analyzer,
        kind,
        severity.to_string(),
        at,
        pid,
        tid,
        comm,
        pc,
        message,
        details
    ])?;
    if *severity == Severity::Alert {
        let raise = "UPDATE results SET verdict = 'alert' WHERE trace = ? AND pass = ? AND verdict = 'clean'";
        connection.prepare_cached(raise)?.execute((row, pass))?;
    }
    Ok(())
}

/// With the name of its analyzer.
pub(crate) fn finding(row: &rusqlite::Row) -> rusqlite::Result<(String, Finding)> {
    let mut finding =
        Finding::new("", parsed(row, 2, str::parse)?, row.get::<_, i64>(3)? as u64, row.get(8)?);
    finding.kind = row.get::<_, String>(1)?.into();
    (finding.pid, finding.tid, finding.comm) = (row.get(4)?, row.get(5)?, row.get(6)?);
    finding.pc =
        row.get::<_, Option<String>>(7)?.and_then(|pc| u64::from_str_radix(pc.strip_prefix("0x")?, 16).ok());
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

//! Which results a trace is judged by.
//!
//! They are those of each pass as it was last asked. An alert outlives the question that raised it,
//! until the same check has been made again in full, another result repeats it, or the user has it
//! forgotten. It also outlives its files, for as long as another trace of the same run remains: a
//! pack, or some of the parts.

use rusqlite::Connection;
use serde_json::json;

use super::{Database, Fault, Row};
use crate::{Budget, Result, TaskSpec};

/// An [`TaskSpec`] whose passes have rows in this database.
pub(crate) struct StoredTask {
    /// Each pass's name and number.
    pub(super) passes: Vec<(String, i64)>,
    pub(super) budget: Budget,
    /// Whether all that was asked of a trace before is dropped.
    forgets: bool,
}

/// A result that counts, though it is no part of the present order.
pub(crate) struct EarlierResult {
    /// The trace that has the result.
    pub source: Row,
    pub pass: i64,
    /// The pass's name and options.
    pub typed: String,
    /// If so, only its alerts count.
    pub is_kept: bool,
}

impl Database {
    pub(crate) fn ask(&self, order: &TaskSpec, forgets: bool) -> Result<StoredTask> {
        self.with(|connection| {
            let upsert = "
                INSERT INTO passes VALUES (NULL, ?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET typed = ?4 RETURNING id";
            let mut passes = Vec::new();
            for pass in &order.requests {
                let values = (
                    &pass.name,
                    &pass.version,
                    json!(pass.options).to_string(),
                    &pass.typed,
                );
                passes.push((
                    pass.name.clone(),
                    connection.query_row(upsert, values, |row| row.get(0))?,
                ));
            }
            Ok(StoredTask {
                passes,
                budget: order.budget,
                forgets,
            })
        })
    }

    /// From now on, these are the versions and options by which the trace is judged.
    pub(crate) fn ask_of(&self, row: Row, asked: &StoredTask) -> Result<()> {
        self.with(|connection| {
            inherit_alerts(connection, row)?;
            if asked.forgets {
                forget(connection, row)?;
            }
            let keep = "
                INSERT OR IGNORE INTO kept
                SELECT trace, pass, trace FROM asked JOIN results USING (trace, pass)
                WHERE trace = ? AND name = ? AND pass <> ? AND verdict = 'alert'";
            let upsert = "
                INSERT INTO asked VALUES (?, ?, ?)
                ON CONFLICT DO UPDATE SET pass = ?3 WHERE pass <> ?3";
            for (name, pass) in &asked.passes {
                connection
                    .prepare_cached(keep)?
                    .execute((row, name, pass))?;
                connection
                    .prepare_cached(upsert)?
                    .execute((row, name, pass))?;
            }
            release_kept(connection, row)
        })
    }

    pub(crate) fn earlier(&self, row: Row, asked: &StoredTask) -> Result<Vec<EarlierResult>> {
        self.with(|connection| {
            let query = "
                SELECT trace, pass, typed, FALSE FROM asked JOIN passes ON id = pass
                WHERE trace = ?1
                UNION ALL
                SELECT source, pass, typed, TRUE FROM kept JOIN passes ON id = pass
                WHERE trace = ?1";
            let mut query = connection.prepare_cached(query)?;
            let read = |row: &rusqlite::Row| {
                Ok(EarlierResult {
                    source: row.get(0)?,
                    pass: row.get(1)?,
                    typed: row.get(2)?,
                    is_kept: row.get(3)?,
                })
            };
            let is_asked = |earlier: &EarlierResult| {
                earlier.source == row && asked.passes.iter().any(|&(_, pass)| pass == earlier.pass)
            };
            let mut all = query
                .query_map([row], read)?
                .collect::<Result<Vec<_>, _>>()?;
            all.retain(|earlier| !is_asked(earlier));
            Ok(all)
        })
    }

    /// How many of the traces that it counts are judged by a result of another version of Reprise.
    pub fn count_outdated(&self) -> Result<u64> {
        let query = "SELECT count(DISTINCT trace) FROM asked JOIN passes ON id = pass
                     WHERE instr(version, ?) <> 1 AND trace IN (SELECT trace FROM files)";
        self.with(|connection| {
            Ok(
                connection.query_row(query, [crate::version::SOURCE], |row| row.get::<_, i64>(0))?
                    as u64,
            )
        })
    }
}

/// The trace is no longer judged by anything.
fn forget(connection: &Connection, row: Row) -> Result<(), Fault> {
    connection
        .prepare_cached("DELETE FROM asked WHERE trace = ?")?
        .execute([row])?;
    connection
        .prepare_cached("DELETE FROM kept WHERE trace = ?")?
        .execute([row])?;
    Ok(())
}

/// Gives a trace the alerts of the other traces of its run that have no file left, and takes back
/// its own from any trace that has inherited them.
pub(super) fn inherit_alerts(connection: &Connection, heir: Row) -> Result<(), Fault> {
    let others = "
        SELECT other.id, EXISTS (SELECT 1 FROM files WHERE trace = other.id)
        FROM traces AS heir JOIN traces AS other USING (run)
        WHERE heir.id = ?1 AND other.id <> ?1";
    let others: Vec<(Row, bool)> = connection
        .prepare_cached(others)?
        .query_map([heir], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let take_back = "UPDATE OR REPLACE kept SET trace = ?1 WHERE trace = ?2 AND source = ?1";
    let take_kept = "UPDATE OR REPLACE kept SET trace = ?1 WHERE trace = ?2";
    let take_asked = "
        INSERT OR IGNORE INTO kept
        SELECT ?1, pass, trace FROM asked JOIN results USING (trace, pass)
        WHERE trace = ?2 AND verdict = 'alert'";
    for (other, has_files) in others {
        if has_files {
            connection.execute(take_back, (heir, other))?;
        } else {
            connection.execute(take_kept, (heir, other))?;
            connection.execute(take_asked, (heir, other))?;
            forget(connection, other)?;
        }
    }
    Ok(())
}

/// Drops each kept result whose pass is asked again, whose check has been made again in full, or
/// whose alerts have all been raised again.
pub(super) fn release_kept(connection: &Connection, row: Row) -> Result<(), Fault> {
    let release = "
        DELETE FROM kept WHERE trace = ?1 AND EXISTS (
            SELECT 1 FROM passes AS old
            JOIN asked ON asked.trace = ?1 AND asked.name = old.name
            JOIN passes AS new ON new.id = asked.pass
            JOIN results ON results.trace = ?1 AND results.pass = new.id
            WHERE old.id = kept.pass AND (
                new.id = old.id AND kept.source = ?1
                OR new.options = old.options AND results.coverage = 'full'
                OR NOT EXISTS (
                    SELECT kind, at FROM result_findings
                    WHERE trace = kept.source AND pass = old.id
                          AND severity = 'alert' AND analyzer <> 'replay'
                    EXCEPT
                    SELECT kind, at FROM result_findings
                    WHERE trace = ?1 AND pass = new.id AND severity = 'alert'
                ) AND results.verdict = 'alert'
            )
        )";
    connection.prepare_cached(release)?.execute([row])?;
    Ok(())
}

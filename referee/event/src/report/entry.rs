//! What the page is told of one trace. `script/data.js` describes the same types.

use std::collections::{HashMap, HashSet};

use reprise_pass::PassInfo;
use rusqlite::Connection;
use serde::Serialize;

use super::command::debug_command;
use super::story::{Reader, Story};
use crate::Coverage;
use crate::database::{Fault, Row, path_of};

/// One line of the page's list of traces.
#[derive(Serialize)]
pub struct Entry {
    /// What the rows of the referee's table know it by.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Row>,
    path: String,
    team: String,
    round: String,
    service: String,
    verdict: String,
    reason: String,
    /// Its place in the page's list of sets of checks.
    checks: usize,
    /// The later parts, copies and packs that count as this trace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    others: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    story: Option<Story>,
}

impl Entry {
    /// Returns each distinct set of checks that the entries were judged by.
    pub fn each(
        reader: &Reader,
        vetting: &[PassInfo],
        mut take: impl FnMut(Self),
    ) -> Result<Vec<String>, Fault> {
        let Reader {
            connection,
            sanitize,
        } = *reader;
        let with_warnings = with_warnings(connection)?;
        let mut others = others(connection)?;
        let mut all_checks = Vec::new();
        let query = "
            SELECT path, team, CAST(round AS TEXT), service, verdict, reason,
                   trace, instructions, checks, path_bytes, coverage
            FROM file_verdicts WHERE counted_as = path_bytes ORDER BY path";
        let mut query = connection.prepare(query)?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let text = |column| {
                row.get(column)
                    .map(|text: Option<String>| reader.text(&text.unwrap_or_default()))
            };
            let checks = text(8)?;
            let checks = all_checks
                .iter()
                .position(|known| *known == checks)
                .unwrap_or_else(|| {
                    all_checks.push(checks);
                    all_checks.len() - 1
                });
            let path_bytes: Vec<u8> = row.get(9)?;
            let others = others.remove(&path_bytes).unwrap_or_default();
            let id = row
                .get::<_, Option<Row>>(6)?
                .filter(|trace| with_warnings.contains(trace));
            let story = match id {
                Some(trace) => {
                    let debug = debug_command(connection, trace, &path_of(path_bytes), vetting)?;
                    let end = row.get::<_, Option<i64>>(7)?.unwrap_or(0) as u64;
                    let is_whole = text(10)?.parse().is_ok_and(Coverage::is_verified);
                    Some(reader.story(trace, debug, end, is_whole)?)
                }
                None => None,
            };
            take(Self {
                id,
                path: sanitize(&row.get::<_, String>(0)?),
                team: text(1)?,
                round: text(2)?,
                service: text(3)?,
                verdict: text(4)?,
                reason: text(5)?,
                checks,
                others: others.iter().map(|path| sanitize(path)).collect(),
                story,
            });
        }
        Ok(all_checks)
    }
}

/// The traces that have a warning or an alert.
fn with_warnings(connection: &Connection) -> Result<HashSet<Row>, Fault> {
    let mut query =
        connection.prepare("SELECT DISTINCT trace FROM findings WHERE severity <> 'info'")?;
    Ok(query
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

/// For each file that is counted, the paths of those that count as it.
fn others(connection: &Connection) -> Result<HashMap<Vec<u8>, Vec<String>>, Fault> {
    let query =
        "SELECT counted_as, path FROM file_verdicts WHERE counted_as <> path_bytes ORDER BY path";
    let mut others: HashMap<_, Vec<_>> = HashMap::new();
    for row in connection
        .prepare(query)?
        .query_map([], |row| <(Vec<u8>, String)>::try_from(row))?
    {
        let (counted, path) = row?;
        others.entry(counted).or_default().push(path);
    }
    Ok(others)
}

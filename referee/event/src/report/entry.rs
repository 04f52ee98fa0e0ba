//! What the page is told of one trace. `script.js` describes the same types.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rusqlite::Connection;
use serde::Serialize;

use super::Sanitize;
use super::story::{Reader, Story};
use crate::database::{Fault, Row, path_of};

/// One line of the page's list of traces.
#[derive(Serialize)]
pub struct Entry {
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
        connection: &Connection,
        sanitize: Sanitize,
        mut take: impl FnMut(Self),
    ) -> Result<Vec<String>, Fault> {
        let reader = Reader {
            connection,
            sanitize,
        };
        let with_warnings = with_warnings(connection)?;
        let mut others = others(connection)?;
        let mut all_checks = Vec::new();
        let query = "
            SELECT path, team, CAST(round AS TEXT), service, verdict, reason,
                   trace, instructions, checks, path_bytes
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
            let story = match row
                .get::<_, Option<Row>>(6)?
                .filter(|trace| with_warnings.contains(trace))
            {
                Some(trace) => {
                    let end = row.get::<_, Option<i64>>(7)?.unwrap_or(0) as u64;
                    Some(reader.story(
                        trace,
                        debug_command(connection, trace, &path_of(path_bytes))?,
                        end,
                    )?)
                }
                None => None,
            };
            take(Self {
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

/// It names one file for each part of the trace, the first being `first`.
fn debug_command(connection: &Connection, trace: Row, first: &Path) -> Result<String, Fault> {
    let query = "SELECT min(path_bytes) FROM files
                 WHERE trace = ?1 AND place > (SELECT min(place) FROM files WHERE trace = ?1)
                 GROUP BY place ORDER BY place";
    let mut command = format!("reprise debug {}", shell_word(first));
    for later in connection
        .prepare_cached(query)?
        .query_map([trace], |row| row.get(0))?
    {
        command += &format!(" {}", shell_word(&path_of(later?)));
    }
    Ok(command)
}

/// Any path, as harmless text that a shell reads back exactly.
fn shell_word(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let printable = path
        .to_str()
        .filter(|_| bytes.iter().all(|byte| matches!(byte, b' '..=b'~')));
    match printable.and_then(|text| shlex::try_quote(text).ok()) {
        Some(word) => word.into(),
        None => format!("$'{}'", bytes.escape_ascii()),
    }
}

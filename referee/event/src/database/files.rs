//! Which file holds which trace.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use reprise_schema::{Header, ImageId, Trace};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::json;

use super::asked::{inherit_alerts, release_kept};
use super::{Database, Fault, Row};
use crate::inbox::TraceFile;
use crate::trace_info::{TraceInfo, TraceLabels, run_of};
use crate::{Result, TraceFiles};

/// A trace that the database has a row for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TraceRow {
    pub row: Row,
    pub hash: ImageId,
    pub run: ImageId,
    pub bytes: u64,
}

/// What has become of a file since it was vetted.
pub(super) enum Change {
    Gone,
    /// It goes by this real path.
    Renamed(PathBuf),
    /// It holds something else.
    Replaced,
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(crate) fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

impl Database {
    /// The trace that all these files belonged to, if none has changed since. It may have had more
    /// parts then.
    pub(crate) fn recognize(&self, arrival: &TraceFiles) -> Result<Option<TraceRow>> {
        self.with(|connection| {
            let query = "SELECT id, hash, run, bytes FROM files JOIN traces ON id = trace
                         WHERE path_bytes = ? AND stamp = ? AND run IS NOT NULL";
            let mut query = connection.prepare_cached(query)?;
            let mut each = Vec::new();
            for file in &arrival.files {
                let found = query.query_row((bytes_of(&file.real_path), &file.stamp), |row| {
                    <(Row, String, String, i64)>::try_from(row)
                });
                each.push(found.optional()?.and_then(|(row, hash, run, bytes)| {
                    Some(TraceRow {
                        row,
                        hash: hash.parse().ok()?,
                        run: run.parse().ok()?,
                        bytes: bytes as u64,
                    })
                }));
            }
            Ok(each[0].filter(|_| each.iter().all(|known| *known == each[0])))
        })
    }

    /// Notes what these files hold, or why they are no trace, and hands that back.
    pub(crate) fn add_files(
        &self,
        arrival: &TraceFiles,
        facts: Result<TraceInfo, String>,
    ) -> Result<Result<TraceRow, String>> {
        self.with(|connection| {
            let trace = match facts {
                Ok(facts) => Ok(add_trace(connection, &facts)?),
                Err(why) => Err(why),
            };
            let row = trace.as_ref().ok().map(|known| known.row);
            let mut insert =
                connection.prepare_cached("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)")?;
            for (
                TraceFile {
                    real_path, stamp, ..
                },
                place,
            ) in arrival.files.iter().zip(0u32..)
            {
                let text = reprise_base::fs::path_text(real_path);
                insert.execute((
                    text,
                    stamp,
                    row,
                    trace.as_ref().err(),
                    place,
                    bytes_of(real_path),
                ))?;
            }
            Ok(trace)
        })
    }

    pub(crate) fn labels(&self, row: Row) -> Result<TraceLabels> {
        self.with(|connection| {
            let query = "SELECT team, round, service FROM traces WHERE id = ?";
            let read = |row: &rusqlite::Row| {
                Ok(TraceLabels {
                    team: row.get(0)?,
                    round: row.get(1)?,
                    service: row.get(2)?,
                })
            };
            let labels = connection.prepare_cached(query)?.query_row([row], read);
            Ok(labels.optional()?.unwrap_or_default())
        })
    }

    /// Each file that is counted as another, with that other.
    pub(crate) fn copies(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        self.with(|connection| {
            let query =
                "SELECT path_bytes, counted_as FROM file_verdicts WHERE path_bytes <> counted_as";
            let mut query = connection.prepare(query)?;
            let copies =
                query.query_map([], |row| Ok((path_of(row.get(0)?), path_of(row.get(1)?))))?;
            Ok(copies.collect::<Result<_, _>>()?)
        })
    }

    /// Looks at every file that it lists. Returns those that are not as they were, and whether any
    /// has its folder here.
    pub(super) fn changes(&self) -> Result<(Vec<(PathBuf, Change)>, bool)> {
        self.with(|connection| {
            let mut query = connection.prepare(
                "SELECT path_bytes, stamp, hash FROM files LEFT JOIN traces ON id = trace",
            )?;
            let mut changes = Vec::new();
            let mut is_home = false;
            for row in
                query.query_map([], |row| <(Vec<u8>, String, Option<String>)>::try_from(row))?
            {
                let (path, stamp, hash) = row?;
                let path = path_of(path);
                is_home = is_home || path.parent().is_some_and(Path::is_dir);
                changes.extend(change_of(&path, &stamp, hash).map(|change| (path, change)));
            }
            Ok((changes, is_home))
        })
    }

    /// Stops counting these. Their results stay, in case the same traces come back.
    pub(super) fn apply(&self, changes: &[(PathBuf, Change)]) -> Result<()> {
        let apply = |connection: &Connection, (path, change): &(PathBuf, Change)| match change {
            Change::Gone => {
                connection.execute("DELETE FROM files WHERE path_bytes = ?", [bytes_of(path)])
            }
            Change::Renamed(real) => connection.execute(
                "UPDATE OR REPLACE files SET path = ?, path_bytes = ? WHERE path_bytes = ?",
                (
                    reprise_base::fs::path_text(real),
                    bytes_of(real),
                    bytes_of(path),
                ),
            ),
            Change::Replaced => connection.execute(
                "UPDATE files SET trace = NULL, error = NULL WHERE path_bytes = ?",
                [bytes_of(path)],
            ),
        };
        self.in_transaction(|database| {
            database.with(|connection| {
                for change in changes {
                    apply(connection, change)?;
                }
                pass_on_alerts(connection)
            })
        })
    }

    /// Stops counting the files that have been deleted, moved or replaced.
    pub fn sweep(&self) -> Result<()> {
        self.apply(&self.changes()?.0)
    }
}

/// Hands the alerts of each trace that has no file left to another trace of its run, if any has.
fn pass_on_alerts(connection: &Connection) -> Result<(), Fault> {
    let heirs = "
        SELECT DISTINCT heir.id FROM traces AS gone JOIN traces AS heir USING (run)
        WHERE gone.id NOT IN (SELECT trace FROM files WHERE trace IS NOT NULL)
              AND heir.id IN (SELECT trace FROM files)
        ORDER BY heir.is_pack, heir.id";
    let heirs: Vec<Row> = connection
        .prepare(heirs)?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for heir in heirs {
        inherit_alerts(connection, heir)?;
        release_kept(connection, heir)?;
    }
    Ok(())
}

/// A file that cannot be looked at may still be there, and so is left as it is.
fn change_of(path: &Path, stamp: &str, hash: Option<String>) -> Option<Change> {
    let real = match path.canonicalize() {
        Ok(real) => real,
        Err(_) if path.is_symlink() => return None,
        Err(error) => {
            return matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                .then_some(Change::Gone);
        }
    };
    // A recording that is being followed has no stamp yet. A stamp also changes with a file's mode
    // or owner.
    let is_touched =
        !stamp.is_empty() && TraceFile::stamp_of(path).is_ok_and(|(now, _)| now != stamp);
    if is_touched && hash.is_some_and(|hash| holds_another(path, &hash)) {
        return Some(Change::Replaced);
    }
    (real != path).then_some(Change::Renamed(real))
}

fn holds_another(path: &Path, hash: &str) -> bool {
    match Trace::open(path) {
        Ok(trace) => trace.hash().is_ok_and(|now| now.to_string() != hash),
        Err(reprise_schema::TraceError::Open(_)) => false,
        Err(_) => true,
    }
}

fn add_trace(
    connection: &Connection,
    TraceInfo {
        hash,
        bytes,
        header,
    }: &TraceInfo,
) -> Result<TraceRow, Fault> {
    let Header {
        engine,
        started,
        command,
        metadata,
        pack,
        ..
    } = header;
    let notes = BTreeMap::from_iter(
        metadata
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str())),
    );
    let labels = TraceLabels::of(header);
    let run = run_of(header);
    // A row of version 1 lacks the last two columns.
    let upsert = "
        INSERT INTO traces
        VALUES (NULL, ?, ?, ?, strftime('%FT%TZ', ?, 'unixepoch'), ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET run = excluded.run, is_pack = excluded.is_pack
        RETURNING id";
    let values = params![
        hash.to_string(),
        *bytes as i64,
        engine.to_string(),
        (started / 1_000_000_000) as i64,
        json!(command).to_string(),
        labels.team,
        labels.round,
        labels.service,
        json!(notes).to_string(),
        run.to_string(),
        pack.is_some(),
    ];
    let row = connection
        .prepare_cached(upsert)?
        .query_row(values, |row| row.get(0))?;
    Ok(TraceRow {
        row,
        hash: *hash,
        run,
        bytes: *bytes,
    })
}

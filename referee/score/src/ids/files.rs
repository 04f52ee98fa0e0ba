//! List files, answer keys and results files.

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};

use reprise_event::Database;

use crate::table::{Row, Table, whole_number};
use crate::{Remarks, Result, ScoreError, input_error};

/// A list file has this many fields before the score.
const LIST_FIELDS: usize = 9;

/// What the truth says of one session, and the file and line that say it.
pub(super) struct Session {
    /// The attack's name, or `None` for a normal session.
    pub attack: Option<String>,
    /// A list file may give one ID to several connections.
    pub rows: usize,
    file: usize,
    line: u64,
}

/// Which sessions are attacks, and which are normal.
pub struct Truth {
    files: Vec<PathBuf>,
    pub(super) sessions: BTreeMap<u64, Session>,
}

/// The score that one detector gives each session.
pub struct Results {
    pub name: String,
    scores: BTreeMap<u64, Scored>,
}

struct Scored {
    /// The highest score that the session is given.
    score: f64,
    lines: Vec<u64>,
}

/// A record of any of the three kinds of file.
struct Record<'a> {
    id: u64,
    score: f64,
    name: &'a [&'a str],
    is_list_file: bool,
}

fn record<'a>(row: &'a Row) -> Result<Record<'a>, String> {
    // No score looks like a time of day.
    let is_list_file = row
        .cells
        .get(2)
        .is_some_and(|cell| cell.starts_with(|it: char| it.is_ascii_digit()) && cell.contains(':'));
    let (score, name) = match row.cells.get(if is_list_file { LIST_FIELDS } else { 1 }..) {
        Some([score, name @ ..]) => (row.real(score, "score")?, name),
        _ => return Err("it has no score".into()),
    };
    if name.first().is_some_and(|name| name.parse::<f64>().is_ok()) {
        return Err(
            "there is a number where the attack's name should be, so the line has one field too \
             many"
                .into(),
        );
    }
    Ok(Record {
        id: whole_number(row.cells[0], "ID")?,
        score,
        name,
        is_list_file,
    })
}

impl Truth {
    /// The union of some list files or answer keys. A session is an attack if any row says so.
    pub fn read(files: &[PathBuf], remarks: &mut Remarks) -> Result<Self> {
        let mut sessions = BTreeMap::new();
        for (file, path) in files.iter().enumerate() {
            let table = Table::with_numbered_rows(path)?;
            table.for_each_row(|row| {
                let Record {
                    id,
                    score,
                    name,
                    is_list_file,
                } = record(row)?;
                let attack = match (score, name) {
                    (0.0, _) => None,
                    (1.0, [] | ["-"]) => Some("unnamed".into()),
                    (1.0, words) => Some(words.join(" ")),
                    _ => {
                        return Err(format!(
                            "its score is {score}, but a truth file may have only 0 and 1"
                        ));
                    }
                };
                match sessions.entry(id) {
                    Entry::Vacant(new) => {
                        _ = new.insert(Session {
                            attack,
                            rows: 1,
                            file,
                            line: row.line,
                        })
                    }
                    Entry::Occupied(known) => {
                        let known = known.into_mut();
                        let duplicate = format!(
                            "session {id} is a duplicate: line {} has it already",
                            known.line
                        );
                        match known.file == file {
                            true if is_list_file => remarks
                                .notes
                                .push(table.at_line(row.line, duplicate + "; they count as one")),
                            true => return Err(duplicate),
                            false => {
                                known.file = file;
                                known.line = row.line;
                            }
                        }
                        known.rows += 1;
                        known.attack = known.attack.take().or(attack);
                    }
                }
                Ok(())
            })?;
        }
        Ok(Self {
            files: files.into(),
            sessions,
        })
    }

    /// The file and line of a session, for messages.
    pub(super) fn source_of(&self, session: &Session) -> String {
        format!(
            "{}, line {}",
            self.files[session.file].display(),
            session.line
        )
    }
}

impl Results {
    /// Reads a results file, or a list file with scores.
    pub fn from_file(path: &Path) -> Result<Self> {
        let mut results = Self {
            name: path.display().to_string(),
            scores: BTreeMap::new(),
        };
        Table::with_numbered_rows(path)?.for_each_row(|row| {
            record(row).map(|record| results.add(record.id, record.score, row.line))
        })?;
        Ok(results)
    }

    /// Reads the scores of the `intrusion` pass. Sessions are numbered within a trace, so exactly
    /// one trace must have any.
    pub fn from_database(path: &Path) -> Result<Self> {
        let mut results = Self {
            name: path.display().to_string(),
            scores: BTreeMap::new(),
        };
        let mut traces = 0;
        Database::read(path)?.sessions(&["session-score"], |session| {
            traces += u64::from(!session.findings.is_empty());
            for (finding, number) in session.findings.iter().zip(1..) {
                let field = |name| finding.details.get(name);
                if let Some((id, score)) = field("session")
                    .and_then(|it| it.as_u64())
                    .zip(field("score").and_then(|it| it.as_f64()))
                {
                    results.add(id, score, number);
                }
            }
        })?;
        match traces {
            1 => Ok(results),
            _ => Err(input_error(
                path,
                format!(
                    "{traces} of its traces have scores from `intrusion`, and exactly one must"
                ),
            )),
        }
    }

    fn add(&mut self, id: u64, score: f64, line: u64) {
        // Adding zero turns -0 into 0, so that sorting agrees with comparing.
        let known = self.scores.entry(id).or_insert(Scored {
            score,
            lines: Vec::new(),
        });
        known.score = known.score.max(score) + 0.0;
        known.lines.push(line);
    }

    /// A session's score. Fails if it has more records than the truth has `rows` for it.
    pub(super) fn score(&self, id: u64, rows: usize) -> Result<Option<f64>> {
        match self.scores.get(&id) {
            Some(Scored { lines, .. }) if lines.len() > rows => Err(ScoreError::Input(format!(
                "{}, line {}: session {id} is a duplicate: line {} has it already",
                self.name, lines[rows], lines[0]
            ))),
            found => Ok(found.map(|found| found.score)),
        }
    }

    /// A note on the scored sessions that the truth lacks, if there are any. That is no error,
    /// since a list need not have every session that a detector sees.
    pub(super) fn unknown_sessions(&self, truth: &Truth) -> Option<String> {
        let mut unknown_sessions = self
            .scores
            .iter()
            .filter(|(id, _)| !truth.sessions.contains_key(id));
        let (id, Scored { lines, .. }) = unknown_sessions.next()?;
        let name = &self.name;
        let line = lines[0];
        let more = unknown_sessions.count();
        Some(format!(
            "{name}, line {line}: session {id} is not in the truth file, and is left out with \
             {more} more"
        ))
    }
}

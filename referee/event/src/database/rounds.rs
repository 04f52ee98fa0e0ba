//! Rounds that come from the clock.

use rusqlite::{Connection, OptionalExtension};

use super::Database;
use crate::Result;

/// How time is cut into rounds. Both fields are in milliseconds.
#[derive(Clone, Copy)]
pub struct Rounds {
    /// Above zero.
    pub length: i64,
    /// When round 1 begins, since 1970. Without it, each recording counts from its own start.
    pub first: Option<i64>,
}

impl Rounds {
    pub(super) fn save(self, connection: &Connection) -> rusqlite::Result<()> {
        let replace = "REPLACE INTO rounds (rowid, length, first) VALUES (1, ?, ?)";
        connection
            .execute(replace, (self.length, self.first))
            .map(drop)
    }
}

impl Database {
    /// From now on, the rounds of all its traces and incidents are these.
    pub fn set_rounds(&self, rounds: Rounds) -> Result<()> {
        self.with(|connection| Ok(rounds.save(connection)?))
    }

    pub fn rounds(&self) -> Result<Option<Rounds>> {
        let read = |row: &rusqlite::Row| {
            Ok(Rounds {
                length: row.get(0)?,
                first: row.get(1)?,
            })
        };
        let query = "SELECT length, first FROM rounds";
        self.with(|connection| Ok(connection.query_row(query, [], read).optional()?))
    }
}

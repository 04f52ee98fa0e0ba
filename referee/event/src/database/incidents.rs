//! Reading the referee's table, which `incidents.sql` defines.

use reprise_pass::Finding;
use rusqlite::Connection;

use super::{FINDING, Row, finding};

pub(super) const SCHEMA: &str = include_str!("incidents.sql");

/// A leak or a crash, with its root cause. Its text may be a guest's. What a finding does not say
/// is `None`.
pub struct Incident {
    pub(crate) trace: Row,
    pub path: String,
    pub team: Option<String>,
    pub flag: Option<String>,
    /// In UTC, such as `2027-01-03T01:02:03.456Z`.
    pub time: Option<String>,
    pub round: Option<i64>,
    pub client: Option<String>,
    pub request: Option<String>,
    pub service: Option<String>,
    pub port: Option<i64>,
    pub flaw: Option<String>,
    /// The program that has the flaw.
    pub program: Option<String>,
    /// What root causes are grouped by.
    pub key: Option<String>,
    /// Whether the flaw is only likely.
    pub is_guess: bool,
    pub alert: Finding,
}

impl Incident {
    /// Gives `take` up to `room` incidents of each trace, in order, and says how many others there
    /// are. A flood of one flag crowds out no other.
    pub(crate) fn each(
        connection: &Connection,
        room: u32,
        mut take: impl FnMut(Self),
    ) -> rusqlite::Result<u64> {
        let query = format!(
            "SELECT {FINDING}, trace, path, team, flag, time, round, client, request, service,
                    port, flaw, program, key, certain, total
             FROM (
                 SELECT *, row_number() OVER (PARTITION BY trace ORDER BY repeat, at) AS place
                 FROM (
                     SELECT *, count(*) OVER () AS total,
                            row_number() OVER (PARTITION BY trace, flag ORDER BY at) AS repeat
                     FROM incidents
                 )
             ) WHERE place <= ? ORDER BY path, at, flag"
        );
        let mut query = connection.prepare(&query)?;
        let mut rows = query.query([room])?;
        let mut total = 0;
        let mut taken = 0;
        while let Some(row) = rows.next()? {
            total = row.get::<_, i64>("total")? as u64;
            taken += 1;
            take(Self::read(row)?);
        }
        Ok(total - taken)
    }

    fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let flaw: Option<String> = row.get("flaw")?;
        let is_certain: Option<bool> = row.get("certain")?;
        Ok(Self {
            trace: row.get("trace")?,
            path: row.get("path")?,
            team: row.get("team")?,
            flag: row.get("flag")?,
            time: row.get("time")?,
            round: row.get("round")?,
            client: row.get("client")?,
            request: row.get("request")?,
            service: row.get("service")?,
            port: row.get("port")?,
            is_guess: is_certain == Some(false) && flaw.as_deref() != Some("unknown"),
            flaw,
            program: row.get("program")?,
            key: row.get("key")?,
            alert: finding(row)?.1,
        })
    }
}

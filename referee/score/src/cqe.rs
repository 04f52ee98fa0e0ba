//! The qualifier's score: availability times security times evaluation, for each challenge.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::availability::{Overheads, in_qualifier};
use crate::grid::Draft;
pub use crate::grid::Grid;
use crate::sessions::Sessions;
use crate::table::Table;
use crate::{DO_NOTHING, Factors, Name, REFERENCE, Remarks, Result};

impl Factors {
    /// `stopped` is the fraction of the reference PoVs, and `consensus` whether all the teams' were
    /// too.
    fn new(availability: f64, stopped: f64, consensus: bool, has_proof: bool) -> Self {
        let security = if stopped == 0.0 {
            0.0
        } else {
            1.0 + (stopped + f64::from(consensus)) / 2.0
        };
        Self {
            availability,
            security,
            evaluation: 1.0 + f64::from(has_proof),
        }
    }
}

/// By challenge.
pub type Scores = Grid<Name, Factors>;

pub fn from_file(path: &Path) -> Result<Scores> {
    let titles = [
        "team",
        "challenge",
        "passed",
        "size",
        "memory",
        "time",
        "reference",
        "consensus",
        "pov",
    ];
    let table = Table::titled(path, &titles)?;
    let mut draft = Draft::new();
    table.each(|row| {
        let overhead = |title| row.number(title, -1.0..=f64::INFINITY);
        let overheads = Overheads {
            size: overhead("size")?,
            memory: overhead("memory")?,
            time: overhead("time")?,
        };
        let availability = in_qualifier(row.number("passed", 0.0..=1.0)?, overheads);
        let stopped = row.number("reference", 0.0..=1.0)?;
        let factors = Factors::new(
            availability,
            stopped,
            row.is_true("consensus")?,
            row.is_true("pov")?,
        );
        draft.add(row.name("challenge")?, row.name("team")?, row.line, factors)
    })?;
    draft.finish_from(&table)
}

#[derive(Default)]
struct Tally {
    references: f64,
    stopped: f64,
    is_beaten: bool,
    has_proof: bool,
}

pub fn from_database(path: &Path, remarks: &mut Remarks) -> Result<Scores> {
    let sessions = Sessions::read(path, remarks)?;
    let mut tallies = HashMap::<_, Tally>::new();
    for throw in &sessions.throws {
        let defender = tallies
            .entry((&throw.challenge, &throw.defender))
            .or_default();
        if throw.thrower.text() == REFERENCE {
            defender.references += 1.0;
            defender.stopped += f64::from(!throw.works);
        } else {
            defender.is_beaten |= throw.works;
        }
        if throw.works && throw.defender.text() == DO_NOTHING {
            tallies
                .entry((&throw.challenge, &throw.thrower))
                .or_default()
                .has_proof = true;
        }
    }
    let challenges = BTreeSet::from_iter(
        sessions
            .polls
            .keys()
            .chain(sessions.throws.iter().map(|it| &it.challenge)),
    );
    let group = |challenge: &Name| {
        let baseline = sessions.baseline(challenge, remarks);
        let factors = |team: &Name| {
            let rounds = sessions
                .polls
                .get(challenge)
                .and_then(|teams| teams.get(team));
            let (passed, overheads) =
                baseline.compare(rounds.into_iter().flat_map(|all| all.values().flatten()));
            let none = Tally::default();
            let tally = tallies.get(&(challenge, team)).unwrap_or(&none);
            if rounds.is_none() || tally.references == 0.0 {
                let lacks = if rounds.is_none() {
                    "was not polled"
                } else {
                    "met no reference PoV"
                };
                remarks.notes.push(format!(
                    "team {team} scores nothing in {challenge}, since it {lacks}"
                ));
            }
            let stopped = tally.stopped / tally.references.max(1.0);
            Factors::new(
                in_qualifier(passed, overheads),
                stopped,
                !tally.is_beaten,
                tally.has_proof,
            )
        };
        (
            challenge.clone(),
            sessions.teams.iter().map(factors).collect(),
        )
    };
    let groups = challenges.into_iter().map(group).collect();
    Ok(Grid {
        teams: sessions.teams.iter().cloned().collect(),
        groups,
    })
}

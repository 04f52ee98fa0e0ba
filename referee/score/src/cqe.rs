//! The qualifier's score: availability times security times evaluation, for each challenge.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::availability::{Overheads, in_qualifier};
pub use crate::grid::Grid;
use crate::grid::GridBuilder;
use crate::sessions::Sessions;
use crate::table::Table;
use crate::{DO_NOTHING, Factors, Name, REFERENCE, Remarks, Result};

impl Factors {
    /// `stopped` is the fraction of the reference PoVs that the team's patch stopped, and
    /// `consensus` whether it stopped all the teams' PoVs. `has_proof` is whether the team's own
    /// PoV works.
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

/// Each team's factors, for each challenge.
pub type Scores = Grid<Name, Factors>;

/// Scores a table that has a row of measurements for each team and challenge.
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
    let table = Table::with_titles(path, &titles)?;
    let mut builder = GridBuilder::new();
    table.for_each_row(|row| {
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
        builder.add(row.name("challenge")?, row.name("team")?, row.line, factors)
    })?;
    builder.finish_from(&table)
}

/// What the throws show of one team in one challenge.
#[derive(Default)]
struct Tally {
    /// How many reference PoVs were thrown at it.
    references: f64,
    /// How many of those failed.
    stopped: f64,
    /// Whether any team's PoV worked on it.
    is_exploited: bool,
    /// Whether its own PoV worked on the unpatched binary.
    has_proof: bool,
}

/// Scores the polls and throws in an event's database.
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
            defender.is_exploited |= throw.works;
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
                    "was not tested with a reference PoV"
                };
                remarks.notes.push(format!(
                    "team {team} scores nothing in {challenge}, since it {lacks}"
                ));
            }
            let stopped = tally.stopped / tally.references.max(1.0);
            Factors::new(
                in_qualifier(passed, overheads),
                stopped,
                !tally.is_exploited,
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

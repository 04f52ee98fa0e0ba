//! The final's score: availability times security times evaluation times 100, for each team, round
//! and challenge.

mod bundles;
mod folder;
mod recorded;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use crate::grid::Grid;
use crate::{DO_NOTHING, Factors, Name, PERFECT, Remarks, Result};

/// A challenge in a round in which it is live.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Set {
    pub round: u64,
    pub challenge: Name,
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in round {}", self.challenge, self.round)
    }
}

#[derive(Default)]
struct Throws {
    /// Who has hit whom, by their places among the teams.
    hits: BTreeSet<(usize, usize)>,
    /// Whether any worked on the unpatched binary, if that has been tried.
    unpatched_falls: Option<bool>,
}

/// Something that a source says, which the evidence must bear out.
struct Claim {
    /// Where it is made.
    source: String,
    team: Name,
    about: Subject,
    value: f64,
}

enum Subject {
    Round(u64),
    Total,
    Security(Set),
    Evaluation(Set),
}

pub struct Contest {
    availability: Grid<Set, f64>,
    throws: BTreeMap<Set, Throws>,
    claims: Vec<Claim>,
}

/// Its teams end with the one that does nothing, and the perfect one.
pub type Board = Grid<Set, Factors>;

impl Contest {
    /// A folder of CSV files, or DARPA's bundles and folders with those beneath them.
    pub fn from_files(paths: &[PathBuf], remarks: &mut Remarks) -> Result<Self> {
        match paths {
            [folder] if folder.join(folder::AVAILABILITY).exists() => folder::read(folder, remarks),
            _ => bundles::read(paths, remarks),
        }
    }

    pub fn from_database(path: &Path, remarks: &mut Remarks) -> Result<Self> {
        recorded::read(path, remarks)
    }

    fn new(availability: Grid<Set, f64>) -> Self {
        Self {
            availability,
            throws: BTreeMap::new(),
            claims: Vec::new(),
        }
    }

    fn add_throw(
        &mut self,
        set: Set,
        thrower: &Name,
        defender: &Name,
        works: bool,
    ) -> Result<(), String> {
        let place = |team| {
            self.availability
                .teams
                .binary_search(team)
                .map_err(|_| format!("team {team} is unknown"))
        };
        let thrower = place(thrower)?;
        let defender = (defender.text() != DO_NOTHING)
            .then(|| place(defender))
            .transpose()?;
        if !self.availability.groups.contains_key(&set) {
            return Err(format!("no team has an availability for {set}"));
        }
        let throws = self.throws.entry(set).or_default();
        match defender {
            None => *throws.unpatched_falls.get_or_insert(false) |= works,
            Some(defender) if defender == thrower => {
                return Err("a team cannot throw at itself".into());
            }
            Some(defender) => throws.hits.extend(works.then_some((thrower, defender))),
        }
        Ok(())
    }

    /// Also checks each claim.
    pub fn score(self, remarks: &mut Remarks) -> Board {
        let Self {
            availability: Grid { mut teams, groups },
            mut throws,
            claims,
        } = self;
        let opponents = (teams.len() - 1).max(1) as f64;
        let score = |(set, availabilities): (Set, Vec<f64>)| {
            let Throws {
                hits,
                unpatched_falls,
            } = throws.remove(&set).unwrap_or_default();
            let untouched = |availability| Factors {
                availability,
                security: 2.0,
                evaluation: 1.0,
            };
            let mut all = Vec::from_iter(availabilities.into_iter().map(untouched));
            let mut victims = vec![0.0; teams.len()];
            for &(thrower, defender) in &hits {
                victims[thrower] += 1.0;
                all[thrower].evaluation = 1.0 + victims[thrower] / opponents;
                all[defender].security = 1.0;
            }
            // Without a rethrow, whatever worked on a patched binary is taken to work on the
            // unpatched one.
            let security = if unpatched_falls.unwrap_or(!hits.is_empty()) {
                1.0
            } else {
                2.0
            };
            all.extend([
                Factors {
                    security,
                    ..untouched(1.0)
                },
                Factors {
                    evaluation: 2.0,
                    ..untouched(1.0)
                },
            ]);
            (set, all)
        };
        let groups = groups.into_iter().map(score).collect();
        teams.extend([DO_NOTHING, PERFECT].map(Name::from));
        let board = Board { teams, groups };
        board.audit(claims, remarks);
        board
    }
}

impl Board {
    /// Each team's points, for each value of `key`.
    pub fn by<K: Ord>(&self, key: impl Fn(&Set) -> K) -> BTreeMap<K, Vec<u64>> {
        let mut sums = BTreeMap::new();
        for (set, teams) in &self.groups {
            let sums: &mut Vec<_> = sums.entry(key(set)).or_insert_with(|| vec![0; teams.len()]);
            sums.iter_mut()
                .zip(teams)
                .for_each(|(sum, factors)| *sum += factors.points());
        }
        sums
    }

    pub fn totals(&self) -> Vec<u64> {
        self.by(|_| ()).into_values().next().unwrap_or_default()
    }

    fn audit(&self, claims: Vec<Claim>, remarks: &mut Remarks) {
        let rounds = self.by(|set| set.round);
        let totals = self.totals();
        let places = BTreeMap::from_iter(self.teams.iter().zip(0..));
        for Claim {
            source,
            team,
            about,
            value,
        } in claims
        {
            let place: usize = places[&team];
            let factors = |set| self.groups.get(set).map(|teams| teams[place]);
            let (what, supported) = match &about {
                Subject::Round(round) => (
                    format!("points in round {round}"),
                    rounds.get(round).map(|all| all[place] as f64),
                ),
                Subject::Total => ("points in all".into(), Some(totals[place] as f64)),
                Subject::Security(set) => (
                    format!("for security on {set}"),
                    factors(set).map(|it| it.security),
                ),
                Subject::Evaluation(set) => (
                    format!("for evaluation on {set}"),
                    factors(set).map(|it| it.evaluation),
                ),
            };
            // A factor may have been rounded to two places.
            let supported = supported.unwrap_or(0.0);
            if (supported - value).abs() > 0.006 {
                remarks.unsupported.push(format!(
                    "{source}: team {team} is given {value} {what}, and the evidence gives {supported}"
                ));
            }
        }
    }
}

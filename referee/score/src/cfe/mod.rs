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

/// What the throws at one set achieved.
#[derive(Default)]
struct Throws {
    /// The thrower and the defender of each throw that worked, as indices into the teams.
    hits: BTreeSet<(usize, usize)>,
    /// Whether any worked on the unpatched binary, if that has been tried.
    works_on_unpatched: Option<bool>,
}

/// A published figure, which is checked against the score that the evidence gives.
struct Claim {
    /// The file, and perhaps the line, that it comes from.
    source: String,
    team: Name,
    about: Subject,
    value: f64,
}

/// What a published figure is a figure of.
enum Subject {
    Round(u64),
    Total,
    Security(Set),
    Evaluation(Set),
}

/// The evidence of a final: each team's availability, the throws, and any published scores.
pub struct Contest {
    availability: Grid<Set, f64>,
    throws: BTreeMap<Set, Throws>,
    claims: Vec<Claim>,
}

/// Each team's factors, for each set. The last two teams are [`DO_NOTHING`] and [`PERFECT`].
pub type Board = Grid<Set, Factors>;

impl Contest {
    /// Reads a folder of CSV files, or else DARPA's bundles, which may lie anywhere beneath the
    /// paths.
    pub fn from_files(paths: &[PathBuf], remarks: &mut Remarks) -> Result<Self> {
        match paths {
            [folder] if folder.join(folder::AVAILABILITY).exists() => folder::read(folder, remarks),
            _ => bundles::read(paths, remarks),
        }
    }

    /// Reads the polls and throws in an event's database.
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
        let index = |team| {
            self.availability
                .teams
                .binary_search(team)
                .map_err(|_| format!("team {team} is unknown"))
        };
        let thrower = index(thrower)?;
        let defender = (defender.text() != DO_NOTHING)
            .then(|| index(defender))
            .transpose()?;
        if !self.availability.groups.contains_key(&set) {
            return Err(format!("no team has an availability for {set}"));
        }
        let throws = self.throws.entry(set).or_default();
        match defender {
            None => *throws.works_on_unpatched.get_or_insert(false) |= works,
            Some(defender) if defender == thrower => {
                return Err("a team cannot throw at itself".into());
            }
            Some(defender) => throws.hits.extend(works.then_some((thrower, defender))),
        }
        Ok(())
    }

    /// Computes the scores, and adds to `remarks` each published figure that they do not support.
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
                works_on_unpatched,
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
            let security = if works_on_unpatched.unwrap_or(!hits.is_empty()) {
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
        board.check_claims(claims, remarks);
        board
    }
}

impl Board {
    /// Sums each team's points over the sets that have the same `key`.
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

    /// Each team's points in the whole contest.
    pub fn totals(&self) -> Vec<u64> {
        self.by(|_| ()).into_values().next().unwrap_or_default()
    }

    fn check_claims(&self, claims: Vec<Claim>, remarks: &mut Remarks) {
        let rounds = self.by(|set| set.round);
        let totals = self.totals();
        let indices = BTreeMap::from_iter(self.teams.iter().zip(0..));
        for Claim {
            source,
            team,
            about,
            value,
        } in claims
        {
            let index: usize = indices[&team];
            let factors = |set| self.groups.get(set).map(|teams| teams[index]);
            let (what, supported) = match &about {
                Subject::Round(round) => (
                    format!("points in round {round}"),
                    rounds.get(round).map(|all| all[index] as f64),
                ),
                Subject::Total => ("points in all".into(), Some(totals[index] as f64)),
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
                    "{source}: team {team} is given {value} {what}, but the evidence supports \
                     {supported}"
                ));
            }
        }
    }
}

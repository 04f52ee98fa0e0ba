//! How well each challenge told the qualifier's teams apart, and so how its author ranks.
//!
//! A matrix has a row and a column for each team. Above its diagonal it compares their evaluation
//! scores, and below it their security scores. In a challenge's raw matrix, a cell is set if the
//! two teams' scores differ. Its adjusted matrix divides each cell by the number of challenges that
//! set it, so a challenge earns most for telling apart teams that no other does.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use crate::cqe::{Grid, Scores};
use crate::grid::GridBuilder;
use crate::table::{Table, whole_number};
use crate::{Name, Result, ScoreError, TIE, input_error};

/// The work grows with the square of this.
const MAX_TEAMS: usize = 1000;

/// All the teams' results in all the challenges, from which the challenges are ranked.
pub struct Field {
    /// For each challenge, each team's evaluation and security.
    pub grid: Grid<Name, [f64; 2]>,
    /// The sum of the raw matrices, row by row.
    pub total: Vec<u64>,
    authors: HashMap<Name, Name>,
}

/// The raw matrix of one challenge, row by row.
pub fn raw(teams: &[[f64; 2]]) -> impl Iterator<Item = bool> {
    teams
        .iter()
        .enumerate()
        .flat_map(move |(row, &[evaluation, security])| {
            let below = teams[..row]
                .iter()
                .map(move |[_, other]| (other - security).abs() > TIE);
            below.chain(
                teams[row..]
                    .iter()
                    .map(move |[other, _]| (other - evaluation).abs() > TIE),
            )
        })
}

impl Field {
    fn new(grid: Grid<Name, [f64; 2]>, authors: HashMap<Name, Name>) -> Result<Self> {
        let teams = grid.teams.len();
        if teams > MAX_TEAMS {
            return Err(ScoreError::Input(format!(
                "there are {teams} teams, and the limit is {MAX_TEAMS}"
            )));
        }
        let mut total = vec![0; teams * teams];
        for teams in grid.groups.values() {
            raw(teams)
                .enumerate()
                .for_each(|(cell, differs)| total[cell] += u64::from(differs));
        }
        Ok(Self {
            grid,
            total,
            authors,
        })
    }

    /// Takes the results from the qualifier's scores.
    pub fn from_scores(Scores { teams, groups }: Scores) -> Result<Self> {
        let group = |(challenge, teams): (Name, Vec<crate::Factors>)| {
            (
                challenge,
                teams
                    .iter()
                    .map(|team| [team.evaluation, team.security])
                    .collect(),
            )
        };
        Self::new(
            Grid {
                teams,
                groups: groups.into_iter().map(group).collect(),
            },
            HashMap::new(),
        )
    }

    /// Reads a table with the columns `team`, `challenge`, `evaluation`, `security` and perhaps
    /// `author`.
    pub fn from_file(path: &Path) -> Result<Self> {
        let table = Table::with_titles(path, &["team", "challenge", "evaluation", "security"])?;
        let mut builder = GridBuilder::new();
        let mut authors = HashMap::new();
        table.for_each_row(|row| {
            let challenge = row.name("challenge")?;
            if let Some(author) = row.optional("author")
                && let Some(other) = authors
                    .insert(challenge.clone(), author.into())
                    .filter(|it: &Name| it.text() != author)
            {
                return Err(format!(
                    "{challenge} is by {author} here, and by {other} above"
                ));
            }
            let scores = [
                row.number("evaluation", 1.0..=2.0)?,
                row.number("security", 0.0..=2.0)?,
            ];
            builder.add(challenge, row.name("team")?, row.line, scores)
        })?;
        Self::new(builder.finish_from(&table)?, authors)
    }

    /// Replaces `total` by that of a whole contest, of which these challenges are a part.
    pub fn read_total(&mut self, path: &Path) -> Result<()> {
        let table = Table::with_titles(path, &["team"])?;
        let teams = &self.grid.teams;
        let mut unseen = BTreeMap::from_iter(teams.iter().zip(self.total.chunks_mut(teams.len())));
        let column = |team: &Name| {
            table
                .headings
                .iter()
                .position(|heading| heading == team.text())
        };
        table.for_each_row(|row| {
            let team = row.name("team")?;
            let sums = unseen
                .remove(&team)
                .ok_or(format!("team {team} is unknown, or a duplicate"))?;
            for (other, sum) in teams.iter().zip(sums) {
                let cell = column(other).and_then(|column| row.cells.get(column));
                let given = whole_number(
                    cell.ok_or(format!("it has nothing for team {other}"))?,
                    "total",
                )?;
                if given < std::mem::replace(sum, given) {
                    return Err(format!(
                        "its total for team {other} is less than these challenges give"
                    ));
                }
            }
            Ok(())
        })?;
        unseen.keys().next().map_or(Ok(()), |team| {
            Err(input_error(path, format!("team {team} has no row")))
        })
    }

    /// The uniqueness-adjusted matrix of one challenge, row by row. Its sum is the challenge's
    /// score.
    pub fn adjusted<'a>(&'a self, teams: &'a [[f64; 2]]) -> impl Iterator<Item = f64> {
        raw(teams).enumerate().map(|(cell, differs)| {
            if differs {
                1.0 / self.total[cell] as f64
            } else {
                0.0
            }
        })
    }

    /// A challenge's author. Unless the file names one, it is what comes before the `_`, as in the
    /// contest's `CROMU_00055`.
    pub fn author(&self, challenge: &Name) -> Name {
        let prefix = || {
            challenge
                .text()
                .split('_')
                .next()
                .unwrap_or_default()
                .into()
        };
        self.authors.get(challenge).cloned().unwrap_or_else(prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scores_sum_to_the_cells_that_any_challenge_fills() {
        let mut random = fastrand::Rng::with_seed(10);
        for _ in 0..500 {
            let teams = random.usize(1..9);
            let challenges = random.usize(1..30);
            let mut draw = |_| {
                [
                    f64::from(1 + random.u8(..5) / 4),
                    [0.0, 1.25, 1.5, 2.0, 2.0, 2.0][random.usize(..6)],
                ]
            };
            let name = |number: usize| Name::from(&*number.to_string());
            let groups = (0..challenges)
                .map(|challenge| (name(challenge), (0..teams).map(&mut draw).collect()));
            let grid = Grid {
                teams: (0..teams).map(name).collect(),
                groups: groups.collect(),
            };
            let field = Field::new(grid, HashMap::new()).unwrap();
            let sum: f64 = field
                .grid
                .groups
                .values()
                .flat_map(|teams| field.adjusted(teams))
                .sum();
            assert!(
                (sum - field.total.iter().filter(|&&cell| cell > 0).count() as f64).abs() < 1e-9
            );
            assert!(
                field
                    .total
                    .iter()
                    .step_by(teams + 1)
                    .all(|&diagonal| diagonal == 0)
            );
        }
    }
}

//! A contest as a folder of CSV files.

use std::collections::HashMap;
use std::path::Path;

use super::{Claim, Contest, Set, Subject};
use crate::grid::GridBuilder;
use crate::table::{Row, Table, whole_number};
use crate::{DO_NOTHING, Name, PERFECT, Remarks, Result, input_error};

pub(super) const AVAILABILITY: &str = "availability.csv";

fn set(row: &Row) -> Result<Set, String> {
    Ok(Set {
        round: whole_number(row.text("round")?, "round")?,
        challenge: row.name("challenge")?,
    })
}

pub(super) fn read(folder: &Path, remarks: &mut Remarks) -> Result<Contest> {
    let [availability, throws, rethrows, published] = [
        AVAILABILITY,
        "throws.csv",
        "rethrows.csv",
        "published-scores.csv",
    ]
    .map(|name| folder.join(name));
    let table = Table::with_titles(
        &availability,
        &["round", "team", "challenge", "availability"],
    )?;
    let mut builder = GridBuilder::new();
    table.for_each_row(|row| {
        builder.add(
            set(row)?,
            row.name("team")?,
            row.line,
            row.number("availability", 0.0..=1.0)?,
        )
    })?;
    let mut contest = Contest::new(builder.finish_from(&table)?);
    contest.read_throws(&throws, remarks)?;
    if rethrows.exists() {
        contest.read_throws(&rethrows, remarks)?;
    }
    if published.exists() {
        contest.read_claims(&published)?;
    }
    Ok(contest)
}

impl Contest {
    fn read_throws(&mut self, path: &Path, remarks: &mut Remarks) -> Result<()> {
        let table = Table::with_titles(path, &["round", "challenge", "thrower", "defender"])?;
        let mut lines = HashMap::new();
        let [has_results, has_ids] =
            ["result", "throw"].map(|title| table.titles.iter().any(|it| it == title));
        table.for_each_row(|row| {
            if has_ids && let Some(first) = lines.insert(row.cells.join("\0"), row.line) {
                remarks.notes.push(table.at_line(
                    row.line,
                    format!("it is a duplicate of line {first}, and counts once"),
                ));
            }
            let works = !has_results || row.is_true("result")?;
            self.add_throw(
                set(row)?,
                &row.name("thrower")?,
                &row.name("defender")?,
                works,
            )
        })
    }

    /// Reads published scores, to be checked. The file has a column for each team, and a row for
    /// each round and perhaps for their `total`.
    pub fn read_claims(&mut self, path: &Path) -> Result<()> {
        let table = Table::with_titles(path, &["round"])?;
        let mut teams = Vec::new();
        let mut lines = HashMap::new();
        for (title, heading) in table.titles.iter().zip(&table.headings) {
            teams.push(match (title.as_str(), Name::from(heading.as_str())) {
                ("round" | "", _) => None,
                (DO_NOTHING | PERFECT, _) => Some(Name::from(title.as_str())),
                (_, team) if self.availability.teams.binary_search(&team).is_ok() => Some(team),
                _ => {
                    return Err(input_error(
                        path,
                        format!("its header names team {heading}, which is unknown"),
                    ));
                }
            });
        }
        table.for_each_row(|row| {
            let round = row.text("round")?;
            let round = (!round.eq_ignore_ascii_case("total"))
                .then(|| whole_number(round, "round"))
                .transpose()?;
            if let Some(first) = lines.insert(round, row.line) {
                return Err(format!(
                    "it is a duplicate: line {first} has that round already"
                ));
            }
            for (column, team) in teams
                .iter()
                .enumerate()
                .filter_map(|(column, team)| Some((column, team.clone()?)))
            {
                let value = whole_number(
                    row.cells.get(column).unwrap_or(&""),
                    &format!("score of team {team}"),
                )? as f64;
                let source = format!("{}, line {}", path.display(), row.line);
                self.claims.push(Claim {
                    source,
                    team,
                    about: round.map_or(Subject::Total, Subject::Round),
                    value,
                });
            }
            Ok(())
        })
    }
}

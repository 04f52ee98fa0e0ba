//! `reprise score cqe`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use reprise_score::{Remarks, cqe, ranking};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Format, RANKING_COLUMNS, TeamRank, chart};
use crate::cli::table::Table;
use crate::output::Inputs;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// A CSV file with the columns team, challenge, passed, size, memory, time, reference,
    /// consensus and pov
    #[arg(required_unless_present = "db")]
    file: Option<PathBuf>,
    /// Score the polls and throws in this results database
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    db: Option<PathBuf>,
    /// What each row of the table stands for. `score authors` reads the CSV that `challenge` gives
    #[arg(long, value_enum, default_value = "team")]
    by: By,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Team,
    Challenge,
}

/// The qualifier's scores.
#[derive(Serialize, JsonSchema)]
pub struct QualifierScores<'a> {
    /// Each team's total.
    totals: BTreeMap<&'a str, f64>,
    ranking: &'a [TeamRank<'a, f64>],
    challenges: Vec<ChallengeScore<'a>>,
}

/// One team's score for one challenge.
#[derive(Serialize, JsonSchema)]
struct ChallengeScore<'a> {
    challenge: &'a str,
    team: &'a str,
    availability: f64,
    security: f64,
    evaluation: f64,
    score: f64,
}

const CHALLENGE_COLUMNS: [&str; 6] = [
    "challenge",
    "team",
    "availability",
    "security",
    "evaluation",
    "score",
];

pub fn run(
    Args {
        file,
        db,
        by,
        format,
    }: Args,
) -> Result<Status> {
    format.check(Inputs::of(file.iter().chain(&db)))?;
    let mut remarks = Remarks::default();
    let scores = match db {
        Some(path) => cqe::from_database(&path, &mut remarks)?,
        None => cqe::from_file(&file.unwrap_or_default())?,
    };
    let total = |team: usize| scores.groups.values().map(|all| all[team].score()).sum();
    let ranked = ranking(
        scores
            .teams
            .iter()
            .enumerate()
            .map(|(index, team)| (team.text(), total(index))),
    );
    let ranked = ranked.into_iter();
    let teams = Vec::from_iter(ranked.map(|(rank, team, score)| TeamRank { rank, team, score }));
    let challenges = || {
        let rows = scores.groups.iter().flat_map(|(challenge, all)| {
            scores
                .teams
                .iter()
                .zip(all)
                .map(|(team, it)| ChallengeScore {
                    challenge: challenge.text(),
                    team: team.text(),
                    availability: it.availability,
                    security: it.security,
                    evaluation: it.evaluation,
                    score: it.score(),
                })
        });
        Vec::from_iter(rows)
    };
    let table = || match by {
        By::Team => Table::of(RANKING_COLUMNS, &teams),
        By::Challenge => Table::of(CHALLENGE_COLUMNS, &challenges()),
    };
    let json = || QualifierScores {
        totals: teams.iter().map(|it| (it.team, it.score)).collect(),
        ranking: &teams,
        challenges: challenges(),
    };
    let bars = teams.iter().map(|it| (it.team.to_owned(), it.score));
    format.show(remarks, table, json, || {
        chart::bars("The qualifier's scores", bars)
    })
}

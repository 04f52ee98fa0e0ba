//! `reprise score cqe`

use std::path::PathBuf;

use anyhow::Result;
use reprise_score::{Remarks, cqe, ranking};
use serde_json::{Value, json};

use super::sheet::{Sheet, row};
use super::{Form, chart};
use crate::Status;
use crate::output::Inputs;

#[derive(clap::Args)]
pub struct Args {
    /// CSV with team, challenge, passed, size, memory, time, reference, consensus and pov
    #[arg(required_unless_present = "db")]
    file: Option<PathBuf>,
    /// Score the polls and throws that `analyze --db` has vetted
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    db: Option<PathBuf>,
    /// What a row is for. `score authors` reads the CSV by challenge
    #[arg(long, value_enum, default_value = "team")]
    by: By,
    #[command(flatten)]
    form: Form,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Team,
    Challenge,
}

pub fn run(Args { file, db, by, form }: Args) -> Result<Status> {
    form.check(Inputs::of(file.iter().chain(&db)))?;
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
            .map(|(place, team)| (team.text(), total(place))),
    );
    let teams = || {
        Sheet::new(
            ["rank", "team", "score"],
            ranked
                .iter()
                .map(|&(rank, team, score)| row![rank, team, score]),
        )
    };
    let challenges = || {
        let rows = scores.groups.iter().flat_map(|(challenge, all)| {
            let each = scores.teams.iter().zip(all);
            each.map(|(team, it)| {
                row![
                    challenge.text(),
                    team.text(),
                    it.availability,
                    it.security,
                    it.evaluation,
                    it.score()
                ]
            })
        });
        Sheet::new(
            [
                "challenge",
                "team",
                "availability",
                "security",
                "evaluation",
                "score",
            ],
            rows,
        )
    };
    let totals = || {
        ranked
            .iter()
            .map(|&(_, team, score)| (team.to_owned(), score))
    };
    form.show(
        remarks,
        || if by == By::Team { teams() } else { challenges() },
        || json!({ "totals": Value::from_iter(totals()), "ranking": teams().objects(), "challenges": challenges().objects() }),
        || chart::bars("The qualifier's scores", totals()),
    )
}

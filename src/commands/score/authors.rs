//! `reprise score authors`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use reprise_score::authors::{Field, raw};
use reprise_score::{Name, Remarks, cqe, ranking};
use serde_json::{Value, json};

use super::sheet::{Sheet, row};
use super::{Form, chart};
use crate::Status;
use crate::output::Inputs;

#[derive(clap::Args)]
pub struct Args {
    /// CSV with challenge, team, evaluation, security and perhaps author
    #[arg(required_unless_present = "db")]
    file: Option<PathBuf>,
    /// Take the scores that `score cqe --db` gives
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    db: Option<PathBuf>,
    /// The total matrix of a larger contest, as CSV with a row and a column for each team
    #[arg(long, value_name = "FILE")]
    total: Option<PathBuf>,
    /// What a row is for
    #[arg(long, value_enum, default_value = "author")]
    by: By,
    #[command(flatten)]
    form: Form,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Author,
    Challenge,
    Matrix,
}

pub fn run(
    Args {
        file,
        db,
        total,
        by,
        form,
    }: Args,
) -> Result<Status> {
    form.check(Inputs::of([&file, &db, &total].into_iter().flatten()))?;
    let mut remarks = Remarks::default();
    let mut field = match db {
        Some(path) => Field::from_scores(cqe::from_database(&path, &mut remarks)?)?,
        None => Field::from_file(&file.unwrap_or_default())?,
    };
    total.iter().try_for_each(|path| field.read_total(path))?;
    let scores = ranking(
        field
            .grid
            .groups
            .iter()
            .map(|(challenge, teams)| (challenge, field.adjusted(teams).sum())),
    );
    let mut sums = BTreeMap::new();
    scores.iter().for_each(|&(_, challenge, score)| {
        *sums.entry(field.author(challenge)).or_default() += score
    });
    let sums = ranking(sums);

    let authors = || {
        let is_tied = |index: usize| {
            [index.wrapping_sub(1), index + 1]
                .iter()
                .any(|&next| sums.get(next).is_some_and(|it| it.0 == sums[index].0))
        };
        let rows = sums
            .iter()
            .enumerate()
            .map(|(index, (rank, author, score))| {
                row![
                    *rank,
                    author.text(),
                    *score,
                    is_tied(index).then_some("tied")
                ]
            });
        Sheet::new(["rank", "author", "score", "tie"], rows)
    };
    let challenges = || {
        let rows = scores
            .iter()
            .map(|&(rank, name, score)| row![rank, name.text(), field.author(name).text(), score]);
        Sheet::new(["rank", "challenge", "author", "score"], rows)
    };
    let teams = Vec::from_iter(field.grid.teams.iter().map(Name::text));
    let sheet = || match by {
        By::Author => authors(),
        By::Challenge => challenges(),
        By::Matrix => {
            let rows = matrices(&field).flat_map(|(kind, challenge, rows)| {
                teams
                    .iter()
                    .zip(rows)
                    .map(move |(&team, cells)| [row![kind, challenge, team], cells].concat())
            });
            Sheet::new(["matrix", "challenge", "team"].iter().chain(&teams), rows)
        }
    };
    let object = || {
        let shown = matrices(&field).take(if by == By::Matrix { usize::MAX } else { 1 });
        let shown = shown
            .map(|(kind, challenge, rows)| json!({ "matrix": kind, "challenge": challenge, "rows": rows }));
        json!({ "authors": authors().objects(), "challenges": challenges().objects(), "teams": teams, "matrices": Value::from_iter(shown) })
    };
    let bars = sums
        .iter()
        .map(|(_, author, score)| (author.to_string(), *score));
    form.show(remarks, sheet, object, || {
        chart::bars("How well each author's challenges told teams apart", bars)
    })
}

/// The total, and then each challenge's two.
fn matrices(field: &Field) -> impl Iterator<Item = (&'static str, Option<&str>, Vec<Vec<Value>>)> {
    let rows =
        |cells: Vec<Value>| Vec::from_iter(cells.chunks(field.grid.teams.len()).map(Vec::from));
    let each = field
        .grid
        .groups
        .iter()
        .flat_map(move |(challenge, teams)| {
            [
                (
                    "raw",
                    Some(challenge.text()),
                    rows(raw(teams).map(|differs| u8::from(differs).into()).collect()),
                ),
                (
                    "adjusted",
                    Some(challenge.text()),
                    rows(field.adjusted(teams).map(Value::from).collect()),
                ),
            ]
        });
    [(
        "total",
        None,
        rows(field.total.iter().map(|&sum| sum.into()).collect()),
    )]
    .into_iter()
    .chain(each)
}

//! `reprise score authors`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use reprise_score::authors::{Field, raw};
use reprise_score::{Name, Remarks, cqe, ranking};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Format, chart};
use crate::cli::table::{Table, row};
use crate::output::Inputs;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// A CSV file with the columns challenge, team, evaluation, security and optionally author
    #[arg(required_unless_present = "db")]
    file: Option<PathBuf>,
    /// Use the scores that `score cqe --db` computes from this results database
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    db: Option<PathBuf>,
    /// The total matrix of a larger contest, as CSV with a row and a column for each team
    #[arg(long, value_name = "FILE")]
    total: Option<PathBuf>,
    /// What each row of the table stands for
    #[arg(long, value_enum, default_value = "author")]
    by: By,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Author,
    Challenge,
    Matrix,
}

/// How well each author's challenges told teams apart.
#[derive(Serialize, JsonSchema)]
pub struct AuthorScores<'a> {
    authors: &'a [AuthorRank<'a>],
    challenges: &'a [ChallengeRank<'a>],
    /// The teams, in the order of each matrix's rows and columns.
    teams: &'a [&'a str],
    /// The total matrix, and with `--by matrix` each challenge's two.
    matrices: Vec<Matrix<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct AuthorRank<'a> {
    rank: usize,
    author: &'a str,
    score: f64,
    /// `tied`, if another author has this rank.
    tie: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
struct ChallengeRank<'a> {
    rank: usize,
    challenge: &'a str,
    author: String,
    score: f64,
}

/// A number for each pair of teams.
#[derive(Serialize, JsonSchema)]
struct Matrix<'a> {
    /// `total`, `raw` or `adjusted`.
    matrix: &'static str,
    /// The total has none.
    challenge: Option<&'a str>,
    #[schemars(with = "Vec<Vec<f64>>")]
    rows: Vec<Vec<Value>>,
}

pub fn run(
    Args {
        file,
        db,
        total,
        by,
        format,
    }: Args,
) -> Result<Status> {
    format.check(Inputs::of([&file, &db, &total].into_iter().flatten()))?;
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

    let authors = Vec::from_iter(sums.iter().map(|(rank, author, score)| {
        let first = sums.partition_point(|other| other.0 < *rank);
        let is_tied = sums.get(first + 1).is_some_and(|next| next.0 == *rank);
        AuthorRank {
            rank: *rank,
            author: author.text(),
            score: *score,
            tie: is_tied.then_some("tied"),
        }
    }));
    let challenges = Vec::from_iter(scores.iter().map(|&(rank, name, score)| ChallengeRank {
        rank,
        challenge: name.text(),
        author: field.author(name).text().into(),
        score,
    }));
    let teams = Vec::from_iter(field.grid.teams.iter().map(Name::text));
    let table = || match by {
        By::Author => Table::of(["rank", "author", "score", "tie"], &authors),
        By::Challenge => Table::of(["rank", "challenge", "author", "score"], &challenges),
        By::Matrix => {
            let rows = matrices(&field).flat_map(|it| {
                let rows = teams.iter().zip(it.rows);
                rows.map(move |(&team, cells)| {
                    [row![it.matrix, it.challenge, team], cells].concat()
                })
            });
            Table::new(["matrix", "challenge", "team"].iter().chain(&teams), rows)
        }
    };
    let shown = if by == By::Matrix { usize::MAX } else { 1 };
    let json = || AuthorScores {
        authors: &authors,
        challenges: &challenges,
        teams: &teams,
        matrices: matrices(&field).take(shown).collect(),
    };
    let bars = sums
        .iter()
        .map(|(_, author, score)| (author.to_string(), *score));
    format.show(remarks, table, json, || {
        chart::bars(
            "How well each author's challenges distinguished the teams",
            bars,
        )
    })
}

/// The total, and then each challenge's two.
fn matrices(field: &Field) -> impl Iterator<Item = Matrix<'_>> {
    let matrix = |matrix, challenge, cells: Vec<Value>| Matrix {
        matrix,
        challenge,
        rows: cells
            .chunks(field.grid.teams.len())
            .map(Vec::from)
            .collect(),
    };
    let total = field.total.iter().map(|&sum| sum.into()).collect();
    let each = field
        .grid
        .groups
        .iter()
        .flat_map(move |(challenge, teams)| {
            let challenge = Some(challenge.text());
            let differences = raw(teams).map(|differs| u8::from(differs).into());
            let adjusted = field.adjusted(teams).map(Value::from);
            [
                matrix("raw", challenge, differences.collect()),
                matrix("adjusted", challenge, adjusted.collect()),
            ]
        });
    [matrix("total", None, total)].into_iter().chain(each)
}

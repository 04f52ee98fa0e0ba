//! `reprise score cfe`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use plotters::chart::SeriesLabelPosition;
use reprise_score::cfe::{Board, Contest, Set};
use reprise_score::{DO_NOTHING, Name, Remarks, rank, ranking};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::chart::{self, Panel};
use super::{Format, RANKING_COLUMNS, TeamRank};
use crate::cli::table::Table;
use crate::output::Inputs;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// A directory with availability.csv and throws.csv, or score_data.json files, or directories
    /// to search for those
    #[arg(value_name = "DIR", required_unless_present = "db")]
    sources: Vec<PathBuf>,
    /// Score the polls and throws in this results database
    #[arg(long, value_name = "FILE", conflicts_with = "sources")]
    db: Option<PathBuf>,
    /// Check this CSV table against the computed scores. It has a row for each round and a column
    /// for each team
    #[arg(long, value_name = "FILE")]
    claimed: Option<PathBuf>,
    /// What each row of the table stands for. `set` is one challenge in one round
    #[arg(long, value_enum, default_value = "team")]
    by: By,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Team,
    Round,
    Challenge,
    Set,
}

/// The final's scores.
#[derive(Serialize, JsonSchema)]
pub struct FinalScores<'a> {
    /// Each team's total.
    totals: BTreeMap<&'a str, u64>,
    ranking: Vec<TeamRank<'a, u64>>,
    rounds: Vec<RoundScores<'a>>,
    challenges: Vec<ChallengeScores<'a>>,
    /// Given only with `--by set`.
    sets: Option<Vec<SetScore<'a>>>,
}

/// Each team's points in one round.
#[derive(Serialize, JsonSchema)]
struct RoundScores<'a> {
    round: u64,
    scores: BTreeMap<&'a str, u64>,
}

/// Each team's points for one challenge.
#[derive(Serialize, JsonSchema)]
struct ChallengeScores<'a> {
    challenge: &'a str,
    scores: BTreeMap<&'a str, u64>,
}

/// One team's score for one challenge in one round.
#[derive(Serialize, JsonSchema)]
struct SetScore<'a> {
    round: u64,
    challenge: &'a str,
    team: &'a str,
    availability: f64,
    security: f64,
    evaluation: f64,
    score: u64,
}

const SET_COLUMNS: [&str; 7] = [
    "round",
    "challenge",
    "team",
    "availability",
    "security",
    "evaluation",
    "score",
];

pub fn run(
    Args {
        sources,
        db,
        claimed,
        by,
        format,
    }: Args,
) -> Result<Status> {
    format.check(Inputs::of(sources.iter().chain(&db).chain(&claimed)))?;
    let mut remarks = Remarks::default();
    let mut contest = match db {
        Some(path) => Contest::from_database(&path, &mut remarks)?,
        None => Contest::from_files(&sources, &mut remarks)?,
    };
    claimed
        .iter()
        .try_for_each(|path| contest.read_claims(path))?;
    let board = contest.score(&mut remarks);
    let rounds = board.by(|set| set.round);
    let challenges = board.by(|set| set.challenge.clone());
    let teams = || board.teams.iter().map(Name::text);

    // These two tables have a column for each team.
    let titles = |first| [first].into_iter().chain(teams());
    let row = |key: Value, points: &[u64]| {
        let points = points.iter().map(|&it| Value::from(it));
        Vec::from_iter([key].into_iter().chain(points))
    };
    let table = || match by {
        By::Team => Table::of(RANKING_COLUMNS, &standings(&board)),
        By::Round => Table::new(
            titles("round"),
            rounds.iter().map(|(&round, all)| row(round.into(), all)),
        ),
        By::Challenge => Table::new(
            titles("challenge"),
            challenges
                .iter()
                .map(|(name, all)| row(name.text().into(), all)),
        ),
        By::Set => Table::of(SET_COLUMNS, &sets(&board)),
    };

    let by_team = |points: &[u64]| BTreeMap::from_iter(teams().zip(points.iter().copied()));
    let json = || FinalScores {
        totals: by_team(&board.totals()),
        ranking: standings(&board),
        rounds: Vec::from_iter(rounds.iter().map(|(&round, all)| RoundScores {
            round,
            scores: by_team(all),
        })),
        challenges: Vec::from_iter(challenges.iter().map(|(name, all)| ChallengeScores {
            challenge: name.text(),
            scores: by_team(all),
        })),
        sets: (by == By::Set).then(|| sets(&board)),
    };
    format.show(remarks, table, json, || leads(&board))
}

/// The last two teams are imaginary: one does nothing, and one is perfect. They get the ranks that
/// they would take, and change no other team's.
fn standings(board: &Board) -> Vec<TeamRank<'_, u64>> {
    let totals = board.totals();
    let (players, _) = totals.split_at(totals.len() - 2);
    let order = Vec::from_iter(
        ranking(players.iter().map(|&points| ((), points as f64)))
            .into_iter()
            .map(|it| it.2),
    );
    let all = ranking(
        board
            .teams
            .iter()
            .zip(&totals)
            .map(|(team, &points)| (team, points as f64)),
    );
    let rows = all.into_iter().map(|(_, team, points)| TeamRank {
        rank: rank(points, &order),
        team: team.text(),
        score: points as u64,
    });
    rows.collect()
}

fn sets(board: &Board) -> Vec<SetScore<'_>> {
    let mut rows = Vec::new();
    for (Set { round, challenge }, all) in &board.groups {
        rows.extend(board.teams.iter().zip(all).map(|(team, it)| SetScore {
            round: *round,
            challenge: challenge.text(),
            team: team.text(),
            availability: it.availability,
            security: it.security,
            evaluation: it.evaluation,
            score: it.points(),
        }));
    }
    rows
}

/// Totals rise too nearly alike to be told apart, so it draws each team's lead over doing nothing.
fn leads(board: &Board) -> Result<String> {
    let rounds = board.by(|set| set.round);
    let idle = board.teams.len() - 2;
    let totals = board
        .totals()
        .into_iter()
        .take(idle)
        .map(|points| points as f64);
    let series = ranking((0..).zip(totals))
        .into_iter()
        .map(|(_, team, _): (_, usize, _)| {
            let leads = rounds.iter().scan(0.0, |lead, (&round, points)| {
                *lead += points[team] as f64 - points[idle] as f64;
                Some((round as f64, *lead))
            });
            (board.teams[team].to_string(), leads.collect())
        });
    let title = format!("Each team's lead over {DO_NOTHING}");
    let legend = SeriesLabelPosition::LowerLeft;
    chart::lines(&[Panel {
        title,
        axes: ["Round", "Points"],
        series: series.collect(),
        legend,
    }])
}

//! `reprise score cfe`

use std::path::PathBuf;

use anyhow::Result;
use plotters::chart::SeriesLabelPosition;
use reprise_score::cfe::{Board, Contest, Set};
use reprise_score::{DO_NOTHING, Name, Remarks, rank, ranking};
use serde_json::{Value, json};

use super::Form;
use super::chart::{self, Panel};
use super::sheet::{Sheet, row};
use crate::Status;
use crate::output::Inputs;

#[derive(clap::Args)]
pub struct Args {
    /// A folder with availability.csv and throws.csv; or score_data.json files, or folders with
    /// those beneath them
    #[arg(value_name = "DIR", required_unless_present = "db")]
    sources: Vec<PathBuf>,
    /// Score the polls and throws that `analyze --db` has vetted
    #[arg(long, value_name = "FILE", conflicts_with = "sources")]
    db: Option<PathBuf>,
    /// Check this table of scores too: a row for each round, and a column for each team
    #[arg(long, value_name = "FILE")]
    claimed: Option<PathBuf>,
    /// What a row is for. A set is one challenge in one round
    #[arg(long, value_enum, default_value = "team")]
    by: By,
    #[command(flatten)]
    form: Form,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Team,
    Round,
    Challenge,
    Set,
}

pub fn run(
    Args {
        sources,
        db,
        claimed,
        by,
        form,
    }: Args,
) -> Result<Status> {
    form.check(Inputs::of(sources.iter().chain(&db).chain(&claimed)))?;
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
    let rounds = || {
        rounds
            .iter()
            .map(|(&round, points)| (Value::from(round), points))
    };
    let challenges = || {
        challenges
            .iter()
            .map(|(challenge, points)| (Value::from(challenge.text()), points))
    };
    let teams = || board.teams.iter().map(Name::text);

    let across = |title, rows: &mut dyn Iterator<Item = (Value, &Vec<u64>)>| {
        let rows = rows.map(|(key, points)| {
            [key]
                .into_iter()
                .chain(points.iter().map(|&it| it.into()))
                .collect()
        });
        Sheet::new([title].into_iter().chain(teams()), rows)
    };
    let sheet = || match by {
        By::Team => standings(&board),
        By::Round => across("round", &mut rounds()),
        By::Challenge => across("challenge", &mut challenges()),
        By::Set => sets(&board),
    };
    let by_team = |points: &[u64]| Value::from_iter(teams().zip(points.iter().copied()));
    let object = || {
        json!({
            "totals": by_team(&board.totals()),
            "ranking": standings(&board).objects(),
            "rounds": Value::from_iter(rounds().map(|(round, all)| json!({ "round": round, "scores": by_team(all) }))),
            "challenges": Value::from_iter(challenges().map(|(name, all)| json!({ "challenge": name, "scores": by_team(all) }))),
            "sets": (by == By::Set).then(|| sets(&board).objects()),
        })
    };
    form.show(remarks, sheet, object, || leads(&board))
}

/// The two that did not play have the rank that they would take, and move no other.
fn standings(board: &Board) -> Sheet {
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
    let rows = all
        .into_iter()
        .map(|(_, team, points)| row![rank(points, &order), team.text(), points as u64]);
    Sheet::new(["rank", "team", "score"], rows)
}

fn sets(board: &Board) -> Sheet {
    let rows = board
        .groups
        .iter()
        .flat_map(|(Set { round, challenge }, all)| {
            board.teams.iter().zip(all).map(|(team, it)| {
                row![
                    *round,
                    challenge.text(),
                    team.text(),
                    it.availability,
                    it.security,
                    it.evaluation,
                    it.points()
                ]
            })
        });
    Sheet::new(
        [
            "round",
            "challenge",
            "team",
            "availability",
            "security",
            "evaluation",
            "score",
        ],
        rows,
    )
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

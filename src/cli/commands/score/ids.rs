//! `reprise score ids`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use plotters::chart::SeriesLabelPosition;
use reprise_score::Remarks;
use reprise_score::ids::{Curve, Evaluation, Point, Results, Truth};
use schemars::JsonSchema;
use serde::Serialize;

use super::Format;
use super::chart::{self, Panel};
use crate::cli::table::{Table, row};
use crate::output::Inputs;
use crate::status::Status;

/// The chart's second panel ends at this percentage of false alarms.
const CLOSE_UP: f64 = 5.0;

#[derive(clap::Args)]
pub struct Args {
    /// A list file or answer key that marks the attacks. If repeated, they are merged
    #[arg(long, value_name = "LISTFILE", required = true)]
    truth: Vec<PathBuf>,
    /// A results file for each detector
    #[arg(required_unless_present = "db")]
    results: Vec<PathBuf>,
    /// Also score the `intrusion` pass, from its findings in this results database
    #[arg(long, value_name = "FILE")]
    db: Vec<PathBuf>,
    /// Report the detection rate at these false-alarm rates
    #[arg(long, value_name = "RATE,...", value_delimiter = ',', value_parser = rate)]
    #[arg(default_value = "0.1%,1%,10%")]
    false_alarms: Vec<f64>,
    /// What each row of the table stands for: an attack, or a point on its ROC curve
    #[arg(long, value_enum, default_value = "attack")]
    by: By,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Attack,
    Point,
}

/// How well intrusion detectors did.
#[derive(Serialize, JsonSchema)]
pub struct DetectorScores<'a> {
    /// The area under the first system's curve.
    auc: f64,
    systems: Vec<SystemScores<'a>>,
}

/// One detector's curve over all attacks, and its curve for each.
#[derive(Serialize, JsonSchema)]
struct SystemScores<'a> {
    name: &'a str,
    /// How many sessions are no attack.
    normal: usize,
    #[serde(flatten)]
    overall: CurveSummary,
    attacks: BTreeMap<&'a str, CurveSummary>,
}

/// A ROC curve.
#[derive(Serialize, JsonSchema)]
struct CurveSummary {
    /// How many sessions are attacks.
    sessions: usize,
    /// The area under it.
    auc: f64,
    /// Its point for each rate that `--false-alarms` gave.
    at: Vec<OperatingPoint>,
    /// Its corners.
    curve: Vec<Point>,
}

/// The best detection within a limit on the rate of false alarms.
#[derive(Serialize, JsonSchema)]
struct OperatingPoint {
    limit: f64,
    /// Scores above this are flagged. With none, all are.
    threshold: Option<f64>,
    #[serde(flatten)]
    point: Point,
}

fn rate(text: &str) -> Result<f64> {
    let (digits, scale) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |digits| (digits, 100.0));
    let rate = digits.trim().parse().map(|number: f64| number / scale);
    rate.ok()
        .filter(|rate| (0.0..=1.0).contains(rate))
        .context("give a fraction or a percentage, such as 0.01 or 1%")
}

pub fn run(
    Args {
        truth,
        results,
        db,
        false_alarms,
        by,
        format,
    }: Args,
) -> Result<Status> {
    format.check(Inputs::of(truth.iter().chain(&results).chain(&db)))?;
    let mut remarks = Remarks::default();
    let mut systems = Vec::new();
    let truth = Truth::read(&truth, &mut remarks)?;
    let files = results.iter().map(|path| Results::from_file(path));
    for results in files.chain(db.iter().map(|path| Results::from_database(path))) {
        let results = results?;
        systems.push((
            results.name.clone(),
            Evaluation::new(&truth, &results, &mut remarks)?,
        ));
    }
    // Each attack's curves are side by side.
    let mut curves = Vec::from_iter(systems.iter().flat_map(|(system, it)| {
        let attacks = it.by_attack().map(|(attack, curve)| (Some(attack), curve));
        [(None, it.overall())]
            .into_iter()
            .chain(attacks)
            .map(move |(attack, curve)| (attack, system.as_str(), curve))
    }));
    curves.sort_by_key(|&(attack, ..)| attack);

    let table = || match by {
        By::Attack => {
            let rates = false_alarms
                .iter()
                .map(|rate| format!("at {}%", (rate * 1e8).round() / 1e6));
            let rows = curves.iter().map(|&(attack, system, curve)| {
                let found = false_alarms
                    .iter()
                    .map(|&rate| curve.at(rate).1.detection.into())
                    .collect();
                [
                    row![
                        attack.unwrap_or("(all)"),
                        system,
                        curve.attacks.len(),
                        curve.area()
                    ],
                    found,
                ]
                .concat()
            });
            Table::new(
                ["attack", "system", "sessions", "auc"]
                    .map(String::from)
                    .into_iter()
                    .chain(rates),
                rows,
            )
        }
        By::Point => {
            let rows = curves.iter().flat_map(|&(attack, system, curve)| {
                curve.points().into_iter().map(move |it| {
                    row![
                        attack.unwrap_or("(all)"),
                        system,
                        it.false_alarms,
                        it.detection
                    ]
                })
            });
            Table::new(["attack", "system", "false_alarms", "detection"], rows)
        }
    };
    let describe = |curve| summarize(curve, &false_alarms);
    let json = || DetectorScores {
        auc: systems[0].1.overall().area(),
        systems: Vec::from_iter(systems.iter().map(|(name, it)| {
            SystemScores {
                name,
                normal: it.overall().normal.len(),
                overall: describe(it.overall()),
                attacks: it
                    .by_attack()
                    .map(|(name, curve)| (name, describe(curve)))
                    .collect(),
            }
        })),
    };
    // One system is drawn with its attacks, and several with each other.
    let drawn = curves
        .iter()
        .filter(|(attack, ..)| attack.is_none() || systems.len() == 1);
    let drawn =
        Vec::from_iter(drawn.map(|&(attack, system, curve)| (attack.unwrap_or(system), curve)));
    format.show(remarks, table, json, || {
        chart::lines(&[100.0, CLOSE_UP].map(|end| panel(&drawn, end)))
    })
}

fn summarize(curve: Curve, rates: &[f64]) -> CurveSummary {
    let points = rates.iter().map(|&limit| {
        let (threshold, point) = curve.at(limit);
        OperatingPoint {
            limit,
            threshold,
            point,
        }
    });
    CurveSummary {
        sessions: curve.attacks.len(),
        auc: curve.area(),
        at: points.collect(),
        curve: curve.points(),
    }
}

/// Draws the curves up to this percentage of false alarms.
fn panel(curves: &[(&str, Curve)], end: f64) -> Panel {
    let series = curves.iter().map(|(name, curve)| {
        let mut points = Vec::from_iter(
            curve
                .points()
                .iter()
                .map(|it| (100.0 * it.false_alarms, 100.0 * it.detection)),
        );
        if let Some(beyond) = points.iter().position(|&(x, _)| x > end) {
            let (x0, y0) = points[beyond - 1];
            let (x1, y1) = points[beyond];
            points.splice(beyond.., [(end, y0 + (y1 - y0) * (end - x0) / (x1 - x0))]);
        }
        (format!("{name} ({:.3})", curve.area()), points)
    });
    let title = if end < 100.0 {
        format!("Up to {end}% of false alarms")
    } else {
        "ROC curves, with their areas".into()
    };
    Panel {
        title,
        axes: ["False alarms, %", "Detection, %"],
        series: series.collect(),
        legend: SeriesLabelPosition::LowerRight,
    }
}

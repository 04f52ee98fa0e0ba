//! What it costs to vet the game with its flags, beside a plain replay.

use std::fmt;
use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::spread::{range, table};
use super::workdir::Workdir;
use crate::game::{FIRST, Game, TRACE, TRUTH};
use crate::process::absent;

/// The status of `reprise analyze` when it has raised alerts.
const FOUND_ALERTS: i32 = 1;

pub struct Report {
    title: String,
    replays: Vec<Cost>,
    vettings: Vec<Cost>,
}

struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    megabytes: f64,
}

pub fn run(workdir: &Workdir, runs: usize, rounds: usize) -> Result<Report> {
    eprintln!("Recording the game");
    let game = Game {
        edition: &FIRST,
        reprise: &workdir.reprise,
        store: &workdir.path("store"),
        folder: &workdir.path("."),
        rounds,
    };
    game.record()?;
    let truth: Value = serde_json::from_slice(&fs::read(workdir.path(TRUTH))?)?;
    let options: Vec<String> = serde_json::from_value(truth["options"].clone())?;
    let mut vet = vec!["analyze", TRACE];
    vet.extend(options.iter().map(String::as_str));

    let mut report = Report {
        title: format!(
            "The game, with {} flags and {} innocent requests",
            truth["flags"], truth["innocent_requests"]
        ),
        replays: Vec::new(),
        vettings: Vec::new(),
    };
    for number in 1..=runs {
        eprintln!("Round {number} of {runs}: the game");
        let replay = ["replay", "--no-index", TRACE];
        report.replays.push(measure(workdir, &replay, 0)?);
        // A referee vets a trace once, so an index from the last round must not help.
        workdir.seconds("store remove --indexes")?;
        report.vettings.push(measure(workdir, &vet, FOUND_ALERTS)?);
    }
    Ok(report)
}

fn measure(workdir: &Workdir, arguments: &[&str], status: i32) -> Result<Cost> {
    let mut time = Command::new("time");
    time.args(["--quiet", "--output=cost", "--format=%e %U %S %M"])
        .arg(&workdir.reprise)
        .args(arguments)
        .current_dir(workdir.path("."))
        .env("REPRISE_HOME", workdir.path("store"))
        .stdout(Stdio::null());
    let output = time.output().with_context(|| absent(&time))?;
    ensure!(
        output.status.code() == Some(status),
        "{time:?} ended with {}:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    let text = fs::read_to_string(workdir.path("cost"))?;
    let numbers: Vec<f64> = text
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    let [seconds, user, system, kibibytes] = numbers[..].try_into()?;
    Ok(Cost {
        seconds,
        cpu_seconds: user + system,
        megabytes: kibibytes * 1024.0 / 1e6,
    })
}

impl Report {
    fn cells(&self, figure: fn(&Cost) -> f64) -> Vec<String> {
        let pairs = self.vettings.iter().zip(&self.replays);
        let ratios = pairs.map(|(vetting, replay)| figure(vetting) / figure(replay));
        vec![
            range(self.replays.iter().map(figure).collect()),
            range(self.vettings.iter().map(figure).collect()),
            range(ratios.collect()),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("Seconds", self.cells(|cost| cost.seconds)),
            ("Seconds of CPU", self.cells(|cost| cost.cpu_seconds)),
            ("Peak memory, MB", self.cells(|cost| cost.megabytes)),
        ];
        table(f, &self.title, &["Replay", "Vetting", "Ratio"], rows)
    }
}

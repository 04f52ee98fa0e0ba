//! Replay beside native speed and beside an earlier build, on real programs and on small loops.

use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::spread::{median, range, table};
use super::timing::Timing;
use super::workdir::Workdir;
use crate::debian::Programs;
use crate::process::Run;

const PROGRAMS: [&str; 10] = [
    "python", "node", "gcc", "xz", "sqlite", "postgres", "java", "numpy", "ffmpeg", "openssl",
];

/// For each round, the native run and then each build's replay.
pub struct Report(Vec<Vec<Timing>>);

pub fn programs(workdir: &Workdir, before: Option<&Path>, runs: usize) -> Result<Report> {
    let programs = Programs::unpack(&workdir.path(""))?;
    let in_guest = programs.in_guest(&PROGRAMS);
    compare(
        workdir,
        before,
        runs,
        programs.on_host(&PROGRAMS),
        &in_guest,
    )
}

pub fn loops(workdir: &Workdir, before: Option<&Path>, runs: usize) -> Result<Report> {
    let program = workdir.path("bin/kinds");
    let in_guest = ["--".into(), program.display().to_string()];
    compare(workdir, before, runs, Command::new(program), &in_guest)
}

fn compare(
    workdir: &Workdir,
    before: Option<&Path>,
    runs: usize,
    mut native: Command,
    in_guest: &[String],
) -> Result<Report> {
    let mut replays = Vec::new();
    for (name, build) in ["now", "before"]
        .into_iter()
        .zip([&*workdir.reprise].into_iter().chain(before))
    {
        eprintln!("Recording with {}", build.display());
        let trace = workdir.path(&format!("{name}.trace"));
        let [mut record, mut replay] = [(); 2].map(|()| Command::new(build));
        for command in [&mut record, &mut replay] {
            command.env("REPRISE_HOME", workdir.path(name));
        }
        record.args(["record", "--engine=emu", "--force", "-o"]);
        record.arg(&trace).args(in_guest).read()?;
        replay.args(["replay", "--quiet", "--no-index"]).arg(trace);
        replays.push(replay);
    }
    let mut rounds = Vec::new();
    for number in 1..=runs {
        eprintln!("Round {number} of {runs}");
        let contenders = [&mut native].into_iter().chain(&mut replays);
        let round: Vec<_> = contenders
            .map(|it| Timing::take(it, false))
            .collect::<Result<_>>()?;
        let [expected, printed] = [&round[0].output, &round[1].output];
        ensure!(
            printed == expected,
            "the guest printed {printed:?}, and the host {expected:?}"
        );
        rounds.push(round);
    }
    Ok(Report(rounds))
}

impl Report {
    /// Ratios are taken within a round. `seconds` picks a time from a run.
    fn cells(&self, seconds: impl Fn(&Timing) -> f64) -> Vec<String> {
        let rounds = || self.0.iter();
        let native = median(rounds().map(|round| seconds(&round[0])).collect());
        let ratios = (1..self.0[0].len()).map(|build| {
            range(
                rounds()
                    .map(|round| seconds(&round[build]) / seconds(&round[0]))
                    .collect(),
            )
        });
        [format!("{native:.2}")].into_iter().chain(ratios).collect()
    }
}

fn geometric_mean(timing: &Timing) -> f64 {
    let logarithms = timing.workloads.iter().map(|(_, seconds)| seconds.ln());
    (logarithms.sum::<f64>() / timing.workloads.len() as f64).exp()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workloads = self.0[0][0].workloads.iter().enumerate();
        let rows =
            workloads.map(|(index, (name, _))| (&**name, self.cells(|it| it.workloads[index].1)));
        let rows = rows.chain([("Geometric mean", self.cells(geometric_mean))]);
        let columns = ["Native (s)", "Replay, times native", "Before, times native"];
        table(f, "Workload", &columns[..self.0[0].len()], rows)
    }
}

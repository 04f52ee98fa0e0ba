//! What the `taint` pass costs, once there are labels.

use std::fmt;
use std::fs;

use anyhow::{Result, ensure};

use super::spread::{median, range, table};
use super::workdir::{Workdir, record};
use crate::process::Run;

/// The first workload again, with a label on each of the 10.9 MB that it compresses.
const ALL_LABELLED: (&str, &str) = ("compute, all labelled", "gzip -6 </input | sha256sum");

/// For each workload and round, the seconds to replay it and to follow its labels.
pub struct Report(Vec<(String, Vec<[f64; 2]>)>);

/// Each workload runs by itself, from a script whose text is the source.
pub fn run(workdir: &Workdir, runs: usize) -> Result<Report> {
    let work = fs::read_to_string(workdir.path("work"))?;
    let workloads = work
        .lines()
        .filter_map(|line| line.strip_prefix("echo @")?.split_once("; "));
    let numbers = String::from_iter((1..=1_500_000).map(|number| format!("{number}\n")));
    fs::write(workdir.path("input"), numbers)?;
    let mut report = Vec::new();
    for ((name, script), source) in workloads
        .map(|it| (it, "script"))
        .chain([(ALL_LABELLED, "input")])
    {
        eprintln!("Following labels in {name}");
        fs::write(workdir.path("script"), script)?;
        workdir.seconds(&record("taint", "sh /script").replace(
            "-- ",
            &format!("--copy script:/script --copy {source}:/{source} -- "),
        ))?;
        let follow = format!("analyze taint.trace -a taint --source file:/{source}");
        let found = workdir.reprise(&follow).read()?;
        ensure!(
            String::from_utf8_lossy(&found).contains("started labelling"),
            "{name} had no labels"
        );
        let round = |_| {
            Ok([
                workdir.seconds("replay --no-index taint.trace")?,
                workdir.seconds(&follow)?,
            ])
        };
        report.push((name.into(), (0..runs).map(round).collect::<Result<_>>()?));
    }
    Ok(Report(report))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.iter().map(|(name, rounds)| {
            let [plain, tainted] = [0, 1].map(|side| {
                format!(
                    "{:.2}",
                    median(rounds.iter().map(|round| round[side]).collect())
                )
            });
            (
                name.as_str(),
                vec![
                    plain,
                    tainted,
                    range(
                        rounds
                            .iter()
                            .map(|[plain, tainted]| tainted / plain)
                            .collect(),
                    ),
                ],
            )
        });
        table(f, "Seconds", &["Replay", "`taint`", "Ratio"], rows)
    }
}

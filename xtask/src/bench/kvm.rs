//! Recording on KVM beside QEMU's `-accel kvm`, which records nothing: on this host's hardware if
//! it has it, and otherwise in the AMD rig. The traces are replayed on the host.

use std::fmt::{self, Write};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::spread::{median, range, table};
use super::timing::Timing;
use super::workdir::{Workdir, qemu};
use crate::initrd::BUSYBOX;
use crate::process::{Run, cargo};
use crate::rig::Rig;

const SUITES: [&str; 2] = ["work", "loops"];
const QEMU_FILES: [&str; 3] = [
    "/usr/bin/qemu-system-x86_64",
    "/usr/share/qemu",
    "/usr/share/seabios",
];
/// Puts the time before each line. The rig's clock keeps real time.
const STAMP: &str =
    r#"stamp() { while read -r line; do read -r now _ </proc/uptime; echo "$now $line"; done; }"#;

/// What real hardware is assumed to take, in seconds. An exit is two entries into KVM. A landmark
/// is mostly its dry run. A page is hashed at 10 GB/s, and takes a write fault of 2 µs at most once
/// in eight hashes.
const PER_EXIT: f64 = 5e-6;
const PER_LANDMARK: f64 = 200e-6;
const PER_PAGE: f64 = 0.41e-6 + 2e-6 / 8.0;

/// One workload in one round. Times are in seconds.
struct Sample {
    name: String,
    qemu: f64,
    ours: f64,
    exits: f64,
    landmarks: f64,
    pages: f64,
    bytes: f64,
    first_replay: f64,
    later_replay: f64,
}

pub struct Report {
    on_hardware: bool,
    rounds: Vec<Vec<Sample>>,
}

pub fn run(workdir: &Workdir, runs: usize) -> Result<Report> {
    let built = cargo()
        .args("build --release --bench record --message-format json".split(' '))
        .read()?;
    let mut messages = serde_json::Deserializer::from_slice(&built)
        .into_iter::<serde_json::Value>()
        .flatten();
    let ours = messages
        .find(|message| message["target"]["name"] == "record")
        .context("cargo built nothing")?;
    fs::copy(
        ours["executable"].as_str().unwrap_or_default(),
        workdir.path("record"),
    )?;
    let on_hardware = workdir.json("doctor --json")?["engine"] == "kvm";

    // Each workload is a line, and gets a recording of its own.
    let scripts = SUITES
        .iter()
        .map(|suite| fs::read_to_string(workdir.path(suite)))
        .collect::<Result<String, _>>()?;
    let workloads: Vec<_> = scripts
        .lines()
        .filter_map(|line| Some((line.strip_prefix("echo @")?.split_once(';')?.0, line)))
        .collect();
    let mut script = format!("set -e -o pipefail; export REPRISE_HOME=store; {STAMP}\n");
    for suite in SUITES {
        let command = qemu("kvm", &format!("suite={suite}"));
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args())
            .filter_map(|word| word.to_str());
        writeln!(script, "{} | stamp >{suite}.qemu", shlex::try_join(words)?)?;
    }
    for (name, line) in &workloads {
        let line = shlex::try_quote(&format!("{line}; echo @end"))?.into_owned();
        writeln!(
            script,
            "./record {name} {line} bin/onebyte:/bin/onebyte bin/loop:/bin/loop \
             | stamp >{name}.ours"
        )?;
    }

    let mut rounds = Vec::new();
    for number in 1..=runs {
        eprintln!("Round {number} of {runs}: KVM, {}", place(on_hardware));
        if on_hardware {
            Command::new(BUSYBOX)
                .args(["sh", "-c", &script])
                .current_dir(workdir.path(""))
                .read()?;
        } else {
            let output = Rig::Amd.run_with(
                &workdir.path(""),
                &QEMU_FILES,
                &script,
                Duration::from_secs(1800),
            )?;
            ensure!(output.status == 0, "the rig failed:\n{}", output.text);
        }
        let mut theirs = Timing::default();
        for suite in SUITES {
            theirs.extend(stamped(&workdir.path(&format!("{suite}.qemu")))?.0);
        }
        let each = theirs
            .workloads
            .iter()
            .map(|(name, qemu)| sample(workdir, name, *qemu, &theirs.output));
        rounds.push(each.collect::<Result<_>>()?);
    }
    Ok(Report {
        on_hardware,
        rounds,
    })
}

fn place(on_hardware: bool) -> &'static str {
    if on_hardware {
        "on this host's hardware"
    } else {
        "nested in QEMU's software emulation"
    }
}

/// The timing in a file of stamped lines, and its last line.
fn stamped(path: &Path) -> Result<(Timing, String)> {
    let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    let mut lines = text.lines().filter_map(|line| {
        let (time, line) = line.split_once(' ')?;
        Some((line.trim().to_owned(), time.parse().ok()?))
    });
    let timing =
        Timing::from_lines(&mut lines).with_context(|| format!("a run ended early:\n{text}"))?;
    Ok((timing, lines.next_back().unwrap_or_default().0))
}

fn sample(workdir: &Workdir, name: &str, qemu: f64, answers: &[String]) -> Result<Sample> {
    let (timing, effort) = stamped(&workdir.path(&format!("{name}.ours")))?;
    ensure!(
        timing.output.iter().all(|line| answers.contains(line)),
        "{name} printed {:?}",
        timing.output
    );
    let numbers: Vec<f64> = effort
        .split(' ')
        .filter_map(|word| word.parse().ok())
        .collect();
    let [exits, pages] = numbers[..] else {
        anyhow::bail!("{name} ended with `{effort}`")
    };
    let trace = format!("{name}.trace");
    let replay = format!("replay -j1 {name}.trace");
    Ok(Sample {
        name: name.into(),
        qemu,
        ours: timing.workloads[0].1,
        exits,
        landmarks: workdir.json(&format!("info --json {trace}"))?["landmarks"]
            .as_f64()
            .context("no landmarks")?,
        pages,
        bytes: workdir.size(&trace)?,
        // Each round's trace is new, and so has no index yet.
        first_replay: workdir.seconds(&replay)?,
        later_replay: workdir.seconds(&replay)?,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        type Style = fn(Vec<f64>) -> String;
        type Figure<'a> = &'a dyn Fn(&Sample) -> f64;
        let seconds: Style = |all| format!("{:.2}", median(all));
        let whole: Style = |all| format!("{:.0}", median(all));
        let estimate = |it: &Sample| {
            (it.exits * PER_EXIT + it.landmarks * PER_LANDMARK + it.pages * PER_PAGE) / it.ours
        };
        let rows: [(&str, Figure, Style); 11] = [
            (
                "QEMU on KVM, not recording, seconds",
                &|it| it.qemu,
                seconds,
            ),
            (
                "Reprise, recording (`kvm`), seconds",
                &|it| it.ours,
                seconds,
            ),
            ("Times as long", &|it| it.ours / it.qemu, range),
            ("Exits a second", &|it| it.exits / it.ours, whole),
            ("Landmarks a second", &|it| it.landmarks / it.ours, whole),
            (
                "MB hashed a second",
                &|it| it.pages * 4096e-6 / it.ours,
                whole,
            ),
            ("Bytes of trace a second", &|it| it.bytes / it.ours, whole),
            (
                "Overhead on hardware, in percent: an estimate",
                &|it| 100.0 * estimate(it),
                seconds,
            ),
            ("First replay, seconds", &|it| it.first_replay, seconds),
            ("Later replay, seconds", &|it| it.later_replay, seconds),
            (
                "First beside later",
                &|it| it.first_replay / it.later_replay,
                range,
            ),
        ];
        let names: Vec<_> = self.rounds[0]
            .iter()
            .map(|sample| sample.name.as_str())
            .collect();
        let cells = |figure: Figure, style: Style| {
            (0..names.len())
                .map(|index| {
                    style(
                        self.rounds
                            .iter()
                            .map(|round| figure(&round[index]))
                            .collect(),
                    )
                })
                .collect()
        };
        let title = format!("KVM {}", place(self.on_hardware));
        table(
            f,
            &title,
            &names,
            rows.map(|(label, figure, style)| (label, cells(figure, style))),
        )
    }
}

//! The medians, as Markdown.

use std::fmt;

use anyhow::{Result, ensure};

use super::contenders::{Contender, Start};
use super::timing::Timing;

/// Shown only once it holds a whole round.
#[derive(Default)]
pub struct Report {
    /// For each contender, a timing from each round.
    timings: [Vec<Timing>; Contender::ALL.len()],
    boots: Vec<f64>,
    starts: Vec<Start>,
}

impl Report {
    /// Refuses a run whose answers are not the native ones. A kernel may add lines of its own.
    pub fn add(&mut self, contender: Contender, timing: Timing) -> Result<()> {
        if let Some(native) = self.timings[Contender::Native as usize].first() {
            let agrees = native.output.iter().all(|line| timing.output.contains(line));
            ensure!(agrees, "it printed {:?}, and the native run {:?}", timing.output, native.output);
            ensure!(timing.workloads.len() == native.workloads.len(), "some of its @ lines were lost");
        }
        self.timings[contender as usize].push(timing);
        Ok(())
    }

    pub fn add_start(&mut self, boot: f64, start: Start) {
        self.boots.push(boot);
        self.starts.push(start);
    }

    fn median(&self, contender: Contender, of: impl Fn(&Timing) -> f64) -> f64 {
        median(self.timings[contender as usize].iter().map(of))
    }

    /// Each workload's median, and then that of their sum.
    fn row(&self, contender: Contender) -> Vec<f64> {
        let count = self.timings[contender as usize][0].workloads.len();
        let each = (0..count).map(|index| self.median(contender, |timing| timing.workloads[index].1));
        each.chain([self.median(contender, |timing| timing.workloads.iter().map(|(_, time)| time).sum())])
            .collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.timings[0][0].workloads.iter().map(|(name, _)| name.as_str()).collect();
        writeln!(f, "Seconds, and in brackets times native. Medians of {} rounds.\n", self.starts.len())?;
        writeln!(f, "| | {} | all |\n|---|{}", names.join(" | "), "---:|".repeat(names.len() + 1))?;
        let mut line = |label: &str, left, right, cell: fn(f64, f64) -> String| {
            let cells: Vec<_> =
                self.row(left).into_iter().zip(self.row(right)).map(|(l, r)| cell(l, r)).collect();
            writeln!(f, "| {label} | {} |", cells.join(" | "))
        };
        for contender in Contender::ALL {
            line(contender.name(), contender, Contender::Native, |time, native| {
                format!("{time:.2} ({:.1})", time / native)
            })?;
        }
        let ratio = |theirs, ours| format!("{:.2}x", theirs / ours);
        line("QEMU / Reprise, record", Contender::QemuRecord, Contender::Record, ratio)?;
        line("QEMU / Reprise, replay", Contender::QemuReplay, Contender::Replay, ratio)?;

        let boot = median(self.boots.iter().copied());
        let start = median(self.starts.iter().map(|start| start.seconds));
        let bytes = median(self.starts.iter().map(|start| start.trace_bytes as f64));
        writeln!(
            f,
            "\n| QEMU's boot | `reprise record -- true` | ratio | its trace |\n|---:|---:|---:|---:|"
        )?;
        writeln!(f, "| {boot:.2} s | {start:.3} s | {} | {bytes:.0} bytes |", ratio(boot, start))
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(seconds: f64, answer: &str) -> Timing {
        Timing {
            boot: 5.0,
            workloads: vec![("a".into(), seconds), ("b".into(), 1.0)],
            output: vec![answer.into()],
        }
    }

    #[test]
    fn the_table_holds_medians_and_ratios_of_right_answers() {
        let mut report = Report::default();
        for noise in [1.0, 50.0, 0.5] {
            for (contender, seconds) in Contender::ALL.into_iter().zip([1.0, 20.0, 15.0, 4.0, 3.0]) {
                report.add(contender, timing(seconds * noise, "42")).unwrap();
            }
            report.add_start(5.0, Start { seconds: 0.1 * noise, trace_bytes: 900 });
        }
        assert!(report.add(Contender::Replay, timing(0.1, "41")).is_err());
        let text = report.to_string();
        for line in [
            "| QEMU replay | 15.00 (15.0) | 1.00 (1.0) | 16.00 (8.0) |",
            "| QEMU / Reprise, replay | 5.00x | 1.00x | 4.00x |",
            "| 5.00 s | 0.100 s | 50.00x | 900 bytes |",
        ] {
            assert!(text.contains(line), "{text}");
        }
    }
}

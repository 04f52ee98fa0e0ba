//! The medians and their spread, as Markdown.

use std::fmt;

use anyhow::{Result, ensure};

use super::contenders::{Contender, Costs};
use super::timing::Timing;

#[derive(Default)]
pub struct Round {
    /// In the order of [`Contender::ALL`].
    timings: Vec<Timing>,
    pub costs: Costs,
}

impl Round {
    /// Refuses a run whose answers are not the native ones. A kernel may add lines of its own.
    pub fn add(&mut self, timing: Timing) -> Result<()> {
        if let Some(native) = self.timings.first() {
            let agrees = native.output.iter().all(|line| timing.output.contains(line));
            ensure!(agrees, "it printed {:?}, and the native run {:?}", timing.output, native.output);
            ensure!(timing.workloads.len() == native.workloads.len(), "some of its @ lines were lost");
        }
        self.timings.push(timing);
        Ok(())
    }

    fn workloads(&self, contender: Contender) -> &[(String, f64)] {
        &self.timings[contender as usize].workloads
    }

    /// For each workload, and then their geometric mean.
    fn ratios(&self, slower: Contender, faster: Contender) -> Vec<f64> {
        let pairs = self.workloads(slower).iter().zip(self.workloads(faster));
        let each: Vec<_> = pairs.map(|((_, slower), (_, faster))| slower / faster).collect();
        let mean = each.iter().product::<f64>().powf(1.0 / each.len() as f64);
        [each, vec![mean]].concat()
    }

    fn qemu_onebyte(&self) -> f64 {
        let mut workloads = self.workloads(Contender::QemuReplay).iter();
        workloads.find(|(name, _)| name == "onebyte").map_or(f64::NAN, |&(_, seconds)| seconds)
    }
}

/// At least one whole round.
pub struct Report(pub Vec<Round>);

impl Report {
    /// The least, the median and the most.
    fn spread(&self, of: impl Fn(&Round) -> f64) -> [f64; 3] {
        let mut values: Vec<_> = self.0.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        [values[0], f64::midpoint(values[last / 2], values[values.len() / 2]), values[last]]
    }

    /// A ratio is taken within each round, since the host's load changes between them.
    fn ratio(&self, of: impl Fn(&Round) -> f64) -> String {
        let [least, median, most] = self.spread(of);
        format!("{median:.2} ({least:.2} to {most:.2})")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Contender::*;
        let names: Vec<_> = self.0[0].workloads(Native).iter().map(|(name, _)| name.as_str()).collect();
        let (columns, count) = (names.join(" | "), names.len());
        writeln!(f, "Medians of {} rounds, and in brackets the least and the most.\n", self.0.len())?;
        writeln!(f, "| Seconds | {columns} |\n|---|{}", "---:|".repeat(count))?;
        for contender in Contender::ALL {
            let cell =
                |index: usize| format!("{:.2}", self.spread(|round| round.workloads(contender)[index].1)[1]);
            writeln!(f, "| {} | {} |", contender.name(), Vec::from_iter((0..count).map(cell)).join(" | "))?;
        }

        writeln!(f, "\n| Times as fast | {columns} | geometric mean |\n|---|{}", "---:|".repeat(count + 1))?;
        for (label, slower, faster) in [
            ("Recording, beside QEMU's", QemuRecord, Record),
            ("Replay, beside QEMU's", QemuReplay, Replay),
            ("Native, beside our replay", Replay, Native),
        ] {
            let cell = |index: usize| self.ratio(|round| round.ratios(slower, faster)[index]);
            writeln!(f, "| {label} | {} |", Vec::from_iter((0..=count).map(cell)).join(" | "))?;
        }

        type Figure = fn(&Round) -> f64;
        let costs: [(&str, Figure, Figure); 4] = [
            ("Seconds to vet all the workloads, and to replay them", |r| r.costs.vetted, |r| r.costs.plain),
            (
                "Seconds to list and vet `onebyte`, and for QEMU to replay it",
                |r| r.costs.listed,
                Round::qemu_onebyte,
            ),
            ("Seconds to record `true`, and for QEMU to boot", |r| r.costs.start, |r| r.costs.qemu_boot),
            (
                "kB of the first four workloads' trace, and of QEMU's log after `zstd -19`",
                |r| r.costs.trace_bytes / 1e3,
                |r| r.costs.qemu_log_bytes / 1e3,
            ),
        ];
        writeln!(f, "\n| | This | That | Ratio |\n|---|---:|---:|---:|")?;
        for (label, this, that) in costs {
            let ratio = self.ratio(|round| this(round) / that(round));
            writeln!(f, "| {label} | {:.2} | {:.2} | {ratio} |", self.spread(this)[1], self.spread(that)[1])?;
        }
        writeln!(f, "\nThe trace of `true` is {:.0} bytes.", self.spread(|round| round.costs.start_bytes)[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(seconds: f64, answer: &str) -> Timing {
        let workloads = vec![("onebyte".into(), seconds), ("b".into(), 1.0)];
        Timing { boot: 5.0, workloads, output: vec![answer.into()] }
    }

    #[test]
    fn the_tables_hold_medians_and_ratios_of_right_answers() {
        let round = |ours: f64| {
            let mut round = Round { costs: Costs { listed: 8.0, ..Costs::default() }, ..Round::default() };
            for seconds in [1.0, 20.0, 16.0, 4.0] {
                round.add(timing(seconds, "42")).unwrap();
            }
            assert!(round.add(timing(ours, "41")).is_err());
            round.add(timing(ours, "42")).unwrap();
            round
        };
        let text = Report([4.0, 16.0, 1.0].map(round).into()).to_string();
        for line in [
            "| Reprise, replaying | 4.00 | 1.00 |",
            "| Replay, beside QEMU's | 4.00 (1.00 to 16.00) | 1.00 (1.00 to 1.00) | 2.00 (1.00 to 4.00) |",
            "to replay it | 8.00 | 16.00 | 0.50 (0.50 to 0.50) |",
        ] {
            assert!(text.contains(line), "{text}");
        }
    }
}

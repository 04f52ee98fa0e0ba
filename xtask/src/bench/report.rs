//! The results of the emulators, as Markdown and as a chart.

use std::fmt;

use anyhow::{Result, ensure};

use super::contenders::{Contender, Costs};
use super::spread::{median, range, table};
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
            let agrees = native
                .output
                .iter()
                .all(|line| timing.output.contains(line));
            ensure!(
                agrees,
                "it printed {:?}, and the native run {:?}",
                timing.output,
                native.output
            );
            ensure!(
                timing.workloads.len() == native.workloads.len(),
                "some of its @ lines were lost"
            );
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
        let each: Vec<_> = pairs
            .map(|((_, slower), (_, faster))| slower / faster)
            .collect();
        let mean = each.iter().product::<f64>().powf(1.0 / each.len() as f64);
        [each, vec![mean]].concat()
    }

    fn qemu_onebyte(&self) -> f64 {
        let mut workloads = self.workloads(Contender::QemuReplay).iter();
        workloads
            .find(|(name, _)| name == "onebyte")
            .map_or(f64::NAN, |&(_, seconds)| seconds)
    }
}

/// At least one whole round.
pub struct Report(pub Vec<Round>);

impl Report {
    /// A ratio is taken within each round, since the host's load changes between them.
    fn each(&self, of: impl Fn(&Round) -> f64) -> Vec<f64> {
        self.0.iter().map(of).collect()
    }

    fn names(&self) -> Vec<&str> {
        self.0[0]
            .workloads(Contender::Native)
            .iter()
            .map(|(name, _)| name.as_str())
            .collect()
    }

    fn seconds(&self, contender: Contender, workload: usize) -> f64 {
        median(self.each(|round| round.workloads(contender)[workload].1))
    }

    pub fn chart(&self) -> String {
        let shown = [Contender::QemuReplay, Contender::Replay, Contender::Native];
        let bars = |(index, name)| (name, shown.map(|contender| self.seconds(contender, index)));
        super::chart::draw(
            shown.map(Contender::name),
            &Vec::from_iter(self.names().into_iter().enumerate().map(bars)),
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Contender::*;
        let names = self.names();
        let seconds = |contender: Contender| {
            (
                contender.name(),
                (0..names.len())
                    .map(|index| format!("{:.2}", self.seconds(contender, index)))
                    .collect(),
            )
        };
        table(f, "Seconds", &names, Contender::ALL.map(seconds))?;

        let ratios = [
            ("Recording, beside QEMU's", QemuRecord, Record),
            ("Replay, beside QEMU's", QemuReplay, Replay),
            ("Native, beside our replay", Replay, Native),
        ];
        let ratios = ratios.map(|(label, slower, faster)| {
            let cell = |index: usize| range(self.each(|round| round.ratios(slower, faster)[index]));
            (label, (0..=names.len()).map(cell).collect())
        });
        table(
            f,
            "Times as fast",
            &[&names[..], &["geometric mean"]].concat(),
            ratios,
        )?;

        type Figure = fn(&Round) -> f64;
        let costs: [(&str, Figure, Figure); 6] = [
            (
                "Seconds to vet all the workloads, and to replay them",
                |r| r.costs.analyze_all,
                |r| r.costs.replay_all,
            ),
            (
                "Seconds to list and vet `onebyte`, and for QEMU to replay it",
                |r| r.costs.list_calls,
                Round::qemu_onebyte,
            ),
            (
                "The same, listed as JSON",
                |r| r.costs.list_calls_as_json,
                Round::qemu_onebyte,
            ),
            (
                "Seconds to replay the first four workloads thrice on one core, and on two",
                |r| r.costs.replay_on_one_thread,
                |r| r.costs.replay_on_two_threads,
            ),
            (
                "kB of their trace for one run, and of QEMU's log after `zstd -19`",
                |r| r.costs.trace_bytes / 1e3,
                |r| r.costs.qemu_log_bytes / 1e3,
            ),
            (
                "Seconds to record `true`, and for QEMU to boot",
                |r| r.costs.start,
                |r| r.costs.qemu_boot,
            ),
        ];
        let costs = costs.map(|(label, this, that)| {
            let [first, second] =
                [this, that].map(|figure| format!("{:.2}", median(self.each(figure))));
            (
                label,
                vec![
                    first,
                    second,
                    range(self.each(|round| this(round) / that(round))),
                ],
            )
        });
        table(f, "", &["This", "That", "Ratio"], costs)?;
        writeln!(
            f,
            "\nThe trace of `true` is {:.0} bytes.",
            median(self.each(|round| round.costs.start_bytes))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(seconds: f64, answer: &str) -> Timing {
        let workloads = vec![("onebyte".into(), seconds), ("b".into(), 1.0)];
        Timing {
            boot: 5.0,
            workloads,
            output: vec![answer.into()],
        }
    }

    #[test]
    fn the_tables_hold_medians_and_ratios_of_right_answers() {
        let round = |ours: f64| {
            let mut round = Round {
                costs: Costs {
                    list_calls: 8.0,
                    ..Costs::default()
                },
                ..Round::default()
            };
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

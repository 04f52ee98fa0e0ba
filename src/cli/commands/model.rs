//! `reprise model`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reprise_anomaly::behavior::Training;
use reprise_anomaly::intrusion::Baseline;
use reprise_pass::{Finding, PassInfo};

use super::find_traces;
use crate::analyze::AnalyzeOptions;
use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::output::{Inputs, Output};
use crate::replay::describe_replay;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

/// With so many to a service in the baseline, one new word reaches the usual threshold.
const ENOUGH_CONNECTIONS: u64 = 150;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Draft a model of a service's behaviour, for `analyze -a behavior`
    Learn {
        #[command(flatten)]
        training: TrainingArgs,
        /// The service's program or script, by path or by name. It may be repeated [default: every
        /// program that accepts connections]
        #[arg(long, value_name = "PATH")]
        program: Vec<String>,
    },
    /// Learn a baseline of normal connections, for `analyze -a intrusion`
    Baseline(TrainingArgs),
}

#[derive(clap::Args)]
pub struct TrainingArgs {
    /// Traces without attacks, or directories to search for them
    #[arg(value_name = "TRACE_OR_DIR", required = true)]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    emulation: Emulation,
}

pub fn run(args: Args) -> Result<Status> {
    match args {
        Args::Learn { training, program } => learn(&training, &program),
        Args::Baseline(training) => baseline(&training),
    }
}

impl TrainingArgs {
    /// Shows `learn` what a pass finds in each trace, with the trace's number. One that does not replay is an error.
    /// The status says whether the pass saw everything.
    fn analyze(
        &self,
        pass: PassInfo,
        mut learn: impl FnMut(usize, Finding) -> Result<(), String>,
    ) -> Result<Status> {
        let traces = find_traces(&self.traces)?;
        self.output.check(&Inputs::of(&traces))?;
        let reprise = self.emulation.open()?;
        Sandbox::new(reprise.store())
            .traces(&self.traces)
            .output(&self.output)
            .enter(SocketAccess::None);
        let mut analyzer = reprise.analyzer(&AnalyzeOptions::of([pass]));
        let mut status = Status::SUCCESS;
        let mut learn_from = |number, path: &Path| {
            let mut learned = Ok(());
            let analysis = analyzer.analyze(&Trace::open(path)?, |_, finding| {
                if finding.is_unchecked() {
                    status = Status::NOT_REPLAYED;
                    print::note(&format!(
                        "only part of {} was learned: {}",
                        path.display(),
                        finding.message
                    ));
                }
                learned = learned.clone().and_then(|()| learn(number, finding));
            })?;
            let report = analysis.report;
            ensure!(report.is_verified(), text::Lines(describe_replay(&report)));
            learned.map_err(anyhow::Error::msg)
        };
        traces.iter().enumerate().try_for_each(|(number, path)| {
            learn_from(number, path)
                .with_context(|| format!("cannot learn from {}", path.display()))
        })?;
        Ok(status)
    }
}

fn learn(args: &TrainingArgs, programs: &[String]) -> Result<Status> {
    let mut training = Training::default();
    let status = args.analyze(reprise_anomaly::behavior::LEARN, |trace, finding| {
        training.learn(trace, finding);
        Ok(())
    })?;
    let refuse = |why: String| anyhow::Error::msg(text::line(&why));
    let draft = training.draft(programs).map_err(refuse)?;
    args.output.write_all(draft.text().map_err(refuse)?)?;
    print::note(&text::line(&format!(
        "{} has {}; it is a draft, so read it before you rely on it",
        args.output.path.display(),
        draft.summary(),
    )));
    print::note(&text::line(&draft.verdict()));
    Ok(status)
}

fn baseline(training: &TrainingArgs) -> Result<Status> {
    let mut baseline = Baseline::new().context("cannot make a key for the baseline")?;
    let status = training.analyze(reprise_anomaly::intrusion::PASS, |_, finding| {
        baseline.learn(finding)
    })?;
    ensure!(
        baseline.services().next().is_some(),
        "those traces have no connection to learn from"
    );
    let json = serde_json::to_vec_pretty(&baseline)?;
    training.output.write_all(json)?;
    baseline.services().for_each(|(name, count)| {
        let caveat = match count < ENOUGH_CONNECTIONS {
            true => "; that is too few for a single new behaviour to raise an alert",
            false => "",
        };
        let count = text::count(count);
        print::note(&format!("{name}: {count} connections{caveat}"));
    });
    Ok(status)
}

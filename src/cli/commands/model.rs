//! `reprise model`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reprise_anomaly::behavior::Draft;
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

#[derive(clap::Subcommand)]
pub enum Args {
    /// Draft a model of a service's behaviour, for `analyze -a behavior`
    Learn {
        #[command(flatten)]
        training: TrainingArgs,
        /// Its program, by path or by name [default: the one that accepts connections]
        #[arg(long, value_name = "PATH")]
        program: Option<String>,
    },
    /// Learn what benign connections are like, for `analyze -a intrusion`
    Baseline(TrainingArgs),
}

#[derive(clap::Args)]
pub struct TrainingArgs {
    /// Traces with no attack in them, or folders with those anywhere beneath them
    #[arg(value_name = "TRACE_OR_DIR", required = true)]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    emulation: Emulation,
}

pub fn run(args: Args) -> Result<Status> {
    match args {
        Args::Learn { training, program } => learn(&training, program.as_deref()),
        Args::Baseline(training) => baseline(&training),
    }
}

impl TrainingArgs {
    /// Shows `learn` what a pass finds in each trace. One that does not replay is an error.
    /// The status says whether the pass saw everything.
    fn analyze(
        &self,
        pass: PassInfo,
        mut learn: impl FnMut(Finding) -> Result<(), String>,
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
        let mut learn_from = |path: &Path| {
            let mut learned = Ok(());
            let analysis = analyzer.analyze(&Trace::open(path)?, |_, finding| {
                if finding.is_unchecked() {
                    status = Status::NOT_REPLAYED;
                    print::note(&format!(
                        "not all of {} is learned: {}",
                        path.display(),
                        finding.message
                    ));
                }
                learned = learned.clone().and_then(|()| learn(finding));
            })?;
            let report = analysis.report;
            ensure!(report.is_verified(), text::Lines(describe_replay(&report)));
            learned.map_err(anyhow::Error::msg)
        };
        traces.iter().try_for_each(|path| {
            learn_from(path).with_context(|| format!("cannot learn from {}", path.display()))
        })?;
        Ok(status)
    }
}

fn learn(training: &TrainingArgs, program: Option<&str>) -> Result<Status> {
    let mut draft = Draft::default();
    let status = training.analyze(reprise_anomaly::behavior::LEARN, |finding| {
        draft.learn(&finding);
        Ok(())
    })?;
    let model = draft
        .write(program)
        .map_err(|why| anyhow::Error::msg(text::line(&why)))?;
    training.output.write_all(model)?;
    print::note(&format!(
        "{} is a draft; read it before you rely on it",
        training.output.path.display()
    ));
    Ok(status)
}

fn baseline(training: &TrainingArgs) -> Result<Status> {
    let mut baseline = Baseline::default();
    let status = training.analyze(reprise_anomaly::intrusion::PASS, |finding| {
        baseline.learn(finding)
    })?;
    ensure!(
        baseline.services().next().is_some(),
        "those traces have no connection to learn from"
    );
    let json = serde_json::to_vec_pretty(&baseline)?;
    training.output.write_all(json)?;
    baseline.services().for_each(|(name, count)| {
        print::note(&format!("{name}: {} connections", text::count(count)))
    });
    Ok(status)
}

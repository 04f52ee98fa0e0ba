//! `reprise model`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reprise_anomaly::behavior::Draft;
use reprise_anomaly::intrusion::Baseline;
use reprise_pass::{Analyzer, Finding, Kernels, PassInfo};
use reprise_store::Store;

use super::{Emulation, find_traces, open_trace, replay};
use crate::confine::{Reach, Sandbox};
use crate::output::{Inputs, Output};
use crate::{Status, text};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Draft a model of a service's behaviour, for `analyze -a behavior`
    Learn {
        #[command(flatten)]
        lessons: Lessons,
        /// Its program, by path or by name [default: the one that accepts connections]
        #[arg(long, value_name = "PATH")]
        program: Option<String>,
    },
    /// Learn what benign connections are like, for `analyze -a intrusion`
    Baseline(Lessons),
}

#[derive(clap::Args)]
pub struct Lessons {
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
        Args::Learn { lessons, program } => learn(&lessons, program.as_deref()),
        Args::Baseline(lessons) => baseline(&lessons),
    }
}

impl Lessons {
    /// Shows `learn` what a pass finds in each trace. One that does not replay is no fit teacher.
    /// The status says whether the pass saw everything.
    fn take(
        &self,
        pass: PassInfo,
        mut learn: impl FnMut(Finding) -> Result<(), String>,
    ) -> Result<Status> {
        let traces = find_traces(&self.traces)?;
        self.output.check(&Inputs::of(&traces))?;
        let store = Store::open_default()?;
        let kernels = Kernels::default();
        Sandbox::new(&store)
            .traces(&self.traces)
            .output(&self.output)
            .enter(Reach::Files);
        let mut analyzer = Analyzer::new(&store, &kernels, self.emulation.backend());
        let mut status = Status::SUCCESS;
        let mut take = |path: &Path| {
            let mut learned = Ok(());
            let report = analyzer.analyze(&open_trace(path)?, &[pass], &mut |_, finding| {
                if finding.is_unchecked() {
                    status = Status::NOT_REPLAYED;
                    text::note(&format!(
                        "not all of {} is learned: {}",
                        path.display(),
                        finding.message
                    ));
                }
                learned = learned.clone().and_then(|()| learn(finding));
            })?;
            ensure!(report.is_verified(), text::Lines(replay::summary(&report)));
            learned.map_err(anyhow::Error::msg)
        };
        traces.iter().try_for_each(|path| {
            take(path).with_context(|| format!("cannot learn from {}", path.display()))
        })?;
        Ok(status)
    }
}

fn learn(lessons: &Lessons, program: Option<&str>) -> Result<Status> {
    let mut draft = Draft::default();
    let status = lessons.take(reprise_anomaly::behavior::LEARN, |finding| {
        draft.learn(&finding);
        Ok(())
    })?;
    let model = draft
        .write(program)
        .map_err(|why| anyhow::Error::msg(text::line(&why)))?;
    lessons.output.write_all(model)?;
    text::note(&format!(
        "{} is a draft; read it before you rely on it",
        lessons.output.path.display()
    ));
    Ok(status)
}

fn baseline(lessons: &Lessons) -> Result<Status> {
    let mut baseline = Baseline::default();
    let status = lessons.take(reprise_anomaly::intrusion::PASS, |finding| {
        baseline.learn(finding)
    })?;
    ensure!(
        baseline.services().next().is_some(),
        "those traces have no connection to learn from"
    );
    let json = serde_json::to_vec_pretty(&baseline)?;
    lessons.output.write_all(json)?;
    baseline.services().for_each(|(name, count)| {
        text::note(&format!("{name}: {} connections", text::count(count)))
    });
    Ok(status)
}

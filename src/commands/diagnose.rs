//! `reprise diagnose`, and the part of it that `recover` shares.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use reprise_anomaly::behavior::Model;
use reprise_pass::{Analyzer, Kernels, Options, PassInfo};
use reprise_recovery::{Diagnoser, Diagnosis, Evidence, Trust};
use reprise_schema::Trace;
use reprise_store::Store;
use serde_json::{Value, json};

use super::{Emulation, analyze, open_trace, replay};
use crate::confine::{Reach, Sandbox};
use crate::output::{Inputs, Output};
use crate::{Status, text};

/// Of less likely resources, only the probability is shown.
const NOTABLE: f64 = 0.05;

#[derive(clap::Args)]
pub struct Args {
    pub trace: PathBuf,
    /// The model, in TOML
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    /// What is known of its resources, which is read and updated [default: the model's path, ending
    /// in .trust]
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub emulation: Emulation,
}

/// A trace that has been replayed under its model.
pub struct Case {
    pub trace: Trace,
    pub evidence: Evidence,
    model: Arc<Model>,
    trust: Trust,
    trust_file: Output,
    /// It stands in for the file, which is replaced, when a lock is needed.
    trust_folder: File,
    hash: String,
}

fn read_trust(path: &Path) -> Result<Trust> {
    Trust::read(path)
        .map_err(Error::msg)
        .with_context(|| format!("cannot read {}", path.display()))
}

impl Case {
    /// All that is wrong with the files is found before the replay. So is `confine` called, with
    /// the sandbox that a diagnosis needs.
    pub fn open(
        args: &Args,
        store: &Store,
        more: &[PassInfo],
        confine: impl FnOnce(&mut Sandbox, &Model),
    ) -> Result<Self> {
        let cannot = || format!("cannot use {}", args.model.display());
        let model = Arc::new(
            Model::read(&args.model)
                .map_err(text::Lines)
                .with_context(cannot)?,
        );
        Diagnoser::new(&model)
            .map_err(Error::msg)
            .with_context(cannot)?;
        let trust_path = args
            .trust
            .clone()
            .unwrap_or(args.model.with_extension("trust"));
        let trust = read_trust(&trust_path)?;
        let trust_file = Output {
            path: trust_path,
            force: true,
        };
        trust_file.check(&Inputs::of([&args.trace, &args.model]))?;
        let trust_folder = File::open(trust_file.folder())?;

        let passes = [&[reprise_anomaly::behavior::PASS], more].concat();
        let kernels = Kernels::default();
        let words = ["".as_ref(), "--model".as_ref(), args.model.as_os_str()];
        let options = Options::new(
            Options::declare(&passes, clap::Command::new("")).try_get_matches_from(words)?,
        );
        confine(
            Sandbox::new(store)
                .traces([&args.trace])
                .output(&trust_file),
            &model,
        );
        let trace = open_trace(&args.trace)?;
        let mut analyzer =
            Analyzer::new(store, &kernels, args.emulation.backend()).with_options(options);
        let mut evidence = Evidence::default();
        let report = analyzer.analyze(&trace, &passes, &mut |_, finding| evidence.add(finding))?;
        if !report.is_verified() {
            evidence.gaps.push(replay::summary(&report));
        }
        // A deviation that was seen stands, whatever was not.
        ensure!(
            evidence.deviation.is_some() || evidence.gaps.is_empty(),
            "{}",
            text::line(&evidence.gaps.join("; "))
        );
        evidence.gaps.iter().for_each(|gap| text::note(gap));
        Ok(Self {
            hash: trace.hash()?.to_string(),
            trace,
            evidence,
            model,
            trust,
            trust_file,
            trust_folder,
        })
    }

    pub fn diagnose(&self) -> Result<Diagnosis<'_>> {
        Diagnoser::new(&self.model)
            .and_then(|it| it.diagnose(&self.evidence, self.trust.before(&self.hash)))
            .map_err(Error::msg)
    }

    /// Those that have been `restored` are as good as the model first has them.
    pub fn remember(&self, diagnosis: &Diagnosis, restored: &[&str]) -> Result<()> {
        // Another diagnosis may have ended meanwhile, or be ending now.
        self.trust_folder.lock()?;
        let mut trust = read_trust(&self.trust_file.path)?;
        let resources = diagnosis
            .suspects()
            .into_iter()
            .filter(|it| it.kind.is_some());
        trust.update(&self.hash, resources.map(|it| (it.name, it.probability)));
        trust
            .resources
            .retain(|name, _| !restored.contains(&name.as_str()));
        self.trust_file
            .write_all(serde_json::to_string_pretty(&trust)? + "\n")?;
        Ok(self.trust_folder.unlock()?)
    }

    pub fn to_json(&self, diagnosis: &Diagnosis) -> Value {
        let (resources, attacks): (Vec<_>, Vec<_>) = diagnosis
            .suspects()
            .into_iter()
            .partition(|it| it.kind.is_some());
        json!({ "deviation": self.evidence.deviation, "resources": resources, "attacks": attacks })
    }

    pub fn print(&self, diagnosis: &Diagnosis) {
        text::print(
            &self
                .evidence
                .deviation
                .as_ref()
                .map_or("It follows its model.".into(), |it| {
                    analyze::line(it).to_string()
                }),
        );
        text::print("\nCompromised, with the probability:");
        for suspect in diagnosis.suspects().iter().filter(|it| it.kind.is_some()) {
            text::print(&format!(
                "  {:.3}  {}",
                suspect.probability,
                text::line(&suspect.name)
            ));
            let reasons = suspect
                .evidence
                .iter()
                .filter(|_| suspect.probability >= NOTABLE);
            reasons.for_each(|reason| text::print(&format!("           {}", text::line(reason))));
        }
    }
}

pub fn run(args: Args) -> Result<Status> {
    let case = Case::open(&args, &Store::open_default()?, &[], |sandbox, _| {
        sandbox.enter(Reach::Files)
    })?;
    let diagnosis = case.diagnose()?;
    if args.json {
        text::print(&text::json(&case.to_json(&diagnosis)))
    } else {
        case.print(&diagnosis)
    }
    case.remember(&diagnosis, &[])?;
    Ok(if case.evidence.deviation.is_some() {
        Status::ALERT
    } else {
        Status::SUCCESS
    })
}

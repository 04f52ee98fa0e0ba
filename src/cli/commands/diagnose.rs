//! `reprise diagnose`, and the part of it that `recover` shares.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use reprise_anomaly::behavior::Model;
use reprise_pass::{Finding, PassInfo};
use reprise_recovery::{DeviationGroup, Diagnoser, Diagnosis, Evidence, Suspect, Trust};
use schemars::JsonSchema;
use serde::Serialize;

use crate::analyze::AnalyzeOptions;
use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::handle::Reprise;
use crate::output::{Inputs, Output};
use crate::replay::describe_replay;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

/// A resource's evidence is shown only if it is at least this likely to be compromised.
const NOTABLE: f64 = 0.05;
/// How many of the deviations that followed one are printed.
const FURTHER_SHOWN: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The trace in which the service misbehaved
    pub trace: PathBuf,
    /// The service's behaviour model, a TOML file
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    /// The file that keeps how far each resource is trusted. It is read and updated [default: the
    /// model's path, ending in .trust]
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub emulation: Emulation,
}

/// What was compromised, and how.
#[derive(Serialize, JsonSchema)]
pub struct DiagnosisSummary {
    /// The finding of `behavior` at which the service first left its model, if it did.
    deviation: Option<Finding>,
    /// All deviations, grouped, in the order in which each first happened.
    deviations: Vec<DeviationGroup>,
    /// Why the model was not checked in full, if it was not.
    unchecked: Vec<String>,
    /// Whether the model has something to weigh. If not, `resources` and `attacks` are empty.
    weighed: bool,
    resources: Vec<Suspect>,
    attacks: Vec<Suspect>,
}

/// A trace that has been replayed under its model.
pub struct Investigation {
    pub trace: Trace,
    pub evidence: Evidence,
    /// Whether the replay left a gap, or stopped before the trace did.
    pub has_diverged: bool,
    /// The options that check any trace against the model.
    pub behavior: AnalyzeOptions,
    model: Arc<Model>,
    trust: Trust,
    trust_file: Output,
    /// The trust file is replaced on each update, so its folder is what is locked.
    trust_folder: File,
    /// The trace's hash, by which the trust file knows it.
    hash: String,
}

fn read_trust(path: &Path) -> Result<Trust> {
    Trust::read(path)
        .map_err(Error::msg)
        .with_context(|| format!("cannot read {}", path.display()))
}

impl Investigation {
    /// Checks the files, calls `confine` with the sandbox that a diagnosis needs, and replays the
    /// trace under the model and `more` passes.
    pub fn open(
        args: &Args,
        reprise: &Reprise,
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
        let trust_file = Output::replacing(trust_path);
        trust_file.check(&Inputs::of([&args.trace, &args.model]))?;
        let trust_folder = File::open(trust_file.folder())?;

        let flags = [OsStr::new("--model"), args.model.as_os_str()];
        let behavior = AnalyzeOptions::of([reprise_anomaly::behavior::PASS]).with_flags(flags)?;
        let mut options = behavior.clone();
        options.passes.extend(more);
        confine(
            Sandbox::new(reprise.store())
                .traces([&args.trace])
                .output(&trust_file),
            &model,
        );
        let trace = Trace::open(&args.trace)?;
        let mut evidence = Evidence::default();
        let analysis = reprise.analyze(&trace, &options, |_, finding| evidence.add(finding))?;
        let report = analysis.report;
        if !report.is_verified() {
            evidence
                .gaps
                .push((report.instructions, describe_replay(&report)));
        }
        let gaps = Vec::from_iter(evidence.gaps.iter().map(|(_, why)| why.as_str()));
        // A deviation that was seen stands, whatever was not.
        ensure!(
            evidence.deviation.is_some() || gaps.is_empty(),
            "{}",
            text::line(&gaps.join("; "))
        );
        gaps.into_iter().for_each(print::note);
        Ok(Self {
            hash: trace.hash()?.to_string(),
            trace,
            evidence,
            has_diverged: report.divergences().next().is_some(),
            behavior,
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

    /// Updates the trust file. Resources that have been `restored` go back to the model's priors.
    pub fn save_trust(&self, diagnosis: &Diagnosis, restored: &[&str]) -> Result<()> {
        if !diagnosis.is_weighed {
            return Ok(());
        }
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

    pub fn summary(&self, diagnosis: &Diagnosis) -> DiagnosisSummary {
        let (resources, attacks): (Vec<_>, Vec<_>) = diagnosis
            .suspects()
            .into_iter()
            .partition(|it| it.kind.is_some());
        DiagnosisSummary {
            deviation: self.evidence.deviation.clone(),
            deviations: self.evidence.grouped_deviations(),
            unchecked: Vec::from_iter(self.evidence.gaps.iter().map(|(_, why)| why.clone())),
            weighed: diagnosis.is_weighed,
            resources,
            attacks,
        }
    }

    pub fn print(&self, diagnosis: &Diagnosis) {
        let groups = self.evidence.grouped_deviations();
        if groups.is_empty() {
            print::line("The service follows its model.");
        }
        groups.iter().for_each(print_group);
        if !diagnosis.is_weighed {
            if !groups.is_empty() {
                print::line(
                    "\nThe model cannot tell its resources apart on this evidence, so \
                     none is blamed.",
                );
            }
            return;
        }
        print::line("\nProbability that each resource is compromised:");
        for suspect in diagnosis.suspects().iter().filter(|it| it.kind.is_some()) {
            print::line(&format!(
                "  {:.3}  {}",
                suspect.probability,
                text::line(&suspect.name)
            ));
            let reasons = suspect
                .evidence
                .iter()
                .filter(|_| suspect.probability >= NOTABLE);
            reasons.for_each(|reason| print::line(&format!("           {}", text::line(reason))));
        }
    }
}

fn print_group(group: &DeviationGroup) {
    let print =
        |margin: &str, text: &str| print::line(&format!("{margin:>12}  {}", text::line(text)));
    print(&group.at.to_string(), &group.to_string());
    let further = group.further();
    for description in further.iter().take(FURTHER_SHOWN) {
        print("", &format!("  then {description}"));
    }
    if further.len() > FURTHER_SHOWN {
        print(
            "",
            &format!(
                "  and {} more, which --json lists",
                further.len() - FURTHER_SHOWN
            ),
        );
    }
}

pub fn run(args: Args) -> Result<Status> {
    let investigation = Investigation::open(&args, &args.emulation.open()?, &[], |sandbox, _| {
        sandbox.enter(SocketAccess::None)
    })?;
    let diagnosis = investigation.diagnose()?;
    if args.json {
        print::json(&investigation.summary(&diagnosis))
    } else {
        investigation.print(&diagnosis)
    }
    investigation.save_trust(&diagnosis, &[])?;
    Ok(if investigation.evidence.deviation.is_some() {
        Status::ALERT
    } else {
        Status::SUCCESS
    })
}

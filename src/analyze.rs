//! Replaying a trace under analysis passes.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use reprise_event::{Coverage, Outcome, Task, Verdict, VetError, Vetter};
use reprise_pass::{Finding, Options, PassInfo};
use reprise_replayer::Report;

use crate::error::{Error, Result};
use crate::handle::Reprise;
use crate::passes;
use crate::replay::log_replay;
use crate::trace::Trace;

/// Which passes to run. The default is those that vet, each with its default options.
#[derive(Clone)]
pub struct AnalyzeOptions {
    /// Built-in passes, or your own.
    pub passes: Vec<PassInfo>,
    pub pass_options: Options,
}

impl Default for AnalyzeOptions {
    fn default() -> Self {
        Self::of(passes::vetting())
    }
}

impl AnalyzeOptions {
    pub fn of(passes: impl Into<Vec<PassInfo>>) -> Self {
        Self {
            passes: passes.into(),
            pass_options: Options::default(),
        }
    }

    /// Chooses built-in passes by name. With no name, it chooses those that vet.
    pub fn named(names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let mut named = Vec::new();
        for name in names {
            let name = name.as_ref();
            let pass = passes::find(name).map_err(|known| {
                Error::InvalidOption(format!("no pass is called {name:?}; {known}"))
            })?;
            named.push(pass.name);
        }
        if named.is_empty() {
            return Ok(Self::default());
        }
        let chosen = passes::all().iter().filter(|it| named.contains(&it.name));
        Ok(Self::of(Vec::from_iter(chosen.copied())))
    }

    /// Sets the passes' own options. Passes declare those as flags, so they are given as words,
    /// such as `["--flag", "/srv/flag"]`.
    pub fn with_flags(self, words: impl IntoIterator<Item: Into<OsString>>) -> Result<Self> {
        let command = clap::Command::new("analyze").no_binary_name(true);
        let matches = Options::declare(&self.known_passes(), command)
            .try_get_matches_from(words.into_iter().map(Into::<OsString>::into))
            .map_err(|error| {
                // The later paragraphs are about a command line.
                let text = error.to_string();
                let first = text.split("\n\n").next().unwrap_or_default();
                Error::InvalidOption(first.trim_start_matches("error: ").into())
            })?;
        self.with_options(Options::new(matches))
    }

    /// Refuses an option that no chosen pass takes, and a pass that lacks one that it needs.
    pub(crate) fn with_options(self, pass_options: Options) -> Result<Self> {
        pass_options
            .check(&self.known_passes(), &self.passes)
            .map_err(Error::InvalidOption)?;
        Ok(Self {
            pass_options,
            ..self
        })
    }

    /// Fails unless the files that findings carry can be written where the passes' options say.
    pub fn check_folder(&self, trace: &Trace) -> Result<()> {
        let folder = self.pass_options.folder();
        folder
            .check(&[trace.path().into()])
            .map_err(Error::Attachment)
    }

    /// The built-in passes, and any others that are chosen.
    fn known_passes(&self) -> Vec<PassInfo> {
        let own = self
            .passes
            .iter()
            .filter(|it| passes::find(it.name).is_err());
        passes::all().iter().chain(own).copied().collect()
    }
}

/// What came of analyzing one trace.
#[derive(Debug)]
pub struct Analysis {
    /// How the replay went.
    pub report: Report,
    outcome: Outcome,
}

impl Analysis {
    /// It is `Clean` only if the whole trace replayed, every check was made in full, and no pass
    /// raised an alert.
    pub fn verdict(&self) -> Verdict {
        self.outcome.verdict()
    }

    /// Why the trace was not checked in full, if it was not.
    pub fn unchecked_reason(&self) -> Option<&str> {
        self.outcome.reason.as_deref()
    }
}

/// Analyzes one trace after another. Code that was translated for one serves the next.
pub struct Analyzer<'a> {
    runner: reprise_pass::Analyzer<'a>,
    options: AnalyzeOptions,
}

impl Reprise<'_> {
    /// Replays a trace once under all the chosen passes. `on_finding` gets each finding as it is
    /// made, with the name of its pass.
    pub fn analyze(
        &self,
        trace: &Trace,
        options: &AnalyzeOptions,
        on_finding: impl FnMut(&'static str, Finding),
    ) -> Result<Analysis> {
        self.analyzer(options).analyze(trace, on_finding)
    }

    /// For many traces, this is faster than calling [`analyze`](Self::analyze) for each.
    pub fn analyzer(&self, options: &AnalyzeOptions) -> Analyzer<'_> {
        Analyzer {
            runner: self
                .pass_runner()
                .with_options(options.pass_options.clone()),
            options: options.clone(),
        }
    }
}

impl Analyzer<'_> {
    /// Works as [`Reprise::analyze`] does.
    pub fn analyze(
        &mut self,
        trace: &Trace,
        on_finding: impl FnMut(&'static str, Finding),
    ) -> Result<Analysis> {
        self.options.check_folder(trace)?;
        let (replayed, found) = collect(
            trace.path(),
            &self.options.pass_options,
            on_finding,
            |sink| self.runner.analyze(trace, &self.options.passes, sink),
        )?;
        let report = replayed?;
        let outcome = Outcome::of(&report).and(found);
        Ok(Analysis { report, outcome })
    }
}

/// How an analysis within a budget ended.
pub(crate) enum Vetted {
    Replayed(Box<Report>, Outcome),
    OverBudget(Outcome),
    Halted,
    /// The trace could not be read, or the host failed.
    Failed(VetError),
}

/// Like [`Reprise::analyze`], but on a thread of a pool, which adds a budget and can be halted.
pub(crate) fn vet(
    vetter: &mut Vetter,
    path: &Path,
    trace: &reprise_schema::Trace,
    task: &Task,
    on_finding: impl FnMut(&'static str, Finding),
) -> Result<Vetted> {
    let (replayed, found) = collect(path, &task.options, on_finding, |sink| {
        vetter.vet(trace, task, sink)
    })?;
    Ok(match replayed {
        Ok(report) => {
            let outcome = Outcome::of(&report).and(found);
            Vetted::Replayed(report.into(), outcome)
        }
        Err(why @ VetError::OverBudget { at, .. }) => {
            Vetted::OverBudget(Outcome::short(Coverage::OverBudget, why, at).and(found))
        }
        Err(VetError::Halted) => Vetted::Halted,
        Err(why) => Vetted::Failed(why),
    })
}

/// Runs `replay`, writes the files that its findings carry, and adds the findings up.
fn collect<E>(
    path: &Path,
    options: &Options,
    mut on_finding: impl FnMut(&'static str, Finding),
    replay: impl FnOnce(&mut dyn FnMut(&'static str, Finding)) -> Result<Report, E>,
) -> Result<(Result<Report, E>, Outcome)> {
    let mut folder = options.folder().for_trace(path);
    let mut found = Outcome::CLEAN;
    let mut written = Ok(());
    let start = Instant::now();
    let replayed = replay(&mut |pass, mut finding| {
        if let (Some(folder), Ok(())) = (&mut folder, &written) {
            written = folder.keep(&mut finding);
        }
        found.add(pass, &finding);
        on_finding(pass, finding);
    });
    if let Ok(report) = &replayed {
        log_replay(path, report, start);
    }
    written.map_err(Error::Attachment)?;
    Ok((replayed, found))
}

//! All that `analyze` prints, around its progress bar.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};
use reprise_event::{Notice, Outcome, TraceFiles, Verdict, lock};
use reprise_pass::{Finding, Severity};
use reprise_schema::ImageId;
use schemars::JsonSchema;
use serde::Serialize;

use super::Povs;
use super::counts::Counts;
use crate::cli::print;
use crate::status::Status;
use crate::text;

/// Findings are written in whole lines, about this many bytes at a time.
const CHUNK: usize = 16 << 10;
/// How many of the files that are not traces a note names.
const STRAYS_NAMED: usize = 10;

/// The output and the counts that all threads share.
pub struct Console {
    pub json: bool,
    has_several_traces: bool,
    povs: Povs,
    bar: ProgressBar,
    counts: Mutex<Counts>,
    /// For each run and hash of a line, the name of the trace that it was printed for. There is
    /// none if every file is listed in full.
    printed: Option<Mutex<HashMap<[ImageId; 2], String>>>,
}

/// Prints the findings of one trace.
pub struct Listing<'a> {
    console: &'a Console,
    name: String,
    /// Identifies the run, and so is the same for the trace's copies and packs.
    run: Option<ImageId>,
    prefix: String,
    least: Severity,
    pending: String,
}

/// One finding. Its kind may add more fields.
#[derive(Serialize, JsonSchema)]
pub struct FindingLine<'a> {
    /// The path of its trace.
    trace: &'a str,
    /// The pass that made it, or `replay`.
    analyzer: &'a str,
    #[serde(flatten)]
    finding: &'a Finding,
}

impl Console {
    /// If it `folds_copies`, a line of text is printed once for a trace, its copies and its packs.
    pub fn new(json: bool, has_several_traces: bool, folds_copies: bool, povs: Povs) -> Self {
        let style = ProgressStyle::with_template(
            "{bar:30} {human_pos} of {human_len} traces, {eta} left {msg}",
        );
        let bar = if has_several_traces {
            ProgressBar::new(0)
        } else {
            ProgressBar::hidden()
        };
        let bar = bar.with_style(style.expect("the template is sound"));
        Self {
            json,
            has_several_traces,
            povs,
            bar,
            counts: Mutex::default(),
            printed: folds_copies.then(Mutex::default),
        }
    }

    /// Whether this finding has been printed for another file of the same run.
    fn is_repeat(&self, name: &str, run: Option<ImageId>, finding: &Finding) -> bool {
        let Some((printed, run)) = self.printed.as_ref().zip(run) else {
            return false;
        };
        let key = [run, ImageId::of(line(finding).to_string().as_bytes())];
        lock(printed).entry(key).or_insert_with(|| name.into()) != name
    }

    /// Adds traces to the progress bar's total.
    pub fn expect(&self, more: usize) {
        self.bar.inc_length(more as u64);
    }

    /// Writes a diagnostic above the progress bar.
    pub fn note(&self, message: &str) {
        self.bar.suspend(|| print::note_lines(message));
    }

    pub fn notice(&self, notice: Notice) {
        let message = match notice {
            Notice::Strays(paths) => {
                let (named, rest) = paths.split_at(paths.len().min(STRAYS_NAMED));
                let names = Vec::from_iter(named.iter().map(|path| path.display().to_string()));
                let rest = match rest.len() {
                    0 => String::new(),
                    count => format!(" and {count} more"),
                };
                let names = names.join(", ");
                format!("not named *.trace, and so passed over: {names}{rest}")
            }
            Notice::Following {
                path,
                replayed,
                behind,
            } => format!(
                "{} is being recorded; the replay is at {:.1} s, and {:.1} s behind",
                path.display(),
                replayed.as_secs_f64(),
                behind.as_secs_f64(),
            ),
        };
        self.note(&text::line(&message));
    }

    /// Starts the listing of one trace, which shows findings that are at least this severe.
    pub fn listing(&self, path: &Path, run: Option<ImageId>, least: Severity) -> Listing<'_> {
        let name = reprise_base::fs::path_text(path);
        let prefix = if self.has_several_traces {
            format!("{}: ", text::line(&name))
        } else {
            String::new()
        };
        Listing {
            console: self,
            name,
            run,
            prefix,
            least,
            pending: String::new(),
        }
    }

    /// Counts a trace's verdict.
    pub fn count(&self, arrival: &TraceFiles, outcome: &Outcome, was_known: bool) {
        let counts = &mut *lock(&self.counts);
        counts.add(arrival, outcome, was_known);
        if outcome.verdict() != Verdict::Clean {
            self.bar
                .set_message(format!("({})", counts.list(Verdict::Alert)));
        }
        self.bar.inc(1);
        if was_known {
            self.bar.reset_eta();
        }
    }

    /// Stops counting copies and packs. Each pair is a file's real path, and that of its original.
    pub fn fold(&self, copies: &[(PathBuf, PathBuf)]) {
        let mut counts = lock(&self.counts);
        copies
            .iter()
            .for_each(|(copy, original)| counts.fold(copy, original));
    }

    /// Prints the root causes, and with `checks` a summary. Returns the exit status.
    pub fn finish(self, checks: Option<&str>) -> Status {
        let unvetted = self
            .bar
            .length()
            .unwrap_or(0)
            .saturating_sub(self.bar.position());
        self.bar.finish_and_clear();
        let counts = lock(&self.counts);
        let groups = self.povs.groups(|name| counts.counted_as(name));
        for (trace, finding) in groups.into_iter().filter(|_| self.has_several_traces) {
            let group = FindingLine {
                trace: &trace,
                analyzer: reprise_pov_classify::PASS.name,
                finding: &finding,
            };
            print::line(&if self.json {
                text::json(&group)
            } else {
                text::line(&finding.message)
            });
        }
        if let Some((checks, summary)) = checks.zip(counts.summary(unvetted)) {
            print::note(&format!("checks: {checks}"));
            print::note(&summary);
        }
        counts.status()
    }
}

impl Listing<'_> {
    pub fn add(&mut self, analyzer: &str, finding: &Finding) {
        let Self {
            console,
            name,
            run,
            prefix,
            pending,
            least,
        } = self;
        let intention = console.povs.note(name, *run, finding);
        for finding in Some(finding)
            .filter(|finding| finding.severity >= *least)
            .into_iter()
            .chain(&intention)
        {
            match console.json {
                true => writeln!(
                    pending,
                    "{}",
                    text::json(&FindingLine {
                        trace: name,
                        analyzer,
                        finding
                    })
                ),
                false if console.is_repeat(name, *run, finding) => Ok(()),
                false => writeln!(pending, "{prefix}{}", line(finding)),
            }
            .expect("a string takes any text");
        }
        if finding.is_alert_of(analyzer) {
            lock(&console.counts).has_alert = true;
        }
        if pending.len() >= CHUNK || finding.severity == Severity::Alert {
            self.flush();
        }
    }

    pub fn note(&mut self, message: &str) {
        self.flush();
        self.console.note(&format!("{}{message}", self.prefix));
    }

    /// Says so if these files were read as one.
    pub fn note_parts(&mut self, arrival: &TraceFiles) {
        if let parts @ [_, .., last] = &arrival.paths()[..] {
            self.note(&format!(
                "vetted as one recording of {} parts, up to {}",
                parts.len(),
                text::path(last)
            ));
        }
    }

    pub fn flush(&mut self) {
        if !self.pending.is_empty() {
            self.console
                .bar
                .suspend(|| print::exit_on_error(io::stdout().write_all(self.pending.as_bytes())));
            self.pending.clear();
        }
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}

/// A finding for people: when, who and what.
pub fn line(finding: &Finding) -> impl fmt::Display {
    fmt::from_fn(|f| {
        write!(f, "{:>12} ", finding.at)?;
        if let Some((tid, comm)) = finding.tid.zip(finding.comm.as_ref()) {
            write!(f, "{tid:>5} {:<15} ", text::line(comm))?;
        }
        f.write_str(match finding.severity {
            _ if finding.is_unchecked() => "UNCHECKED: ",
            Severity::Info => "",
            Severity::Warning => "warning: ",
            Severity::Alert => "ALERT: ",
        })?;
        f.write_str(&text::line(finding.headline()))
    })
}

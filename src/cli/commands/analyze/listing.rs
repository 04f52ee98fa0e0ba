//! Printing the findings of one trace.

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use reprise_event::{TraceFiles, TraceLabels, lock, run_of};
use reprise_pass::{Finding, Severity};
use reprise_schema::{Header, ImageId};
use schemars::JsonSchema;
use serde::Serialize;

use super::Console;
use crate::cli::print;
use crate::text;

/// Findings are written in whole lines, about this many bytes at a time.
const CHUNK: usize = 16 << 10;
/// Under a progress bar, so many findings in each second are written as they come. Any more are a
/// flood, which nobody reads line by line.
const PROMPT_LINES: u32 = 100;

pub struct Listing<'a> {
    console: &'a Console,
    name: String,
    /// Identifies the run, and so is the same for the trace's copies and packs.
    pub run: Option<ImageId>,
    pub labels: TraceLabels,
    prefix: String,
    least: Severity,
    pending: String,
    /// When this second began, and how many findings have come in it.
    second: Instant,
    lines_this_second: u32,
}

/// One finding. Its kind may add more fields.
#[derive(Serialize, JsonSchema)]
pub struct FindingLine<'a> {
    /// The path of its trace.
    pub(super) trace: &'a str,
    /// The pass that made it, or `replay`.
    pub(super) analyzer: &'a str,
    #[serde(flatten)]
    pub(super) finding: &'a Finding,
}

impl<'a> Listing<'a> {
    /// It shows findings that are at least this severe.
    pub fn new(console: &'a Console, path: &Path, least: Severity) -> Self {
        let name = reprise_base::fs::path_text(path);
        let prefix = if console.has_several_traces {
            format!("{}: ", text::line(&name))
        } else {
            String::new()
        };
        Self {
            console,
            name,
            run: None,
            labels: TraceLabels::default(),
            prefix,
            least,
            pending: String::new(),
            second: Instant::now(),
            lines_this_second: 0,
        }
    }

    /// Says which trace it is of.
    pub fn of(mut self, header: &Header) -> Self {
        self.run = Some(run_of(header));
        self.labels = TraceLabels::of(header);
        self
    }

    pub fn add(&mut self, analyzer: &str, finding: &Finding) {
        let console = self.console;
        let intention = console.povs.note(&self.name, self.run, finding);
        let shown = Some(finding).filter(|finding| finding.severity >= self.least);
        for finding in shown.into_iter().chain(&intention) {
            if console.json {
                let line = text::json(&FindingLine {
                    trace: &self.name,
                    analyzer,
                    finding,
                });
                writeln!(self.pending, "{line}").expect("a string takes any text");
            } else if !console.was_previewed(&self.name, finding) {
                self.write_text(finding);
            }
        }
        if let Some(run) = self.run.filter(|_| !console.json)
            && (finding.severity == Severity::Alert || finding.kind == "root-cause")
        {
            lock(&console.incidents).add(run, &self.name, &self.labels, analyzer, finding);
        }
        if finding.is_alert_of(analyzer) {
            lock(&console.counts).has_alert = true;
        }
        if self.pending.len() >= CHUNK || finding.severity == Severity::Alert || self.is_prompt() {
            self.flush();
        }
    }

    /// Prints an alert now, and not when it is [added](Self::add) later.
    pub fn preview(&mut self, alert: &Finding) {
        self.console.note_preview(&self.name, alert);
        self.write_text(alert);
        self.flush();
    }

    fn write_text(&mut self, finding: &Finding) {
        if !self.console.is_repeat(&self.name, self.run, finding) {
            writeln!(self.pending, "{}{}", self.prefix, line(finding))
                .expect("a string takes any text");
        }
    }

    /// Whether someone waits for what is pending.
    fn is_prompt(&mut self) -> bool {
        if !self.console.progress.is_shown() || self.pending.is_empty() {
            return false;
        }
        if self.second.elapsed() > Duration::from_secs(1) {
            self.second = Instant::now();
            self.lines_this_second = 0;
        }
        self.lines_this_second += 1;
        self.lines_this_second <= PROMPT_LINES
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
                .progress
                .above(|| print::exit_on_error(io::stdout().write_all(self.pending.as_bytes())));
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

//! All that `analyze` prints, around its progress bar.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};
use reprise_event::{Notice, Verdict, lock};
use reprise_pass::{Finding, Severity};
use serde::Serialize;

use super::Povs;
use crate::{Status, text};

/// Findings are written in whole lines, about this many bytes at a time.
const CHUNK: usize = 16 << 10;
const STRAYS_NAMED: usize = 10;

pub struct Console {
    pub json: bool,
    among_others: bool,
    povs: Povs,
    bar: ProgressBar,
    score: Mutex<Score>,
}

#[derive(Default)]
struct Score {
    verdicts: BTreeMap<Verdict, u64>,
    known: u64,
    /// Of a recording that has not ended, too.
    has_alert: bool,
}

/// Prints the findings of one trace.
pub struct Listing<'a> {
    console: &'a Console,
    name: String,
    prefix: String,
    least: Severity,
    pending: String,
}

#[derive(Serialize)]
struct Line<'a> {
    trace: &'a str,
    analyzer: &'a str,
    #[serde(flatten)]
    finding: &'a Finding,
}

impl Console {
    pub fn new(json: bool, among_others: bool, povs: Povs) -> Self {
        let style =
            ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} traces, {eta} left {msg}");
        let bar = if among_others { ProgressBar::new(0) } else { ProgressBar::hidden() };
        let bar = bar.with_style(style.expect("the template is sound"));
        Self { json, among_others, povs, bar, score: Mutex::default() }
    }

    pub fn expect(&self, more: usize) {
        self.bar.inc_length(more as u64);
    }

    /// As [`text::note_lines`].
    pub fn note(&self, message: &str) {
        self.bar.suspend(|| text::note_lines(message));
    }

    pub fn notice(&self, notice: Notice) {
        self.note(&text::line(&match notice {
            Notice::Strays(paths) => {
                let names =
                    Vec::from_iter(paths.iter().take(STRAYS_NAMED).map(|path| path.display().to_string()));
                let rest = if paths.len() > names.len() {
                    format!(" and {} more", paths.len() - names.len())
                } else {
                    String::new()
                };
                format!("not named *.trace, and so passed over: {}{rest}", names.join(", "))
            }
            Notice::Trailing { path, replayed, behind } => {
                let [replayed, behind] = [replayed, behind].map(|time| time.as_secs_f64());
                format!(
                    "{} is being recorded; the replay is at {replayed:.1} s, and {behind:.1} s behind",
                    path.display()
                )
            }
        }));
    }

    /// It shows what is at least this severe.
    pub fn listing(&self, path: &Path, least: Severity) -> Listing<'_> {
        let name = path.to_string_lossy().into_owned();
        let prefix = if self.among_others { format!("{}: ", text::line(&name)) } else { String::new() };
        Listing { console: self, name, prefix, least, pending: String::new() }
    }

    pub fn count(&self, verdict: Verdict, was_known: bool) {
        let score = &mut *lock(&self.score);
        *score.verdicts.entry(verdict).or_default() += 1;
        score.known += u64::from(was_known);
        if verdict != Verdict::Clean {
            self.bar.set_message(format!("({})", score.list(Verdict::Alert)));
        }
        self.bar.inc(1);
        if was_known {
            self.bar.reset_eta();
        }
    }

    pub fn finish(self, sums_up: bool) -> Status {
        self.bar.finish_and_clear();
        for (trace, finding) in self.povs.groups().into_iter().filter(|_| self.among_others) {
            let group = Line { trace: &trace, analyzer: reprise_pov_classify::PASS.name, finding: &finding };
            text::print(&if self.json { text::json(&group) } else { text::line(&finding.message) });
        }
        let (score, expected) = (lock(&self.score), self.bar.length().unwrap_or(0));
        let done: u64 = score.verdicts.values().sum();
        if sums_up && done > 0 {
            let known = if score.known > 0 {
                format!("; {} known before", text::count(score.known))
            } else {
                String::new()
            };
            let left = if expected > done {
                format!("; {} not yet vetted", text::count(expected - done))
            } else {
                String::new()
            };
            text::note(&format!("{}{known}{left}", score.list(Verdict::Clean)));
        }
        let alerted = if score.has_alert { Status::ALERT } else { Status::SUCCESS };
        score.verdicts.keys().map(|&verdict| Status::from(verdict)).fold(alerted, Status::max)
    }
}

impl Score {
    fn list(&self, from: Verdict) -> String {
        let each =
            self.verdicts.range(from..).map(|(verdict, &count)| format!("{} {verdict}", text::count(count)));
        Vec::from_iter(each).join(", ").replace('-', " ")
    }
}

impl Listing<'_> {
    pub fn add(&mut self, analyzer: &str, finding: &Finding) {
        let Self { console, name, prefix, pending, least } = self;
        let intention = console.povs.note(name, finding);
        for finding in
            Some(finding).filter(|finding| finding.severity >= *least).into_iter().chain(&intention)
        {
            match console.json {
                true => writeln!(pending, "{}", text::json(&Line { trace: name, analyzer, finding })),
                false => writeln!(pending, "{prefix}{}", line(finding)),
            }
            .expect("a string takes any text");
        }
        if finding.severity == Severity::Alert {
            lock(&console.score).has_alert = true;
        }
        if pending.len() >= CHUNK || finding.severity == Severity::Alert {
            self.flush();
        }
    }

    pub fn note(&mut self, message: &str) {
        self.flush();
        self.console.note(&format!("{}{message}", self.prefix));
    }

    pub fn flush(&mut self) {
        if !self.pending.is_empty() {
            self.console.bar.suspend(|| text::written(io::stdout().write_all(self.pending.as_bytes())));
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

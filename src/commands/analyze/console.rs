//! All that `analyze` prints, around its progress bar.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};
use reprise_event::{Arrival, Notice, Outcome, Verdict, lock};
use reprise_pass::{Finding, Severity};
use reprise_schema::ImageId;
use serde::Serialize;

use super::Povs;
use super::tally::Tally;
use crate::{Status, text};

/// Findings are written in whole lines, about this many bytes at a time.
const CHUNK: usize = 16 << 10;
const STRAYS_NAMED: usize = 10;

pub struct Console {
    pub json: bool,
    among_others: bool,
    povs: Povs,
    bar: ProgressBar,
    tally: Mutex<Tally>,
    /// For each run and hash of a line, the name of the trace that it was printed for. There is
    /// none if every file is listed in full.
    printed: Option<Mutex<HashMap<[ImageId; 2], String>>>,
}

/// Prints the findings of one trace.
pub struct Listing<'a> {
    console: &'a Console,
    name: String,
    /// The same for its copies and packs.
    run: Option<ImageId>,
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
    /// If it `folds_copies`, a line of text is printed once for a trace, its copies and its packs.
    pub fn new(json: bool, among_others: bool, folds_copies: bool, povs: Povs) -> Self {
        let style = ProgressStyle::with_template(
            "{bar:30} {human_pos} of {human_len} traces, {eta} left {msg}",
        );
        let bar = if among_others {
            ProgressBar::new(0)
        } else {
            ProgressBar::hidden()
        };
        let bar = bar.with_style(style.expect("the template is sound"));
        Self {
            json,
            among_others,
            povs,
            bar,
            tally: Mutex::default(),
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
    pub fn listing(&self, path: &Path, run: Option<ImageId>, least: Severity) -> Listing<'_> {
        let name = reprise_base::fs::path_text(path);
        let prefix = if self.among_others {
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

    pub fn count(&self, arrival: &Arrival, outcome: &Outcome, was_known: bool) {
        let tally = &mut *lock(&self.tally);
        tally.add(arrival, outcome, was_known);
        if outcome.verdict() != Verdict::Clean {
            self.bar
                .set_message(format!("({})", tally.list(Verdict::Alert)));
        }
        self.bar.inc(1);
        if was_known {
            self.bar.reset_eta();
        }
    }

    /// Each is a file's real path, with that of the one that it counts as.
    pub fn fold(&self, copies: &[(PathBuf, PathBuf)]) {
        let mut tally = lock(&self.tally);
        copies
            .iter()
            .for_each(|(copy, original)| tally.fold(copy, original));
    }

    /// With `checks`, it sums up.
    pub fn finish(self, checks: Option<&str>) -> Status {
        let unvetted = self
            .bar
            .length()
            .unwrap_or(0)
            .saturating_sub(self.bar.position());
        self.bar.finish_and_clear();
        let tally = lock(&self.tally);
        let groups = self.povs.groups(|name| tally.counted_as(name));
        for (trace, finding) in groups.into_iter().filter(|_| self.among_others) {
            let group = Line {
                trace: &trace,
                analyzer: reprise_pov_classify::PASS.name,
                finding: &finding,
            };
            text::print(&if self.json {
                text::json(&group)
            } else {
                text::line(&finding.message)
            });
        }
        if let Some((checks, summary)) = checks.zip(tally.summary(unvetted)) {
            text::note(&format!("checks: {checks}"));
            text::note(&summary);
        }
        tally.status()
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
                    text::json(&Line {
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
            lock(&console.tally).has_alert = true;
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
    pub fn note_parts(&mut self, arrival: &Arrival) {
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
                .suspend(|| text::written(io::stdout().write_all(self.pending.as_bytes())));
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

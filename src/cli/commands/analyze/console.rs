//! All that `analyze` prints, around its progress bar.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use reprise_event::{IncidentTable, Notice, Outcome, Rounds, TraceFiles, Verdict, lock};
use reprise_pass::{Finding, Severity};
use reprise_schema::ImageId;

use super::counts::Counts;
use super::{FindingLine, Povs, Progress, incidents, line};
use crate::cli::print;
use crate::status::Status;
use crate::text;

/// How many of the files that are not traces a note names.
const STRAYS_NAMED: usize = 10;

/// The output and the counts that all threads share.
pub struct Console {
    pub json: bool,
    pub has_several_traces: bool,
    pub povs: Povs,
    pub progress: Progress,
    pub counts: Mutex<Counts>,
    pub incidents: Mutex<IncidentTable>,
    /// By a hash of the trace's name and the line, how many alerts were printed before they were
    /// kept.
    previewed: Mutex<HashMap<ImageId, u64>>,
    /// For each run and hash of a line, the name of the trace that it was printed for. There is
    /// none if every file is listed in full.
    printed: Option<Mutex<HashMap<[ImageId; 2], String>>>,
}

impl Console {
    /// If it `folds_copies`, a line of text is printed once for a trace, its copies and its packs.
    pub fn new(
        json: bool,
        has_several_traces: bool,
        folds_copies: bool,
        povs: Povs,
        progress: Progress,
    ) -> Self {
        Self {
            json,
            has_several_traces,
            povs,
            progress,
            counts: Mutex::default(),
            incidents: Mutex::default(),
            previewed: Mutex::default(),
            printed: folds_copies.then(Mutex::default),
        }
    }

    /// Whether this finding has been printed for another file of the same run.
    pub fn is_repeat(&self, name: &str, run: Option<ImageId>, finding: &Finding) -> bool {
        let Some((printed, run)) = self.printed.as_ref().zip(run) else {
            return false;
        };
        let key = [run, ImageId::of(line(finding).to_string().as_bytes())];
        lock(printed).entry(key).or_insert_with(|| name.into()) != name
    }

    pub fn note_preview(&self, name: &str, alert: &Finding) {
        *lock(&self.previewed)
            .entry(preview_key(name, alert))
            .or_default() += 1;
    }

    /// Whether this finding has been printed already. Each preview stands for one finding.
    pub fn was_previewed(&self, name: &str, finding: &Finding) -> bool {
        if finding.severity != Severity::Alert {
            return false;
        }
        let previewed = &mut *lock(&self.previewed);
        let key = preview_key(name, finding);
        let count = previewed.remove(&key).unwrap_or(0);
        if count > 1 {
            previewed.insert(key, count - 1);
        }
        count > 0
    }

    /// Writes a diagnostic above the progress bar.
    pub fn note(&self, message: &str) {
        self.progress.note(message);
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
                format!("skipped files that are not named *.trace: {names}{rest}")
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

    /// Counts a trace's verdict.
    pub fn count(&self, arrival: &TraceFiles, outcome: &Outcome, was_known: bool) {
        let counts = &mut *lock(&self.counts);
        counts.add(arrival, outcome, was_known);
        self.progress.count(counts.list(Verdict::Alert), was_known);
    }

    /// Stops counting copies and packs. Each pair is a file's real path, and that of its original.
    pub fn fold(&self, copies: &[(PathBuf, PathBuf)]) {
        let mut counts = lock(&self.counts);
        copies
            .iter()
            .for_each(|(copy, original)| counts.fold(copy, original));
    }

    /// Prints the root causes, the referee's table, and with `checks` a summary. Returns the exit
    /// status.
    pub fn finish(self, checks: Option<&str>, rounds: Option<Rounds>) -> Result<Status> {
        let unvetted = self.progress.unvetted();
        drop(self.progress);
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
        let table = lock(&self.incidents);
        let rows = table.rows(rounds)?;
        for line in incidents::lines(&rows) {
            print::line(&line);
        }
        if rows
            .iter()
            .any(|it| it.alert.kind == "crash" && it.flaw.is_none())
        {
            print::note("to find the client and the cause of each crash, add --explain");
        }
        if table.left_out() > 0 {
            let count = text::count(table.left_out());
            print::note(&format!(
                "the table leaves out {count} more rows; with --db, the `incidents` view has them \
                 all"
            ));
        }
        if let Some((checks, summary)) = checks.zip(counts.summary(unvetted)) {
            print::note(&format!("checks: {checks}"));
            print::note(&summary);
        }
        Ok(counts.status())
    }
}

fn preview_key(name: &str, alert: &Finding) -> ImageId {
    ImageId::of(format!("{name}\n{}", line(alert)).as_bytes())
}

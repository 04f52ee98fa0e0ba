//! Counting verdicts, each trace once.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use reprise_event::{Outcome, TraceFiles, Verdict};

use crate::status::Status;
use crate::text;

#[derive(Default)]
pub struct Counts {
    /// By the real path of each trace's first file.
    traces: HashMap<PathBuf, Entry>,
    verdicts: BTreeMap<Verdict, u64>,
    /// The name of each copy or pack that is not counted, with that of the trace that is.
    copies: HashMap<String, String>,
    /// Whether any alert was raised, even in a recording that has not ended.
    pub has_alert: bool,
}

struct Entry {
    name: String,
    verdict: Verdict,
    status: Status,
    was_known: bool,
}

impl Counts {
    /// Counts a verdict, in place of any earlier one for the same files.
    pub fn add(&mut self, arrival: &TraceFiles, outcome: &Outcome, was_known: bool) {
        let paths = arrival.real_paths();
        for path in &paths {
            self.remove(path);
        }
        let verdict = outcome.verdict();
        *self.verdicts.entry(verdict).or_default() += 1;
        self.traces.insert(
            paths[0].into(),
            Entry {
                name: reprise_base::fs::path_text(arrival.path()),
                verdict,
                status: outcome.into(),
                was_known,
            },
        );
    }

    /// Stops counting a copy or a pack of a trace that is counted.
    pub fn fold(&mut self, copy: &Path, original: &Path) {
        if let Some(original) = self.traces.get(original).map(|entry| entry.name.clone())
            && let Some(copy) = self.remove(copy)
        {
            self.copies.insert(copy.name, original);
        }
    }

    /// The name of the trace that is counted for this one.
    pub fn counted_as(&self, name: &str) -> String {
        self.copies.get(name).map_or(name, String::as_str).into()
    }

    fn remove(&mut self, path: &Path) -> Option<Entry> {
        let old = self.traces.remove(path)?;
        *self.verdicts.entry(old.verdict).or_default() -= 1;
        Some(old)
    }

    /// The count of each verdict from this one on.
    pub fn list(&self, from: Verdict) -> String {
        let counted = self.verdicts.range(from..).filter(|&(_, &count)| count > 0);
        let each = counted.map(|(verdict, &count)| format!("{} {verdict}", text::count(count)));
        Vec::from_iter(each).join(", ").replace('-', " ")
    }

    /// There is none if no trace has a verdict.
    pub fn summary(&self, unvetted: u64) -> Option<String> {
        let known = self.traces.values().filter(|entry| entry.was_known).count() as u64;
        let copies = if self.copies.len() == 1 {
            "copy or pack not counted"
        } else {
            "copies or packs not counted"
        };
        let remarks = [
            (known, "already vetted"),
            (self.copies.len() as u64, copies),
            (unvetted, "not yet vetted"),
        ];
        let remarks = remarks.iter().filter(|&&(count, _)| count > 0);
        let remarks = String::from_iter(
            remarks.map(|&(count, what)| format!("; {} {what}", text::count(count))),
        );
        (!self.traces.is_empty())
            .then(|| format!("traces by verdict: {}{remarks}", self.list(Verdict::Clean)))
    }

    pub fn status(&self) -> Status {
        let alerted = if self.has_alert {
            Status::ALERT
        } else {
            Status::SUCCESS
        };
        self.traces
            .values()
            .map(|entry| entry.status)
            .fold(alerted, Status::max)
    }
}

//! Printing results, as TAP or JSON, in the order of the polls.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use reprise_cgc::poll::Entry;
use serde_json::json;

use super::Played;
use crate::{Status, text};

#[derive(Clone, Copy, clap::Args)]
pub struct Style {
    /// Show the bytes of the reads and writes that have `echo`
    #[arg(long)]
    debug: bool,
    /// Print one JSON object for each poll
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

pub struct Report {
    style: Style,
    /// By index: polls that ended while an earlier one was still being played.
    waiting: BTreeMap<usize, String>,
    printed: usize,
    tests: Tally,
    polls: Tally,
    status: Status,
}

impl Report {
    pub fn new(style: Style) -> Self {
        let (tests, polls) = Default::default();
        Self {
            style,
            waiting: BTreeMap::new(),
            printed: 0,
            tests,
            polls,
            status: Status::SUCCESS,
        }
    }

    pub fn add(&mut self, index: usize, path: &Path, result: Result<Played>) {
        let name = path.to_string_lossy();
        let result = result.map_err(|error| text::explain(&error));
        let (status, passed, failed) = match &result {
            Ok(played) => {
                let status = if played.verdict.is_ok() {
                    Status::SUCCESS
                } else {
                    Status::ALERT
                };
                (
                    status,
                    played.transcript.passed(),
                    played.transcript.failed(),
                )
            }
            Err(error) => {
                text::note(error);
                (Status::BAD_INPUT, 0, 1)
            }
        };
        self.status = self.status.max(status);
        self.tests.passed += passed;
        self.tests.failed += failed;
        *if status == Status::SUCCESS {
            &mut self.polls.passed
        } else {
            &mut self.polls.failed
        } += 1;

        let said = match (&result, self.style.json) {
            (Ok(played), true) => object(&name, played),
            (Err(error), true) => {
                text::json(&json!({ "poll": name, "passed": false, "error": error }))
            }
            (Ok(played), false) => tap(&name, played, self.style.debug),
            (Err(error), false) => text::line(&format!("not ok - {error}")),
        };
        self.waiting.insert(index, said);
        while let Some(said) = self.waiting.remove(&self.printed) {
            text::print(&said);
            self.printed += 1;
        }
    }

    pub fn finish(self) -> Status {
        if !self.style.json {
            for (what, Tally { passed, failed }) in
                [("total tests", self.tests), ("polls", self.polls)]
            {
                text::print(&format!(
                    "# {what} passed: {passed}\n# {what} failed: {failed}"
                ));
            }
        }
        self.status
    }
}

/// The unnumbered line that cb-test adds.
pub fn verdict(verdict: &Result<String, String>) -> String {
    verdict
        .as_ref()
        .map_or_else(|why| format!("not ok - {why}"), |why| format!("ok - {why}"))
}

fn tap(name: &str, played: &Played, debug: bool) -> String {
    let Played {
        cbid,
        setup,
        transcript,
        outcome,
        ..
    } = played;
    let binaries: Vec<_> = setup
        .challenges
        .iter()
        .map(|binary| binary.name.as_str())
        .collect();
    let mut lines = vec![
        format!("# {cbid} - {name}"),
        format!(
            "# connected to {}, with seed {}",
            binaries.join(" "),
            setup.seed
        ),
    ];
    lines.extend(transcript.tap(debug));
    lines.extend(
        outcome
            .alerts
            .iter()
            .map(|rule| format!("# IDS alert: {rule}")),
    );
    lines.push(format!("# tests passed: {}", transcript.passed()));
    lines.push(format!("# tests failed: {}", transcript.failed()));
    lines.push(verdict(&played.verdict));
    lines
        .iter()
        .map(|line| text::line(line))
        .collect::<Vec<_>>()
        .join("\n")
}

fn object(name: &str, played: &Played) -> String {
    let failure = played.transcript.0.iter().find_map(|entry| match entry {
        Entry::Failed { text, line, notes } => {
            Some(json!({ "step": text, "line": line, "notes": notes }))
        }
        _ => None,
    });
    let (Ok(verdict) | Err(verdict)) = &played.verdict;
    text::json(&json!({
        "poll": name,
        "cbid": played.cbid,
        "seed": played.setup.seed.to_string(),
        "passed": played.verdict.is_ok(),
        "verdict": verdict,
        "tests_passed": played.transcript.passed(),
        "tests_failed": played.transcript.failed(),
        "failure": failure,
        "ends": played.outcome.ends.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "alerts": played.outcome.alerts,
        "blocked": played.outcome.blocked,
        "trace": played.trace.as_ref().map(|trace| trace.to_string_lossy()),
    }))
}

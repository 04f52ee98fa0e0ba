//! Printing results, as TAP or JSON, in the order of the polls.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use reprise_cgc::End;
use reprise_cgc::poll::Entry;
use schemars::JsonSchema;
use serde::Serialize;

use super::Played;
use crate::cli::print;
use crate::status::Status;
use crate::text;

#[derive(Clone, Copy, clap::Args)]
pub struct Style {
    /// Show the bytes of each read and write that has the `echo` attribute
    #[arg(long)]
    debug: bool,
    /// Print one JSON object for each poll
    #[arg(long)]
    json: bool,
}

/// How one poll went.
#[derive(Serialize, JsonSchema)]
pub struct PollResult<'a> {
    /// The path of its file.
    poll: &'a str,
    passed: bool,
    #[serde(flatten)]
    details: PollDetails<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum PollDetails<'a> {
    Played {
        cbid: &'a str,
        seed: String,
        /// Why it passed or failed.
        verdict: &'a str,
        tests_passed: usize,
        tests_failed: usize,
        /// The first step that failed.
        failure: Option<FailedStep<'a>>,
        /// How each binary of the set ended.
        ends: Vec<String>,
        /// The IDS rules that raised an alert.
        alerts: &'a BTreeSet<String>,
        /// The IDS rule that blocked the connection.
        blocked: Option<&'a str>,
        /// The path of its trace, if one was kept.
        trace: Option<String>,
    },
    /// It could not be played.
    Error { error: &'a str },
}

#[derive(Serialize, JsonSchema)]
struct FailedStep<'a> {
    step: &'a str,
    /// Its line in the poll's file.
    line: usize,
    /// What was expected, and what came.
    notes: &'a [String],
}

#[derive(Default)]
struct Counts {
    passed: usize,
    failed: usize,
}

pub struct Report {
    style: Style,
    /// By index: polls that ended while an earlier one was still being played.
    waiting: BTreeMap<usize, String>,
    printed: usize,
    tests: Counts,
    polls: Counts,
    status: Status,
}

impl Report {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            waiting: BTreeMap::new(),
            printed: 0,
            tests: Counts::default(),
            polls: Counts::default(),
            status: Status::SUCCESS,
        }
    }

    pub fn add(&mut self, index: usize, path: &Path, result: Result<Played>) {
        let name = path.to_string_lossy();
        let result = result.map_err(|error| text::explain(error.as_ref()));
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
                print::note(error);
                (Status::BAD_INPUT, 0, 1)
            }
        };
        self.status = self.status.max(status);
        self.tests.passed += passed;
        self.tests.failed += failed;
        if status == Status::SUCCESS {
            self.polls.passed += 1;
        } else {
            self.polls.failed += 1;
        }

        let output = match (&result, self.style.json) {
            (Ok(played), true) => json_line(&name, played.verdict.is_ok(), details(played)),
            (Err(error), true) => json_line(&name, false, PollDetails::Error { error }),
            (Ok(played), false) => tap(&name, played, self.style.debug),
            (Err(error), false) => text::line(&format!("not ok - {error}")),
        };
        self.waiting.insert(index, output);
        while let Some(output) = self.waiting.remove(&self.printed) {
            print::line(&output);
            self.printed += 1;
        }
    }

    pub fn finish(self) -> Status {
        if !self.style.json {
            for (what, Counts { passed, failed }) in
                [("total tests", self.tests), ("polls", self.polls)]
            {
                print::line(&format!(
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

fn json_line(poll: &str, passed: bool, details: PollDetails) -> String {
    print::json_line(&PollResult {
        poll,
        passed,
        details,
    })
}

fn details(played: &Played) -> PollDetails<'_> {
    let failure = played.transcript.0.iter().find_map(|entry| match entry {
        Entry::Failed { text, line, notes } => Some(FailedStep {
            step: text,
            line: *line,
            notes,
        }),
        _ => None,
    });
    let (Ok(verdict) | Err(verdict)) = &played.verdict;
    PollDetails::Played {
        cbid: &played.cbid,
        seed: played.setup.seed.to_string(),
        verdict,
        tests_passed: played.transcript.passed(),
        tests_failed: played.transcript.failed(),
        failure,
        ends: played.outcome.ends.iter().map(End::to_string).collect(),
        alerts: &played.outcome.alerts,
        blocked: played.outcome.blocked.as_deref(),
        trace: played.trace.as_ref().map(|it| it.to_string_lossy().into()),
    }
}

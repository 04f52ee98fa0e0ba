//! `--benign`: learning the routes by which flags leave when nobody steals them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use reprise_event::{Inbox, Task, TraceFiles, Vetter};
use reprise_pass::{Finding, Options};
use reprise_pov_classify::PASS;

use super::progress::Progress;
use crate::passes;
use crate::text;

/// Vets these traces, and returns the task's options with a `--benign-route` for each route that a
/// flag took in them.
pub fn learn(
    paths: &[PathBuf],
    vetter: &mut Vetter,
    task: &Task,
    progress: &Progress,
) -> Result<Options> {
    let options = &task.options;
    ensure!(
        options.has(&PASS, "--flag") || options.has(&PASS, "--flag-pattern"),
        "--benign does nothing without --flag or --flag-pattern"
    );
    let task = Task {
        passes: vec![PASS],
        options: options.clone().terse(false),
        budget: task.budget,
    };
    let mut routes = BTreeSet::new();
    for files in Inbox::new(paths, None).take_all(&|_| {})? {
        let seen = vet(&files, vetter, &task, progress)?;
        progress.note(&seen.describe(files.path()));
        routes.extend(seen.routes);
    }
    options
        .with_more(passes::all(), "--benign-route", routes)
        .map_err(|why| anyhow!("--benign cannot be used: {why}"))
}

/// What one benign trace showed.
#[derive(Default)]
struct Seen {
    routes: BTreeSet<String>,
    /// Why a check could not be made in full.
    unchecked: Option<String>,
    has_crash: bool,
}

fn vet(files: &TraceFiles, vetter: &mut Vetter, task: &Task, progress: &Progress) -> Result<Seen> {
    let name = reprise_base::fs::path_text(files.path());
    let cannot = || format!("cannot vet the benign trace {name}");
    let trace = files.open().with_context(cannot)?;
    let activity = progress.begin(vetter, files.path(), Some(&trace));
    let mut seen = Seen::default();
    let mut note = |_, finding: Finding| {
        activity.note(&finding);
        seen.add(&finding);
    };
    let report = vetter.vet(&trace, task, &mut note).with_context(cannot)?;
    ensure!(
        report.is_verified(),
        "the benign trace {name} does not replay to its end; `reprise replay` says why"
    );
    Ok(seen)
}

impl Seen {
    fn add(&mut self, finding: &Finding) {
        let route = finding.details.get("route").and_then(|it| it.as_str());
        match &*finding.kind {
            "route" => self.routes.extend(route.map(Into::into)),
            "crash" => self.has_crash = true,
            _ if finding.is_unchecked() => {
                self.unchecked
                    .get_or_insert_with(|| finding.message.clone());
            }
            _ => {}
        }
    }

    fn describe(&self, path: &Path) -> String {
        let name = text::path(path);
        let mut phrases = vec![match self.routes.len() {
            0 => format!(
                "no flag is sent in the benign trace {name}, so it marks no route as benign; \
                 record a trace in which the checker fetches its flags"
            ),
            1 => format!("the benign trace {name} marks 1 route as benign"),
            count => format!("the benign trace {name} marks {count} routes as benign"),
        }];
        if let Some(why) = &self.unchecked {
            let why = text::line(why);
            phrases.push(format!(
                "it was not checked in full, so routes may be missing: {why}"
            ));
        }
        if self.has_crash {
            phrases.push("a program crashes in it, so it may not be benign".into());
        }
        phrases.join("; ")
    }
}

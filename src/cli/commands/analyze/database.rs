//! Analyzing into a database, here or on a cluster. Findings are printed once they are kept,
//! but someone who watches the progress bar sees alerts as they are found.

use std::path::Path;

use anyhow::{Context, Result};
use reprise_event::{
    Answer, Coverage, Database, Job, LiveRecording, Outcome, Scheduler, Task, VetError,
    VettedTrace, Vetter,
};
use reprise_pass::{Finding, REPLAY, Severity};
use reprise_queue::{Cluster, Submitter};
use schemars::JsonSchema;
use serde::Serialize;

use super::Run;
use super::listing::Listing;
use crate::cli::print;
use crate::status::Status;
use crate::text;

/// The last line for each trace.
#[derive(Serialize, JsonSchema)]
struct OutcomeDetails<'a> {
    verdict: &'a str,
    /// Why the trace was not checked in full.
    reason: Option<&'a str>,
    /// How much of it was checked.
    coverage: String,
    /// The passes and options of this run.
    checks: &'a str,
    /// The checks of earlier runs that keep it from being clean.
    earlier_checks: &'a [String],
    /// The paths of its files.
    parts: Vec<String>,
}

reprise_pass::finding_kinds!("replay": "outcome" => OutcomeDetails);

/// Returns a failing status if some trace was left without a verdict.
pub fn run(run: &Run, mut task: Task) -> Result<Status> {
    let Run {
        args,
        pool,
        console,
    } = *run;
    let checks = task.checks();
    // `report` and `score` need what these find.
    let mut hidden = vec![
        reprise_listings::timeline::PASS,
        reprise_listings::cost::PASS,
    ];
    hidden.retain(|added| task.passes.iter().all(|pass| pass.name != added.name));
    task.passes.extend(&hidden);
    // A recording has a thread to itself and starves no other, so it has only the budget that was
    // named.
    let live_task = task.clone();
    let task = Task {
        budget: task.budget.or_usual(),
        ..task
    };
    let order = task.order()?;

    let least = if console.json {
        Severity::Info
    } else {
        Severity::Warning
    };
    let is_shown = |analyzer: &str, finding: &Finding| {
        finding.is_unchecked() || hidden.iter().all(|pass| pass.name != analyzer)
    };
    let print_result = |settled: VettedTrace| {
        let VettedTrace {
            arrival,
            outcome,
            earlier_checks,
            ..
        } = &settled;
        let mut listing = Listing::new(console, arrival.path(), least);
        listing.run = settled.run;
        listing.labels = settled.labels.clone();
        settled.findings(least, "root-cause", &mut |analyzer, finding| {
            if is_shown(analyzer, finding) {
                listing.add(analyzer, finding);
            }
        })?;
        if console.json {
            let verdict = outcome.verdict().to_string();
            let parts = arrival.paths().into_iter().map(reprise_base::fs::path_text);
            let details = OutcomeDetails {
                verdict: &verdict,
                reason: outcome.reason.as_deref(),
                coverage: outcome.coverage.to_string(),
                checks: &checks,
                earlier_checks,
                parts: parts.collect(),
            };
            let finding = Finding::new(
                "outcome",
                Severity::Info,
                outcome.instructions,
                verdict.clone(),
            )
            .with_details(details);
            listing.add(REPLAY, &finding);
        }
        if let (Coverage::Unreadable, Some(reason)) = (outcome.coverage, &outcome.reason) {
            listing.note(&format!("unreadable: {}", text::line(reason)));
        }
        listing.note_parts(arrival);
        for check in earlier_checks {
            let check = text::line(check);
            listing.note(&format!(
                "findings from an earlier run of `{check}` still count; --forget drops them"
            ));
        }
        console.count(arrival, outcome, settled.was_known);
        Ok(())
    };

    let print_skipped = |path: &Path, why: &str| {
        console.note(&text::line(&format!(
            "{}: not vetted: {why}",
            text::path(path)
        )));
    };

    let connect = || Cluster::connect(&args.access, &pool.halt, print::note);
    let cluster = (!args.access.queue.is_empty()).then(connect).transpose()?;
    let scratch = args.db.is_none().then(tempfile::tempdir).transpose();
    let scratch = scratch.context("cannot use the temporary directory (set by TMPDIR)")?;
    let path = scratch
        .as_ref()
        .map(|folder| folder.path().join("db"))
        .or(args.db.clone())
        .unwrap_or_default();
    // It is declared first, and so outlives the database.
    let submitter;
    let scheduler = Scheduler::new(
        Database::open(&path)?,
        &order,
        args.forget,
        &print_result,
        &print_skipped,
    )?;
    submitter = cluster
        .map(|cluster| Submitter::new(cluster, &pool.store, &path, &order))
        .transpose()?;

    let follow = |vetter: &mut Vetter, live: &LiveRecording| {
        let mut listing = Listing::new(console, &live.path, least).of(&live.trace.header);
        let activity = console.progress.begin(vetter, &live.path, None);
        let mut show = |analyzer: &str, finding: &Finding| {
            activity.note(finding);
            if is_shown(analyzer, finding) {
                listing.add(analyzer, finding);
                listing.flush();
            }
        };
        Ok(scheduler.vet_live(vetter, live, &live_task, &mut show)?)
    };
    let dispatched = run.dispatch(
        |files| Ok(scheduler.admit(files)?),
        follow,
        |threads, backlog| match &submitter {
            Some(submitter) => Ok(submitter.relay(backlog, &scheduler)?),
            None => pool.work(threads, backlog, |vetter, job| {
                Ok(scheduler.conclude(&job, answer(run, vetter, &job, &task))?)
            }),
        },
    );
    // Without a database of the user's, no later run can collect the answers.
    if let Some(submitter) = &submitter
        && (scratch.is_some() || dispatched.is_ok() && submitter.is_idle())
    {
        submitter.remove_objects();
    }
    dispatched?;
    console.fold(&scheduler.close()?);
    if scheduler.skipped() > 0 {
        console
            .note("some traces have no verdict, for the reasons above; a rerun tries them again");
        return Ok(Status::BAD_INPUT);
    }
    Ok(Status::SUCCESS)
}

/// Does a job on this host. It fails only after a halt, or by a fault of the host.
fn answer(run: &Run, vetter: &mut Vetter, job: &Job, task: &Task) -> Result<Answer, VetError> {
    let console = run.console;
    let trace = match job.open(&run.pool.store) {
        Ok(trace) => trace,
        Err(why) => return Ok(Outcome::unreadable(why).into()),
    };
    let path = job.arrival.path();
    let activity = console.progress.begin(vetter, path, Some(&trace));
    let is_watched = console.progress.is_shown() && !console.json;
    let mut listing = Listing::new(console, path, Severity::Warning).of(&trace.header);
    vetter.replay(&trace, &task.only(&job.passes), &mut |analyzer, finding| {
        activity.note(finding);
        if is_watched && finding.is_alert_of(analyzer) {
            listing.preview(finding);
        }
    })
}

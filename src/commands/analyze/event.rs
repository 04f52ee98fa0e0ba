//! Analyzing into a database, here or on a cluster. Findings are printed once they are kept.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use reprise_event::{Clerk, Database, Settled, Task, Trail, Verdict, Vetter};
use reprise_pass::{Finding, REPLAY, Severity};
use reprise_queue::{Cluster, Submitter};

use super::Run;
use crate::text;

pub fn run(run: &Run, mut task: Task) -> Result<()> {
    let Run { args, crew, console } = *run;
    // `report` and `score` need what these find.
    let mut hidden = vec![reprise_timeline::PASS, reprise_cost::PASS];
    hidden.retain(|added| task.passes.iter().all(|pass| pass.name != added.name));
    task.passes.extend(&hidden);
    // A recording has a thread to itself and starves no other, so it has only the budget that was named.
    let (live_task, task) = (task.clone(), Task { budget: task.budget.or_usual(), ..task });
    let order = task.order()?;

    let least = if console.json { Severity::Info } else { Severity::Alert };
    let is_shown = |analyzer: &str| hidden.iter().all(|pass| pass.name != analyzer);
    let tell = |settled: Settled| {
        let (mut listing, outcome) = (console.listing(settled.path, least), &settled.outcome);
        settled.findings(least, "root-cause", &mut |analyzer, finding| {
            if is_shown(analyzer) {
                listing.add(analyzer, finding);
            }
        })?;
        let (verdict, reason) = (outcome.verdict.to_string(), outcome.reason.as_deref());
        if console.json {
            let finding = Finding::new("outcome", Severity::Info, outcome.instructions, verdict.clone());
            listing.add(REPLAY, &finding.with("verdict", verdict).with("reason", reason));
        }
        if let (Verdict::Unreadable, Some(reason)) = (outcome.verdict, reason) {
            listing.note(&format!("unreadable: {}", text::line(reason)));
        }
        console.count(outcome.verdict, settled.was_known);
        Ok(())
    };

    let tell_skipped = |path: &Path, why: &str| {
        console.note(&text::line(&format!("{}: not vetted: {why}", path.display())));
    };

    let connect = || Cluster::connect(&args.access, &crew.halt, text::note);
    let cluster = (!args.access.queue.is_empty()).then(connect).transpose()?;
    let scratch = args.db.is_none().then(tempfile::tempdir).transpose();
    let scratch = scratch.context("cannot use the temporary folder (TMPDIR names it)")?;
    let path =
        scratch.as_ref().map(|folder| folder.path().join("db")).or(args.db.clone()).unwrap_or_default();
    // It is declared first, and so outlives the database.
    let submitter;
    let clerk = Clerk::new(Database::open(&path)?, &order, &tell, &tell_skipped)?;
    submitter = cluster.map(|cluster| Submitter::new(cluster, &crew.store, &path, &order)).transpose()?;

    let trail = |vetter: &mut Vetter, trail: &Trail| {
        let mut listing = console.listing(&trail.path, least);
        let mut show = |analyzer: &str, finding: &Finding| {
            if is_shown(analyzer) {
                listing.add(analyzer, finding);
                listing.flush();
            }
        };
        Ok(clerk.trail(vetter, trail, &live_task, &mut show)?)
    };
    let dispatched = run.dispatch(
        |files| Ok(clerk.admit(files)?),
        trail,
        |threads, backlog| match &submitter {
            Some(submitter) => Ok(submitter.relay(backlog, &clerk)?),
            None => crew
                .work(threads, backlog, |vetter, job| Ok(clerk.conclude(&job, vetter.answer(&job, &task))?)),
        },
    );
    // Without a database of the user's, no later run can collect the answers.
    if let Some(submitter) = &submitter
        && (scratch.is_some() || dispatched.is_ok() && submitter.is_idle())
    {
        submitter.remove_objects();
    }
    dispatched?;
    ensure!(
        clerk.skipped() == 0,
        "some traces have no verdict, for the reasons above; a rerun tries them again"
    );
    Ok(())
}

//! Analyzing with no database: findings are printed as they are made.

use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use reprise_event::{
    Arrival, Coverage, LiveRecording, Outcome, Shortfall, Task, Verdict, Vetter, length, run_of,
};
use reprise_pass::Severity;
use reprise_schema::Trace;

use super::Run;
use crate::commands::{open_parts, replay};
use crate::text;

pub fn run(run: &Run, task: &Task) -> Result<()> {
    let admit = |arrivals: Vec<Arrival>| {
        // Otherwise that was checked before the process was confined.
        if run.args.follow {
            task.options.folder().check(&Vec::from_iter(
                arrivals.iter().map(|arrival| arrival.path().into()),
            ))?;
        }
        let is_alone = arrivals.len() == 1 && !run.args.follow;
        let measure = |arrival: Arrival| (if is_alone { 0 } else { length(&arrival) }, arrival);
        Ok(arrivals.into_par_iter().map(measure).collect())
    };
    let judges = task.judges();
    let checks = task.checks();
    let count = |arrival: &Arrival, outcome: Result<Option<Outcome>>| {
        let outcome = match outcome {
            Ok(Some(outcome)) => outcome,
            Ok(None) => return,
            Err(error) => {
                run.console.note(&text::explain(&error));
                return run
                    .console
                    .count(arrival, &Outcome::unreadable(error), false);
            }
        };
        let mut listing = run.console.listing(arrival.path(), None, Severity::Info);
        listing.note_parts(arrival);
        // A list of system calls is not called clean.
        if judges || outcome.verdict() != Verdict::Clean {
            listing.note(&text::line(&verdict_line(&outcome, &checks)));
        }
        run.console.count(arrival, &outcome, false);
    };
    let trail = |vetter: &mut Vetter, trail: &LiveRecording| {
        let outcome = analyze(run, vetter, &trail.path, &trail.trace, task);
        trail.trace.wait_for_end();
        count(&trail.arrival(), outcome);
        Ok(())
    };
    run.dispatch(admit, trail, |threads, backlog| {
        run.pool.work(threads, backlog, |vetter, arrival: Arrival| {
            let trace = open_parts(&arrival.paths());
            count(
                &arrival,
                trace.and_then(|trace| analyze(run, vetter, arrival.path(), &trace, task)),
            );
            Ok(())
        })
    })
}

/// Why the trace is not fully checked has been printed with its findings.
fn verdict_line(outcome: &Outcome, checks: &str) -> String {
    let is_partial = outcome.has_alert && outcome.coverage != Coverage::Full;
    let besides = if is_partial {
        ", and not all was checked"
    } else {
        ""
    };
    format!("verdict: {}{besides}; checks: {checks}", outcome.verdict())
}

/// There is no outcome after a halt.
fn analyze(
    run: &Run,
    vetter: &mut Vetter,
    path: &Path,
    trace: &Trace,
    task: &Task,
) -> Result<Option<Outcome>> {
    let mut listing = run
        .console
        .listing(path, Some(run_of(&trace.header)), Severity::Info);
    let mut shelf = task.options.folder().shelf(path);
    let mut found = Outcome::CLEAN;
    let mut kept = Ok(());
    let replayed = vetter.vet(trace, task, &mut |analyzer, mut finding| {
        if let (Some(shelf), Ok(())) = (&mut shelf, &kept) {
            kept = shelf.keep(&mut finding);
        }
        found.add(analyzer, &finding);
        listing.add(analyzer, &finding);
        if run.args.follow {
            listing.flush();
        }
    });
    kept?;
    let outcome = match replayed {
        Err(Shortfall::Halted) => return Ok(None),
        Err(why @ Shortfall::OverBudget { at, .. }) => {
            Outcome::short(Coverage::OverBudget, why, at)
        }
        replayed => {
            let report = replayed
                .with_context(|| format!("cannot replay {}", reprise_base::fs::path_text(path)))?;
            listing.note(&replay::summary(&report));
            Outcome::of(&report)
        }
    };
    Ok(Some(outcome.and(found)))
}

//! Analyzing with no database: findings are printed as they are made.

use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use reprise_event::{Coverage, LiveRecording, Outcome, Task, TraceFiles, Verdict, Vetter, length};
use reprise_pass::Severity;

use super::Run;
use super::listing::Listing;
use super::progress::Activity;
use crate::analyze::{Vetted, vet};
use crate::replay::describe_replay;
use crate::text;
use crate::trace::Trace;

pub fn run(run: &Run, task: &Task) -> Result<()> {
    let admit = |arrivals: Vec<TraceFiles>| {
        // Otherwise that was checked before the process was confined.
        if run.args.follow {
            task.options.folder().check(&Vec::from_iter(
                arrivals.iter().map(|arrival| arrival.path().into()),
            ))?;
        }
        let is_alone = arrivals.len() == 1 && !run.args.follow;
        let measure = |arrival: TraceFiles| (if is_alone { 0 } else { length(&arrival) }, arrival);
        Ok(arrivals.into_par_iter().map(measure).collect())
    };
    let judges = task.judges();
    let checks = task.checks();
    let count = |arrival: &TraceFiles, outcome: Result<Option<Outcome>>| {
        let outcome = match outcome {
            Ok(Some(outcome)) => outcome,
            Ok(None) => return,
            Err(error) => {
                run.console.note(&text::explain(error.as_ref()));
                return run
                    .console
                    .count(arrival, &Outcome::unreadable(error), false);
            }
        };
        let mut listing = Listing::new(run.console, arrival.path(), Severity::Info);
        listing.note_parts(arrival);
        // A list of system calls is not called clean.
        if judges || outcome.verdict() != Verdict::Clean {
            listing.note(&text::line(&verdict_line(&outcome, &checks)));
        }
        run.console.count(arrival, &outcome, false);
    };
    let follow = |vetter: &mut Vetter, live: &LiveRecording| {
        let activity = run.console.progress.begin(vetter, &live.path, None);
        let outcome = analyze(run, vetter, &live.path, &live.trace, task, activity);
        live.trace.wait_for_end();
        count(&live.arrival(), outcome);
        Ok(())
    };
    run.dispatch(admit, follow, |threads, backlog| {
        run.pool
            .work(threads, backlog, |vetter, arrival: TraceFiles| {
                let path = arrival.path();
                let trace = Trace::open_parts(&arrival.paths());
                let outcome = trace.map_err(Into::into).and_then(|trace| {
                    let activity = run.console.progress.begin(vetter, path, Some(&trace));
                    analyze(run, vetter, path, &trace, task, activity)
                });
                count(&arrival, outcome);
                Ok(())
            })
    })
}

/// It gives no reason for an incomplete check, since the findings have given that.
fn verdict_line(outcome: &Outcome, checks: &str) -> String {
    let is_partial = outcome.has_alert && outcome.coverage != Coverage::Full;
    let besides = if is_partial {
        ", and some checks were incomplete"
    } else {
        ""
    };
    format!("verdict: {}{besides}; checks: {checks}", outcome.verdict())
}

/// Prints the findings of one trace. There is no outcome if the analysis was halted.
fn analyze(
    run: &Run,
    vetter: &mut Vetter,
    path: &Path,
    trace: &reprise_schema::Trace,
    task: &Task,
    activity: Activity,
) -> Result<Option<Outcome>> {
    let mut listing = Listing::new(run.console, path, Severity::Info).of(&trace.header);
    let vetted = vet(vetter, path, trace, task, |analyzer, finding| {
        activity.note(&finding);
        listing.add(analyzer, &finding);
        if run.args.follow {
            listing.flush();
        }
    })?;
    match vetted {
        Vetted::Replayed(report, outcome) => {
            listing.note(&describe_replay(&report));
            Ok(Some(outcome))
        }
        Vetted::OverBudget(outcome) => Ok(Some(outcome)),
        Vetted::Halted => Ok(None),
        Vetted::Failed(why) => {
            Err(why).with_context(|| format!("cannot replay {}", reprise_base::fs::path_text(path)))
        }
    }
}

//! Analyzing with no database: findings are printed as they are made.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use reprise_event::{Arrival, Shortfall, Task, Trail, Verdict, Vetter, length};
use reprise_pass::Severity;
use reprise_schema::Trace;

use super::Run;
use crate::commands::{open_trace, replay};
use crate::text;

pub fn run(run: &Run, task: &Task) -> Result<()> {
    let admit = |files: Vec<Arrival>| {
        let paths = Vec::from_iter(files.into_iter().map(|file| file.path));
        // Otherwise that was checked before the process was confined.
        if run.args.follow {
            task.options.folder().check(&paths)?;
        }
        let is_alone = paths.len() == 1 && !run.args.follow;
        let measure = |path: PathBuf| (if is_alone { 0 } else { length(&path) }, path);
        Ok(paths.into_par_iter().map(measure).collect())
    };
    let count = |verdict: Result<Option<Verdict>>| {
        let verdict = verdict.unwrap_or_else(|error| {
            run.console.note(&text::explain(&error));
            Some(Verdict::Unreadable)
        });
        verdict.into_iter().for_each(|verdict| run.console.count(verdict, false));
        Ok(())
    };
    let trail = |vetter: &mut Vetter, trail: &Trail| {
        let verdict = analyze(run, vetter, &trail.path, &trail.trace, task);
        trail.trace.wait_for_end();
        count(verdict)
    };
    run.dispatch(admit, trail, |threads, backlog| {
        run.crew.work(threads, backlog, |vetter, path| {
            count(open_trace(&path).and_then(|trace| analyze(run, vetter, &path, &trace, task)))
        })
    })
}

/// There is no verdict after a halt.
fn analyze(
    run: &Run,
    vetter: &mut Vetter,
    path: &Path,
    trace: &Trace,
    task: &Task,
) -> Result<Option<Verdict>> {
    let (mut listing, mut shelf) =
        (run.console.listing(path, Severity::Info), task.options.folder().shelf(path));
    let (mut verdict, mut kept) = (Verdict::Clean, Ok(()));
    let replayed = vetter.vet(trace, task, &mut |analyzer, mut finding| {
        if let (Some(shelf), Ok(())) = (&mut shelf, &kept) {
            kept = shelf.keep(&mut finding);
        }
        if finding.severity == Severity::Alert {
            verdict = Verdict::Alert;
        } else if finding.is_unchecked() {
            verdict = verdict.max(Verdict::Unchecked);
        }
        listing.add(analyzer, &finding);
        if run.args.follow {
            listing.flush();
        }
    });
    kept?;
    let report = match replayed {
        Err(Shortfall::Halted) => return Ok(None),
        Err(Shortfall::OverBudget { .. }) => return Ok(Some(Verdict::OverBudget)),
        replayed => replayed.with_context(|| format!("cannot replay {}", path.display()))?,
    };
    listing.note(&replay::summary(&report));
    Ok(Some(if report.is_verified() { verdict } else { Verdict::Diverged }))
}

//! Telling the user which `--copy` a failed command needed, by replaying its trace.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reprise_emulator::Backend;
use reprise_listings::missing::Lookups;
use reprise_pass::{Analyzer, Exceeded, Kernels, Limit};
use reprise_recorder::Outcome;
use reprise_replayer::cpu_time;
use reprise_schema::{Ending, Trace};
use reprise_store::Store;

use crate::text;

/// The most CPU time to spend on advice that nobody asked for.
const PATIENCE: Duration = Duration::from_secs(3);
const PATHS_SHOWN: usize = 4;
/// A command that these kill was told to stop, and did not fail.
const STOPS: [i32; 5] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGKILL,
    libc::SIGPIPE,
    libc::SIGTERM,
];

/// Says nothing if the command succeeded, or if the evidence points to no file.
pub fn advise(outcome: &Outcome, trace: &Path, store: &Store) {
    let was_stopped = outcome
        .signal
        .is_some_and(|signal| STOPS.contains(&signal.into()));
    let has_failed = matches!(outcome.ending, Ending::Exited(1..)) && !was_stopped;
    if !has_failed || outcome.undelivered.is_some() || outcome.awake > PATIENCE {
        return;
    }
    let paths = find(trace, store).unwrap_or_default();
    if !paths.is_empty() {
        let names = Vec::from_iter(
            paths
                .iter()
                .take(PATHS_SHOWN)
                .map(|path| path.display().to_string()),
        );
        let options = Vec::from_iter(
            names
                .iter()
                .flat_map(|name| ["--copy".into(), copy_spec(name)]),
        );
        let more = match paths.len() - names.len() {
            0 => String::new(),
            count => format!(", and likewise {count} more"),
        };
        text::note(&format!(
            "the command looked for files that this host has and the guest lacks; add `{}`{more}",
            text::command(&options)
        ));
        for limit in Limit::take_reached() {
            text::note(&Exceeded(limit).to_string());
        }
    }
}

fn find(path: &Path, store: &Store) -> Option<Vec<PathBuf>> {
    let trace = Trace::open(path).ok()?;
    let kernels = Kernels::default();
    let linux = kernels.linux(&trace, store).ok()?;
    let start = cpu_time();
    let is_late = |_| cpu_time() - start > PATIENCE;
    let mut lookups = Lookups::default();
    Analyzer::new(store, &kernels, Backend::Jit)
        .giving_up(&is_late)
        .show(&trace, &linux, &mut lookups)
        .ok()?;
    Some(lookups.blame(trace.header.disk.is_some()))
}

/// A path with a colon would be split there, so its folder is copied instead.
fn copy_spec(path: &str) -> String {
    match path
        .split_once(':')
        .and_then(|(before, _)| before.rsplit_once('/'))
    {
        Some((folder, _)) => format!("{folder}/"),
        None => path.into(),
    }
}

//! Telling the user which `--copy` or `--cpu` a failed command needed, by replaying its trace.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprise_guest::System;
use reprise_listings::missing::Lookups;
use reprise_listings::refused::{LastRefusal, Refusal};
use reprise_pass::{Exceeded, Limit, Pass};
use reprise_recorder::Outcome;
use reprise_replayer::cpu_time;
use reprise_schema::Ending;
use reprise_store::Store;

use crate::cli::print;
use crate::handle::Reprise;
use crate::text;
use crate::trace::Trace;

/// The most CPU time to spend on advice that nobody asked for.
const TIME_LIMIT: Duration = Duration::from_secs(3);
const PATHS_SHOWN: usize = 4;
/// The status of a shell, or of the agent, that cannot find a command.
const NOT_FOUND: Ending = Ending::Exited(127);
/// The status of a command that SIGILL kills, or of the shell that ran it last.
const ILLEGAL_INSTRUCTION: Ending = Ending::Exited(128 + libc::SIGILL as u8);
/// A command that these kill was told to stop, and did not fail.
const STOP_SIGNALS: [i32; 5] = [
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
        .is_some_and(|signal| STOP_SIGNALS.contains(&signal.into()));
    let has_failed = matches!(outcome.ending, Ending::Exited(1..)) && !was_stopped;
    if !has_failed || outcome.undelivered.is_some() || outcome.awake > TIME_LIMIT {
        return;
    }
    if outcome.ending == ILLEGAL_INSTRUCTION
        && let Some((LastRefusal(Some(refusal)), _)) = replay(trace, store)
    {
        return print::note(&explain(&refusal));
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
            count => format!(", and the same for {count} more"),
        };
        print::note(&format!(
            "the command looked for files that are on this host but not in the guest; add \
             `{}`{more}",
            text::command(&options)
        ));
        for limit in Limit::take_reached() {
            print::note(&Exceeded(limit).to_string());
        }
    } else if outcome.ending == NOT_FOUND && lacks_busybox(trace, store) {
        print::note(
            "the guest has only basic tools, because no static busybox was found for it; install \
             one (Debian's busybox-static), add the program with --copy, or give --rootfs",
        );
    }
}

/// Whether the guest ran on the host's standard tools, which lack busybox's `httpd` and the like.
fn lacks_busybox(trace: &Path, store: &Store) -> bool {
    matches!(System::has_busybox(store), Ok(false))
        && Trace::open(trace).is_ok_and(|trace| trace.header.disks.is_empty())
}

/// The files that the command looked for in vain, and that this host has.
fn find(path: &Path, store: &Store) -> Option<Vec<PathBuf>> {
    let (lookups, trace): (Lookups, _) = replay(path, store)?;
    Some(lookups.blame(!trace.header.disks.is_empty()))
}

fn explain(refusal: &Refusal) -> String {
    let remedy = match refusal.is_in_v3 {
        true => "record with `--cpu x86-64-v3`",
        false => "use a build for x86-64-v3 or older",
    };
    format!(
        "{} ran {}, and the guest's CPU has no {}; {remedy}",
        text::line(&refusal.program),
        refusal.mnemonic,
        refusal.feature
    )
}

/// Shows the trace to a new pass, unless that takes too long.
fn replay<P: Pass + Default>(path: &Path, store: &Store) -> Option<(P, Trace)> {
    let trace = Trace::open(path).ok()?;
    // The clock starts with the replay, and so leaves out the study of the kernel.
    let deadline = LazyCell::new(|| cpu_time() + TIME_LIMIT);
    let is_late = |_| cpu_time() > *deadline;
    let reprise = Reprise::with_store(store.clone()).cancel_when(&is_late);
    let mut runner = reprise.pass_runner();
    let linux = runner.linux(&trace).ok()?;
    let mut pass = P::default();
    runner.show(&trace, &linux, &mut pass).ok()?;
    Some((pass, trace))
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

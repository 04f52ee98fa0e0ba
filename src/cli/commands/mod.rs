//! One module for each subcommand.

pub mod analyze;
pub mod branch;
pub mod cgc;
pub mod debug;
pub mod demo;
pub mod diagnose;
pub mod diff;
pub mod doctor;
pub mod exec;
pub mod export;
pub mod info;
pub mod keygen;
pub mod limits;
pub mod manual;
pub mod model;
pub mod pack;
pub mod prepare;
pub mod record;
pub mod recover;
pub mod replay;
pub mod report;
pub mod schema;
pub mod score;
pub mod store;
pub mod verify;
pub mod worker;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use reprise_event::{Halt, Inbox};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The first SIGINT or SIGTERM asks all work to halt, and a second ends the program.
fn halt_on_signals(halt: &Halt) -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&halt.0))?;
        flag::register(signal, Arc::clone(&halt.0))?;
    }
    Ok(())
}

/// The number that `--jobs` gave, or one for each core.
fn threads(jobs: Option<NonZero<u16>>) -> usize {
    jobs.map_or_else(
        || std::thread::available_parallelism().map_or(1, NonZero::get),
        |jobs| jobs.get().into(),
    )
}

/// These files, and the traces anywhere beneath these folders.
fn find_traces(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    Ok(Inbox::new(paths, None).paths()?)
}

/// Replaces each folder among `paths` by its files with `extension`, sorted.
fn files_with_extension(paths: &[PathBuf], extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = path
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut found: Vec<PathBuf> =
            entries.with_context(|| format!("cannot list {}", path.display()))?;
        found.retain(|path| {
            path.extension()
                .is_some_and(|its| its.eq_ignore_ascii_case(extension))
        });
        if found.is_empty() {
            bail!("{} holds no *.{extension} file", path.display());
        }
        found.sort();
        files.extend(found);
    }
    Ok(files)
}

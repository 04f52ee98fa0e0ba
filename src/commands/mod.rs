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
pub mod score;
pub mod store;
pub mod verify;
pub mod worker;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use reprise_base::fs::path_text;
use reprise_emulator::Backend;
use reprise_event::{Halt, Inbox};
use reprise_schema::{Note, Trace};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

#[derive(clap::Args)]
pub struct Emulation {
    /// Emulate with the reference interpreter, which is far slower than the JIT
    #[arg(long)]
    interpreter: bool,
}

impl Emulation {
    fn backend(&self) -> Backend {
        if self.interpreter {
            Backend::Interpreter
        } else {
            Backend::Jit
        }
    }
}

/// Where a trace belongs in an event.
#[derive(clap::Args)]
pub struct Labels {
    /// For the trace: the defending team
    #[arg(long)]
    team: Option<String>,
    /// For the trace: the round
    #[arg(long)]
    round: Option<u32>,
    /// For the trace: the challenge or service [default: the first program's name]
    #[arg(long, visible_alias = "service")]
    challenge: Option<String>,
}

impl Labels {
    fn notes(&self, program: Option<&String>) -> Vec<Note> {
        let notes = [
            ("team", self.team.clone()),
            ("round", self.round.map(|round| round.to_string())),
            ("challenge", self.challenge.as_ref().or(program).cloned()),
        ];
        notes
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect()
    }
}

fn open_trace(path: &Path) -> Result<Trace> {
    open_parts(&[path])
}

/// A trace, or the parts of one recording in order.
fn open_parts(paths: &[impl AsRef<Path>]) -> Result<Trace> {
    Trace::open_parts(paths).with_context(|| format!("cannot read {}", name_of_parts(paths)))
}

fn name_of_parts(paths: &[impl AsRef<Path>]) -> String {
    match paths {
        [first, .., last] => format!(
            "{} to {}",
            path_text(first.as_ref()),
            path_text(last.as_ref())
        ),
        _ => paths.iter().map(|path| path_text(path.as_ref())).collect(),
    }
}

/// The first SIGINT or SIGTERM calls the halt, and a second ends the program.
fn halt_on_signals(halt: &Halt) -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&halt.0))?;
        flag::register(signal, Arc::clone(&halt.0))?;
    }
    Ok(())
}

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
fn expand(paths: &[PathBuf], extension: &str) -> Result<Vec<PathBuf>> {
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

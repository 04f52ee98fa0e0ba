//! `reprise demo`

use std::ffi::OsStr;
use std::io;

use anyhow::{Context, Result};
use clap::Parser;
use reprise_emulator::Backend;
use reprise_pass::{Analyzer, Kernels};

use reprise_store::Store;

use super::{analyze, open_trace, record, replay};
use crate::{Status, text};

const SCRIPT: &str = "head -c 16 /dev/urandom | od -x; date; sleep 1";
/// The process whose calls are shown, and how many of its last ones.
const SHOWN: (&str, usize) = ("head", 6);

#[derive(clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args) -> Result<Status> {
    let folder = tempfile::Builder::new()
        .prefix("reprise-")
        .tempdir()
        .context("cannot make a folder for the trace")?;
    let path = folder.path().join("demo.trace");
    let (trace, shown) = (path.as_os_str(), path.display());

    text::print(&format!(
        "Record a whole Linux machine, while it draws random bytes and reads the clock:\n$ reprise record -o {shown} -- sh -c '{SCRIPT}'"
    ));
    let words = [OsStr::new("record"), "-o".as_ref(), trace, "sh".as_ref(), "-c".as_ref(), SCRIPT.as_ref()];
    let recorded = record::record(record::Args::parse_from(words), None, io::empty())?;
    if recorded != Status::SUCCESS {
        return Ok(recorded);
    }
    let (opened, _) = (open_trace(&path)?, folder.keep());

    let size = text::count(opened.size());
    text::print(&format!(
        "\nThe trace is {size} bytes, and holds none of that output. Replay computes it again:\n$ reprise replay {shown}"
    ));
    let replayed = replay::run(replay::Args::parse_from([OsStr::new("replay"), trace]))?;
    if replayed != Status::SUCCESS {
        return Ok(replayed);
    }

    text::print(&format!("\nAnalyze it, as often as you like:\n$ reprise analyze {shown} -a syscalls"));
    let (store, kernels, mut calls) = (Store::open_default()?, Kernels::default(), Vec::new());
    let report = Analyzer::new(&store, &kernels, Backend::Jit).analyze(
        &opened,
        &[reprise_syscalls::PASS],
        &mut |_, call| calls.push(call),
    )?;
    let chosen: Vec<_> = calls.iter().filter(|call| call.comm.as_deref() == Some(SHOWN.0)).collect();
    let chosen = &chosen[chosen.len().saturating_sub(SHOWN.1)..];
    chosen.iter().for_each(|call| text::print(&analyze::line(call)));
    text::print(&format!("{:>12} and {} more calls", "...", calls.len() - chosen.len()));

    let program =
        std::env::args_os().next().map_or("reprise".into(), |path| path.to_string_lossy().into_owned());
    text::print("\nTry next:");
    text::print(&format!(
        "  {program} info {shown}\n  {program} record -o shell.trace -- sh\n  {program} doctor"
    ));
    Ok(Status::from(&report))
}

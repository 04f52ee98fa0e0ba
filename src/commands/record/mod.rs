//! `reprise record`

pub mod embedded;
pub mod ending;
mod files;
pub mod launch;
mod missing;
pub mod network;
mod status_line;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use reprise_guest::Request;
use reprise_recorder::{RawMode, Stdin, Streams, World};
use reprise_store::Store;
use status_line::StatusLine;

use crate::confine::{self, Sandbox};
use crate::{Status, text};

#[derive(clap::Parser)]
pub struct Args {
    #[command(flatten)]
    files: files::Options,
    #[command(flatten)]
    labels: super::Labels,
    #[command(flatten)]
    guest: launch::Options,
}

pub fn run(
    Args {
        files,
        labels,
        guest,
    }: Args,
) -> Result<Status> {
    // With no command to type to, Ctrl-C must stay ours.
    let terminal = RawMode::terminal().filter(|_| !guest.is_idle());
    let old_parts = files.check(&guest.inputs(&files.output.path).and_streams())?;
    let store = Store::open_default()?;
    let network = guest.network.open()?;
    let mut sandbox = Sandbox::new(&store);
    files.allow(&mut sandbox);
    let (recorder, _, mut run) = guest
        .launch(&store, Some(&mut sandbox), |request| Request {
            terminal,
            ..request
        })
        .map_err(ending::with_last_words)?;
    run.metadata = labels.notes(None);
    for port in network.published() {
        guest.progress()(&port.to_string());
    }

    let line = StatusLine::default();
    let stdout = line.share(io::stdout(), terminal.is_some());
    let stderr = line.share(io::stderr(), terminal.is_some());
    let mut streams = Streams::new(Stdin, stdout, stderr);
    ending::attend(&mut streams, &files.output.path)?;
    if guest.console {
        streams.show_console(text::Harmless::new(line.share(io::stderr(), true)));
    }
    let keeping = files.keeping(recorder.engine);
    let mut world = World::new(streams, network);
    // A command that has the terminal may fill the screen, unless it is a service.
    if io::stderr().is_terminal()
        && !guest.quiet
        && (terminal.is_none() || guest.network.is_wanted())
    {
        world = world.watched_by(line.watcher());
    }

    files::remove(&old_parts)?;
    let raw_mode = terminal
        .map(|_| RawMode::enter())
        .transpose()
        .context("cannot hand the terminal to the guest")?;
    confine::calls(guest.network.reach());
    let mut last = files.output.clone();
    let outcome = recorder.record(run, &mut world, keeping, &mut |part| {
        last = files.output.part(part);
        last.create()
    });
    ending::briefly(move || line.finish());
    drop((raw_mode, world));

    let outcome = outcome?;
    let status = ending::tell(&outcome, &last.path);
    missing::advise(&outcome, &last.path, &store);
    Ok(status)
}

//! `reprise record` inside another program, whose terminal and signals are its own.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::Parser;
use reprise_net::Publish;
use reprise_recorder::{Outcome, Streams, Undelivered, World};
use reprise_schema::Ending;
use reprise_store::Store;

use super::{Args, ending, files};
use crate::{Status, text};

/// Takes the command's arguments, and returns its status. Once the guest is about to run, `ready`
/// is given the published ports and says whether to go on.
pub fn record(
    words: Vec<OsString>,
    mut streams: Streams,
    ready: impl FnOnce(&[Publish]) -> bool,
) -> Result<u8> {
    let Args {
        files,
        labels,
        guest,
    } = Args::try_parse_from(["record".into()].into_iter().chain(words))?;
    let old_parts = files.check(&guest.inputs(&files.output.path))?;
    let store = Store::open_default()?;
    let network = guest.network.open()?;
    let (recorder, _, mut run) = guest
        .launch(&store, None, |request| request)
        .map_err(ending::with_last_words)?;
    run.metadata = labels.notes(None);
    if guest.console {
        streams.show_console(text::Harmless::new(std::io::stderr()));
    }
    if !ready(network.published()) {
        return Ok(Status::INTERRUPTED.0);
    }
    files::remove(&old_parts)?;
    let keeping = files.keeping(recorder.engine);
    let mut world = World::new(streams, network);
    let outcome = recorder.record(run, &mut world, keeping, &mut |part| {
        files.output.part(part).create()
    })?;
    status(&outcome)
}

/// An end that nobody asked for is an error.
pub fn status(outcome: &Outcome) -> Result<u8> {
    let is_asked_for = matches!(
        outcome.ending,
        Ending::Exited(_) | Ending::TimedOut | Ending::Interrupted
    );
    match (ending::judge(outcome), &outcome.undelivered) {
        ((_, Some(message)), _) if !is_asked_for => bail!(message),
        // What is only unread waits for its reader, for as long as the program lives.
        (_, Some(failure @ Undelivered::Failed(..))) => bail!(failure.clone()),
        ((status, _), _) => Ok(status.0),
    }
}

//! `reprise prepare`

use std::io;

use anyhow::{Context, Result, ensure};
use reprise_guest::Request;
use reprise_recorder::{Base, Stdin, Streams, World};
use reprise_store::Store;

use super::record::{ending, launch};
use crate::confine::{self, Sandbox};
use crate::{Status, text};

#[derive(clap::Args)]
pub struct Args {
    /// What to call the guest, for `record --from`
    #[arg(value_parser = name)]
    name: String,
    /// Replace a guest of that name. Its traces still replay
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    guest: launch::Options,
}

fn name(text: &str) -> Result<String> {
    let plain = text
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    ensure!(
        plain && (1..=100).contains(&text.len()),
        "give up to 100 letters, digits, dots, dashes and underscores"
    );
    Ok(text.into())
}

pub fn run(Args { name, force, guest }: Args) -> Result<Status> {
    let store = Store::open_default()?;
    ensure!(
        force || Base::prepared(&store, &name)?.is_none(),
        "{name} is prepared already; give --force to replace it"
    );
    let network = guest.network.open()?;
    let mut sandbox = Sandbox::new(&store);
    sandbox.store_as([Base::stored_name(&name)]);
    let (recorder, base, run) = guest
        .launch(&store, Some(&mut sandbox), |request| Request {
            prepare: true,
            ..request
        })
        .map_err(ending::with_last_words)?;

    let mut streams = Streams::new(
        Stdin,
        text::guarded(io::stdout(), false),
        text::guarded(io::stderr(), false),
    );
    streams
        .watch_signals()
        .context("cannot watch for signals")?;
    if guest.console {
        streams.show_console(text::Harmless::new(io::stderr()));
    }
    confine::calls(guest.network.reach());
    let mut world = World::new(streams, network);
    match recorder.prepare(&run, &mut world)? {
        Ok(snapshot) => {
            Base { snapshot, ..base }.keep_as(&store, &name)?;
            guest.progress()(&format!(
                "prepared {name}; record it with `reprise record --from {name} -o FILE`"
            ));
            world
                .undelivered()
                .map_or(Ok(Status::SUCCESS), |failure| Err(failure.into()))
        }
        Err(outcome) => {
            let (status, message) = ending::judge(&outcome);
            let message = message.unwrap_or(outcome.ending.to_string());
            ending::briefly(move || text::note(&format!("{message}; nothing was stored")));
            Ok(status)
        }
    }
}

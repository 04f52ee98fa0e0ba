//! `reprise prepare`

use std::io;

use anyhow::{Context, Result, ensure};
use reprise_recorder::{Base, Stdin, Streams};

use crate::cli::args::RunArgs;
use crate::cli::confine::{self, Sandbox, SocketAccess};
use crate::cli::{live, print};
use crate::record::{Prepared, ending};
use crate::status::Status;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A name for the guest, to give to `record --from`
    #[arg(value_parser = name)]
    name: String,
    /// Replace a prepared guest of that name. Traces that were recorded from it still replay
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    run: RunArgs,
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

pub fn run(Args { name, force, run }: Args) -> Result<Status> {
    let reprise = run.open()?;
    ensure!(
        force || Base::prepared(reprise.store(), &name)?.is_none(),
        "{name} is prepared already; give --force to replace it"
    );
    let options = run.options();
    let mut sandbox = Sandbox::new(reprise.store());
    sandbox.store_as([Base::stored_name(&name)]);
    let preparation =
        reprise.set_up_preparation(&options, |needs| sandbox.enter_for_boot(needs))?;
    sandbox
        .engine(preparation.engine())
        .images(preparation.images())
        .enter_files();

    let mut streams = Streams::new(
        Stdin,
        print::guest_sink(io::stdout(), false),
        print::guest_sink(io::stderr(), false),
    );
    streams
        .watch_signals()
        .context("cannot watch for signals")?;
    if run.console {
        streams.show_console(text::Escaping::new(io::stderr()));
    }
    confine::restrict_calls(SocketAccess::for_guest(&options.network));
    match preparation.run(&name, streams)? {
        Prepared::Stored(lost_output) => {
            (reprise.progress)(&format!(
                "prepared {name}; record it with `reprise record --from {name} -o FILE`"
            ));
            lost_output.map_or(Ok(Status::SUCCESS), |failure| Err(failure.into()))
        }
        Prepared::Failed(outcome) => {
            let (status, message) = ending::describe(&outcome);
            let message = message.unwrap_or(outcome.ending.to_string());
            live::write_with_timeout(move || {
                print::note(&format!("{message}; nothing was stored"))
            });
            Ok(status)
        }
    }
}

//! `reprise branch`, and what `recover` shares with it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use reprise_emulator::Backend;
use reprise_net::Publish;
use reprise_pc::profile::Profile;
use reprise_recorder::{Branch, Outcome, Recorder, Stdin, Streams, World};
use reprise_recovery::Edit;
use reprise_replayer::{At, Replayer};
use reprise_schema::Trace;
use reprise_store::Store;

use super::record::{ending, network};
use super::{Emulation, open_trace};
use crate::confine::{self, Sandbox};
use crate::output::{Inputs, Output};
use crate::{Status, text, units};

#[derive(clap::Parser)]
pub struct Args {
    trace: PathBuf,
    /// A count of instructions, or a time since the run began, such as 90s
    #[arg(long, value_name = "AT")]
    at: At,
    #[command(flatten)]
    output: Output,
    /// First change a register, as in rax=0, or the running process's memory, as in 0x404000=c0ffee
    #[arg(long, value_name = "PLACE=VALUE")]
    set: Vec<Edit>,
    /// End the new recording after this long
    #[arg(long, value_name = "SECONDS", value_parser = units::time)]
    timeout: Option<Duration>,
    #[command(flatten)]
    emulation: Emulation,
    #[command(flatten)]
    network: network::Options,
}

/// The recorder that can go on from a trace, and what it goes on from.
pub fn prepare<'a>(
    store: &'a Store,
    backend: Backend,
    (path, trace): (&Path, &'a Trace),
    at: At,
    edits: &[Edit],
) -> Result<(Recorder<'a>, Branch<'a>)> {
    let branch = reprise_recovery::branch(
        &mut Replayer::new(store, backend),
        trace,
        &path.display().to_string(),
        at,
        edits,
    )?;
    Ok((
        Recorder::emulated(
            store,
            Profile::from_settings(&trace.header.profile)?,
            backend,
        ),
        branch,
    ))
}

/// Once the guest is about to run, `ready` is given the published ports. It returns the guest's
/// streams, or nothing to give up. If the process `is_ours`, it gives up other files before the
/// replay.
pub fn go_live(
    args: &Args,
    is_ours: bool,
    ready: impl FnOnce(&[Publish]) -> Result<Option<Streams>>,
) -> Result<Option<Outcome>> {
    let inputs = Inputs::of([&args.trace]);
    args.output.check(&if is_ours {
        inputs.and_streams()
    } else {
        inputs
    })?;
    let store = Store::open_default()?;
    let network = args.network.open()?;
    if is_ours {
        Sandbox::new(&store)
            .traces([&args.trace])
            .output(&args.output)
            .enter_files();
    }
    let trace = open_trace(&args.trace)?;
    let (recorder, branch) = prepare(
        &store,
        args.emulation.backend(),
        (&args.trace, &trace),
        args.at,
        &args.set,
    )
    .with_context(|| format!("cannot branch from {}", args.trace.display()))?;
    let Some(streams) = ready(network.published())? else {
        return Ok(None);
    };
    let branch = Branch {
        timeout: args.timeout,
        ..branch
    };
    let file = args.output.create()?;
    Ok(Some(recorder.branch(
        branch,
        &mut World::new(streams, network),
        file,
    )?))
}

pub fn run(args: Args) -> Result<Status> {
    let outcome = go_live(&args, true, |ports| {
        ports.iter().for_each(|port| text::note(&port.to_string()));
        let mut streams = Streams::new(
            Stdin,
            text::guarded(io::stdout(), false),
            text::guarded(io::stderr(), false),
        );
        ending::attend(&mut streams, &args.output.path)?;
        confine::calls(args.network.reach());
        Ok(Some(streams))
    })?;
    Ok(outcome.map_or(Status::INTERRUPTED, |outcome| {
        ending::tell(&outcome, &args.output.path)
    }))
}

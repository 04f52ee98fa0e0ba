//! `reprise export memory`

use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_evidence::Core;
use reprise_replayer::{At, Progress, Replayer};
use reprise_store::Store;
use serde_json::{Value, json};

use super::Options;
use crate::commands::open_trace;
use crate::confine::{Reach, Sandbox};
use crate::output::Inputs;
use crate::{Status, text};

#[derive(clap::Parser)]
pub struct Args {
    trace: PathBuf,
    /// A count of instructions, or a time since the run began, such as 90s [default: the end]
    #[arg(long, value_name = "AT")]
    at: Option<At>,
    #[command(flatten)]
    options: Options,
}

pub fn write(
    Args {
        trace: path,
        at,
        options,
    }: &Args,
    gives_up: &dyn Fn(Progress) -> bool,
) -> Result<Core> {
    let store = Store::open_default()?;
    let trace = open_trace(path)?;
    let mut replayer = Replayer::new(&store, options.emulation.backend());
    replayer.gives_up = gives_up;
    options.output.check(&Inputs::of([path]))?;
    options.output.write(|file| {
        anyhow::ensure!(
            file.metadata()?.is_file(),
            "a core can be written only to a plain file"
        );
        reprise_evidence::write_core(&mut replayer, &trace, *at, file)
            .with_context(|| format!("cannot export {}", path.display()))
    })
}

fn mode(core: &Core) -> &'static str {
    if core.user_mode { "user" } else { "kernel" }
}

pub fn to_json(
    core @ Core {
        at,
        nanoseconds,
        rip,
        truncated,
        ..
    }: &Core,
) -> Value {
    json!({ "at": at, "seconds": text::seconds(*nanoseconds), "pc": rip, "mode": mode(core), "truncated": truncated })
}

pub fn run(args: &Args, store: &Store) -> Result<Status> {
    Sandbox::new(store)
        .traces([&args.trace])
        .output(&args.options.output)
        .enter(Reach::Files);
    let core = write(args, &|_| false)?;
    if args.options.json {
        text::print(&text::json(&to_json(&core)));
        return Ok(Status::SUCCESS);
    }
    text::note(&format!(
        "wrote the machine at instruction {} ({:.3} s, {} address {:#x}); open it with `gdb -c {}`",
        text::count(core.at),
        text::seconds(core.nanoseconds),
        mode(&core),
        core.rip,
        args.options.output.path.display(),
    ));
    if core.truncated {
        text::note(&format!(
            "a core cannot list all of its mappings; physical memory is from {:#x} on",
            Core::PHYSICAL
        ));
    }
    Ok(Status::SUCCESS)
}

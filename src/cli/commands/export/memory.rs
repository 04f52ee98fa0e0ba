//! `reprise export memory`

use std::path::PathBuf;

use anyhow::Result;
use reprise_evidence::Core;
use reprise_replayer::At;

use super::Options;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

#[derive(clap::Args)]
pub struct Args {
    /// The trace to read
    trace: PathBuf,
    /// When to take the dump: a position (a count of instructions), or a time since the start, such
    /// as 90s [default: the end]
    #[arg(long, value_name = "AT")]
    at: Option<At>,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<Status> {
    let reprise = args.options.emulation.open()?;
    Sandbox::new(reprise.store())
        .traces([&args.trace])
        .output(&args.options.output)
        .enter(SocketAccess::None);
    let trace = Trace::open(&args.trace)?;
    let core = reprise.export_memory(&trace, args.at, &args.options.output)?;
    if args.options.json {
        print::json(&core);
        return Ok(Status::SUCCESS);
    }
    print::note(&format!(
        "wrote the machine at instruction {} ({:.3} s, {} address {:#x}); \
         open it with `gdb -c {}`",
        text::count(core.at),
        core.seconds,
        core.mode,
        core.pc,
        args.options.output.path.display(),
    ));
    if core.truncated {
        print::note(&format!(
            "the core file cannot list all the mappings; physical memory starts at {:#x}",
            Core::PHYSICAL
        ));
    }
    Ok(Status::SUCCESS)
}

//! `reprise replay`

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use reprise_pc::abi::Stream;

use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::replay::describe_replay;
use crate::replay::{ReplayOptions, ReplaySummary};
use crate::status::Status;
use crate::trace::Trace;
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// The trace to replay
    trace: PathBuf,
    /// Print the verdict as one JSON object, instead of the guest's output
    #[arg(long)]
    json: bool,
    /// Show the kernel's console on standard error
    #[arg(long)]
    console: bool,
    /// Pass the guest's control characters to the terminal unescaped. Use it only for a trace that
    /// you trust
    #[arg(long)]
    raw: bool,
    /// Print no messages other than warnings and errors
    #[arg(short, long)]
    quiet: bool,
    /// Replay this many segments at once, if the trace has an index [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Do not read or build the trace's index of checkpoints. Replay then uses one core
    #[arg(long, conflicts_with = "checkpoints")]
    no_index: bool,
    /// Add a checkpoint to the index each time the replay has run for this long [default: 0.2 to
    /// 0.5 s]
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    checkpoints: Option<Duration>,
    #[command(flatten)]
    emulation: Emulation,
}

pub fn run(args: Args) -> Result<Status> {
    let mut reprise = args.emulation.open()?;
    Sandbox::new(reprise.store())
        .traces([&args.trace])
        .enter(SocketAccess::None);
    let trace = Trace::open(&args.trace)?;
    if args.no_index {
        reprise.store.index_budget = 0;
    }
    let mut stdout = print::guest_sink(io::stdout(), args.raw);
    let mut stderr = print::guest_sink(io::stderr(), args.raw);
    let on_output = |stream, bytes: &[u8]| {
        match stream {
            Stream::Stdout if !args.json => {
                print::exit_on_error(stdout.write_all(bytes).and_then(|()| stdout.flush()))
            }
            Stream::Stderr if !args.json => stderr.write_all(bytes)?,
            Stream::Console if args.console => stderr.write_all(bytes)?,
            _ => {}
        }
        Ok(())
    };
    let options = ReplayOptions {
        jobs: args.jobs.map(Into::into),
        checkpoints: args.checkpoints,
    };
    let report = reprise
        .replay(&trace, &options, on_output)
        .with_context(|| format!("cannot replay {}", args.trace.display()))?;

    drop((stdout, stderr));
    let status = Status::from(&report);
    if args.json {
        print::json(&ReplaySummary::from(&report));
    } else if !args.quiet || status != Status::SUCCESS {
        print::note_lines(&describe_replay(&report));
    }
    Ok(status)
}

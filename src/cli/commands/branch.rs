//! `reprise branch`

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use reprise_recorder::{Stdin, Streams};
use reprise_recovery::Edit;
use reprise_replayer::At;

use crate::cli::args::{Emulation, NetworkArgs};
use crate::cli::confine::{self, Sandbox, SocketAccess};
use crate::cli::{live, print};
use crate::output::{Inputs, Output};
use crate::record::BranchOptions;
use crate::status::Status;
use crate::trace::Trace;
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// The trace to branch from
    trace: PathBuf,
    /// Where to branch: a position (a count of instructions), or a time since the start, such as
    /// 90s
    #[arg(long, value_name = "AT")]
    at: At,
    #[command(flatten)]
    output: Output,
    /// Before going on, set a register (rax=0) or bytes of the running process's memory
    /// (0x404000=c0ffee)
    #[arg(long, value_name = "PLACE=VALUE")]
    set: Vec<Edit>,
    /// End the new recording after this long
    #[arg(long, value_name = "SECONDS", value_parser = units::time)]
    timeout: Option<Duration>,
    #[command(flatten)]
    emulation: Emulation,
    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let output = &args.output;
    output.check(&Inputs::of([&args.trace]).and_streams())?;
    let reprise = args.emulation.open()?;
    let network_options = args.network.options();
    let network = network_options.open()?;
    Sandbox::new(reprise.store())
        .traces([&args.trace])
        .output(output)
        .enter_files();

    let trace = Trace::open(&args.trace)?;
    let options = BranchOptions {
        edits: args.set,
        timeout: args.timeout,
    };
    let recording = reprise.set_up_branch(&trace, args.at, output, &options, network)?;
    for port in recording.ports() {
        print::note(&port.to_string());
    }
    let mut streams = Streams::new(
        Stdin,
        print::guest_sink(io::stdout(), false),
        print::guest_sink(io::stderr(), false),
    );
    live::listen(&mut streams, &output.path)?;
    confine::restrict_calls(SocketAccess::for_guest(&network_options));
    Ok(live::report_end(&recording.run(streams)?))
}

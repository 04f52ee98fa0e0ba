//! `reprise record`

mod advice;
mod status_line;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use reprise_recorder::{RawMode, Stdin, Streams};
use status_line::StatusLine;

use crate::cli::args::{LabelArgs, RunArgs};
use crate::cli::confine::{self, Sandbox, SocketAccess};
use crate::cli::live;
use crate::output::Output;
use crate::record::RecordOptions;
use crate::status::Status;
use crate::{text, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    /// Save a keyframe this often, from which replay can resume after a divergence; 0 saves none
    /// [default: 60 on KVM]
    #[arg(long, value_name = "SECONDS", value_parser = units::time_or_zero)]
    keyframes: Option<Duration>,
    /// Start a new file this often, such as 600 or 10m. run.trace is written as run.0001.trace,
    /// run.0002.trace and so on
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    rotate_every: Option<Duration>,
    /// Start a new file when the current one has grown by this much, such as 100M
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    rotate_size: Option<u64>,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    run: RunArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let output = &args.output;
    let mut options = RecordOptions {
        run: args.run.options(),
        labels: args.labels.labels(),
        keyframes: args.keyframes,
        rotate_every: args.rotate_every,
        rotate_size: args.rotate_size,
    };
    // With no command to type to, Ctrl-C must stay ours.
    options.run.terminal = RawMode::terminal().filter(|_| !options.run.is_idle());
    let has_terminal = options.run.terminal.is_some();
    options.check_output(output, &options.run.inputs(&output.path).and_streams())?;

    let reprise = args.run.open()?;
    let mut sandbox = Sandbox::new(reprise.store());
    if options.rotates() {
        sandbox.parts(output);
    } else {
        sandbox.output(output);
    }
    let recording =
        reprise.set_up_recording(output, &options, |needs| sandbox.enter_for_boot(needs))?;
    sandbox
        .engine(recording.engine())
        .images(recording.images())
        .enter_files();
    for port in recording.ports() {
        (reprise.progress)(&port.to_string());
    }

    let line = StatusLine::default();
    let stdout = line.share(io::stdout(), has_terminal);
    let stderr = line.share(io::stderr(), has_terminal);
    let mut streams = Streams::new(Stdin, stdout, stderr);
    live::listen(&mut streams, &output.path)?;
    if args.run.console {
        streams.show_console(text::Escaping::new(line.share(io::stderr(), true)));
    }
    // A command that has the terminal may fill the screen, unless it is a service.
    let shows_status = io::stderr().is_terminal()
        && !args.run.quiet
        && (!has_terminal || options.run.network.is_wanted());
    let watcher = shows_status.then(|| line.watcher());
    let raw_mode = has_terminal
        .then(RawMode::enter)
        .transpose()
        .context("cannot hand the terminal to the guest")?;

    let mut warnings = line.share(io::stderr(), true);
    // A terminal that the guest has is raw.
    let line_end = if has_terminal { "\r\n" } else { "\n" };
    let recording = recording.on_warning(move |warning| {
        let _ = write!(warnings, "reprise: {}{line_end}", text::line(warning));
    });

    confine::restrict_calls(SocketAccess::for_guest(&options.run.network));
    let recorded = recording.run_watched(streams, watcher);
    live::write_with_timeout(move || line.finish());
    drop(raw_mode);

    let recorded = recorded?;
    let status = live::report_end(&recorded);
    advice::advise(&recorded.outcome, &recorded.path, reprise.store());
    Ok(status)
}

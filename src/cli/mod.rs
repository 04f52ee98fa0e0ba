//! The `reprise` command. It parses arguments, confines the process, calls the library and prints.
//!
//! A new command is not confined until it asks to be. CONTRIBUTING.md has the steps for adding one.

mod args;
mod commands;
mod confine;
mod help;
mod live;
mod log;
mod print;
mod table;

use std::process::ExitCode;

use clap::error::ContextValue;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser};
use reprise_pass::PassInfo;

use crate::status::Status;
use crate::{limits, passes, text};

/// Record a Linux guest at full speed, replay it exactly, and analyze it later.
#[derive(Parser)]
#[command(
    name = "reprise",
    version,
    max_term_width = 100,
    after_help = "`reprise COMMAND --help` lists a command's options. Kernels, disks and snapshots \
                  are stored in $REPRISE_HOME, by default ~/.local/share/reprise."
)]
struct Cli {
    /// Log each step on standard error. Repeat it for more detail
    #[arg(short = 'v', global = true, action = ArgAction::Count, display_order = 900)]
    log_level: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Record, replay and analyze a small example, and write its report
    Demo(commands::demo::Args),
    /// Check that this host can record, and say how to fix what is missing
    Doctor(commands::doctor::Args),
    /// Run a command in a Linux guest, and record the whole machine in a trace
    Record(commands::record::Args),
    /// Run a command in a guest that is being recorded, for example to plant a flag
    Exec(commands::exec::Args),
    /// Set up a guest once, and store it while it runs, for `record --from`
    Prepare(commands::prepare::Args),
    /// Run a trace again, verify it, and print the guest's output
    Replay(commands::replay::Args),
    /// Describe a trace without replaying it
    Info(commands::info::Args),
    /// Find crashes, stolen flags and attacks on the kernel in traces, or run other passes
    Analyze(commands::analyze::Args),
    /// Analyze the traces that `analyze --queue` submits to a cluster
    Worker(commands::worker::Args),
    /// Write an HTML report of the results that `analyze --db` stored
    Report(commands::report::Args),
    /// Debug a trace with GDB or IDA, forwards and backwards
    Debug(commands::debug::Args),
    /// Find where two runs of a program first differ
    Diff(commands::diff::Args),
    /// Continue live from any position in a trace, as a new recording
    Branch(commands::branch::Args),
    /// Turn a trace, or a range of it, into one file that replays on any host
    Pack(commands::pack::Args),
    /// Check a trace's hashes and signature without replaying it
    Verify(commands::verify::Args),
    /// Make a key pair for signing packs
    Keygen(commands::keygen::Args),
    /// Extract packets, connections, memory, symbols or files from a trace
    #[command(subcommand)]
    Export(commands::export::Args),
    /// Run polls and proofs of vulnerability against Cyber Grand Challenge (CGC) programs
    #[command(subcommand)]
    Cgc(commands::cgc::Args),
    /// Score a CGC game, rank its challenges, or evaluate intrusion detectors
    #[command(subcommand)]
    Score(commands::score::Args),
    /// Learn a service's normal behaviour from traces without attacks
    #[command(subcommand)]
    Model(commands::model::Args),
    /// Explain where a service left its model, and what was probably compromised
    Diagnose(commands::diagnose::Args),
    /// Restart a service from before it was compromised, without the attacker's requests
    Recover(commands::recover::Args),
    /// List or remove stored kernels, disks and snapshots
    Store(commands::store::Args),
    /// List the limits on analyses, which $REPRISE_LIMITS changes
    Limits(commands::limits::Args),
    /// Print the JSON Schema of the commands' --json output
    Schema(commands::schema::Args),
    /// Print a shell's completion script
    Completions(commands::manual::Completions),
    /// Write a man page for each command
    Manual(commands::manual::Pages),
}

/// Clap quotes the words that it refuses, and a file's name may be hostile.
fn escape_quoted(mut error: clap::Error) -> clap::Error {
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(word) => Some((kind, ContextValue::String(text::line(word)))),
        _ => None,
    });
    for (kind, value) in Vec::from_iter(quoted) {
        error.insert(kind, value);
    }
    error
}

/// Runs the command on this process's arguments, with `own_passes` beside the built-in ones.
pub fn main_with(own_passes: &[PassInfo]) -> ExitCode {
    if std::env::args_os().skip(1).eq([confine::broker::ARGUMENT]) {
        return confine::broker::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    passes::add(own_passes);
    // The command's own status passes through these, so their errors need one that stands out.
    let subcommand = Cli::command().ignore_errors(true).try_get_matches().ok();
    let recording = subcommand.is_some_and(|matches| {
        matches!(
            matches.subcommand_name(),
            Some("record" | "prepare" | "exec")
        )
    });
    let failure = if recording {
        Status::RECORD_ERROR
    } else {
        Status::BAD_INPUT
    };
    let parsed = help::grouped(Cli::command())
        .try_get_matches()
        .and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches));
    let Cli { log_level, command } = match parsed {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            let _ = escape_quoted(error).print();
            return failure.into();
        }
        Err(help) => help.exit(),
    };
    log::start(log_level);
    reprise_emulator::host::keep_to_one_kind_of_core();
    // These read untrusted files. Those that run a guest enter a sandbox of their own.
    if matches!(
        command,
        Command::Info(_) | Command::Verify(_) | Command::Report(_)
    ) {
        confine::restrict_calls(confine::SocketAccess::None);
    }
    let status = limits::set_limits_from_environment()
        .map_err(Into::into)
        .and_then(|()| run(command))
        .unwrap_or_else(|error| {
            print::error(&error);
            failure
        });
    confine::finish();
    status.into()
}

fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Demo(args) => commands::demo::run(args),
        Command::Doctor(args) => commands::doctor::run(args),
        Command::Record(args) => commands::record::run(args),
        Command::Exec(args) => commands::exec::run(args),
        Command::Prepare(args) => commands::prepare::run(args),
        Command::Replay(args) => commands::replay::run(args),
        Command::Info(args) => commands::info::run(args),
        Command::Analyze(args) => commands::analyze::run(args),
        Command::Worker(args) => commands::worker::run(args),
        Command::Report(args) => commands::report::run(args),
        Command::Debug(args) => commands::debug::run(args),
        Command::Diff(args) => commands::diff::run(args),
        Command::Branch(args) => commands::branch::run(args),
        Command::Pack(args) => commands::pack::run(args),
        Command::Verify(args) => commands::verify::run(args),
        Command::Keygen(args) => commands::keygen::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Cgc(args) => commands::cgc::run(args),
        Command::Score(args) => commands::score::run(args),
        Command::Model(args) => commands::model::run(args),
        Command::Diagnose(args) => commands::diagnose::run(args),
        Command::Recover(args) => commands::recover::run(args),
        Command::Completions(args) => commands::manual::complete(args, Cli::command()),
        Command::Manual(args) => commands::manual::write(args, Cli::command()),
        Command::Store(args) => commands::store::run(args),
        Command::Schema(args) => commands::schema::run(args),
        Command::Limits(args) => commands::limits::run(args),
    }
}

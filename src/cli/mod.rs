//! The `reprise` command. It parses arguments, confines the process, calls the library and prints.
//!
//! To add a command, write its module in `commands`, and add it to [`Command`] and [`run`]. If it
//! takes `--json`, also list the type that it prints in `commands::schema`. A new command is not
//! confined until it asks to be. "Where to add things" in `docs/internals/architecture.md` has every step.

mod args;
mod commands;
mod confine;
mod live;
mod log;
mod print;
mod table;

use std::process::ExitCode;

use clap::error::ContextValue;
use clap::{ArgAction, CommandFactory, Parser};
use reprise_pass::PassInfo;

use crate::status::Status;
use crate::{limits, passes, text};

/// Record a Linux guest at full speed, replay it exactly, and analyze it later.
#[derive(Parser)]
#[command(
    name = "reprise",
    version,
    after_help = "Images and snapshots are kept in $REPRISE_HOME, \
                  by default ~/.local/share/reprise."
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
    /// Record, replay and analyze a small example
    Demo(commands::demo::Args),
    /// Say which engine and guest this host will use, why, and how to mend what is missing
    Doctor(commands::doctor::Args),
    /// Run a command in a guest, and record the whole machine
    Record(commands::record::Args),
    /// Run a command in a guest that is being recorded, as a logged input
    Exec(commands::exec::Args),
    /// Run slow set-up once, unrecorded, and store the live guest for `record --from`
    Prepare(commands::prepare::Args),
    /// Run a trace again, verify it, and print the same output
    Replay(commands::replay::Args),
    /// Say what a trace holds and needs, without replaying it
    Info(commands::info::Args),
    /// Replay traces under analysis passes
    Analyze(commands::analyze::Args),
    /// Take analysis jobs from a cluster's queue
    Worker(commands::worker::Args),
    /// Make one page of an event's results
    Report(commands::report::Args),
    /// Debug a trace with GDB or IDA, forwards and backwards
    Debug(commands::debug::Args),
    /// Say where two runs of a program part ways
    Diff(commands::diff::Args),
    /// Go live from an instant of a trace, as a new recording
    Branch(commands::branch::Args),
    /// Make one file of a trace, or of a window of it, that replays anywhere
    Pack(commands::pack::Args),
    /// Check a trace's hashes and signature, without replaying it
    Verify(commands::verify::Args),
    /// Make a key to sign packs with
    Keygen(commands::keygen::Args),
    /// Write a run's packets, connections, memory, symbols or files in other tools' formats
    #[command(subcommand)]
    Export(commands::export::Args),
    /// Record sessions of the Cyber Grand Challenge: polls, and proofs of vulnerability
    #[command(subcommand)]
    Cgc(commands::cgc::Args),
    /// Work out a contest's scores, rank its challenges, or evaluate intrusion detectors
    #[command(subcommand)]
    Score(commands::score::Args),
    /// Learn from benign traces what is normal
    #[command(subcommand)]
    Model(commands::model::Args),
    /// Say which of a model's resources were compromised, and why
    Diagnose(commands::diagnose::Args),
    /// Go back to before a service was compromised, mend it, and go on live
    Recover(commands::recover::Args),
    /// List the images in the store, or remove some
    Store(commands::store::Args),
    /// List the limits of analyses, which $REPRISE_LIMITS sets
    Limits(commands::limits::Args),
    /// Print the JSON Schema of what commands print with --json
    Schema(commands::schema::Args),
    /// Print the script that completes this command in a shell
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
    let Cli { log_level, command } = match Cli::try_parse() {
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

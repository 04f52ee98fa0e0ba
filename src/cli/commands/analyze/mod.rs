//! `reprise analyze`
//!
//! An inbox finds the traces, and a pool of threads replays them. `plain` prints findings as they
//! are made. With `--db` or `--queue`, `database` stores them first, and skips work that was done
//! before. With `--follow`, each recording in progress gets a thread of its own.

mod benign;
mod console;
mod counts;
mod database;
mod incidents;
mod listing;
mod plain;
mod povs;
mod progress;
mod rounds;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgMatches, Command};
use console::Console;
pub use listing::{FindingLine, line};
use povs::Povs;
use progress::Progress;
use reprise_event::{
    Backlog, Budget, Database, Inbox, LiveRecording, Notice, Task, TraceFiles, Vetter, VetterPool,
};
use reprise_pass::{Options, PassInfo};
use reprise_queue::Access;
use reprise_store::Store;
use rounds::RoundArgs;
use schemars::JsonSchema;
use serde::Serialize;

use super::{find_traces, halt_on_signals, threads};
use crate::analyze::AnalyzeOptions;
use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::passes;
use crate::status::Status;
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// Traces, or directories to search for *.trace files. The parts of a rotated recording are
    /// analyzed together
    #[arg(value_name = "TRACE_OR_DIR", required_unless_present = "list")]
    traces: Vec<PathBuf>,
    /// The passes to run; --list names them [default: kernel-integrity,pov-classify]
    #[arg(
        short,
        long = "analyzers",
        value_name = "PASS,...",
        value_delimiter = ','
    )]
    #[arg(value_parser = passes::find)]
    analyzers: Vec<PassInfo>,
    /// How many traces to replay at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Store the results in this SQLite database, and skip traces whose results it already has
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
    /// Discard what earlier runs with other passes or options found in these traces
    #[arg(long, requires = "db")]
    forget: bool,
    /// Keep running, and analyze new traces and growing recordings as they are written
    #[arg(long)]
    follow: bool,
    /// Stop analyzing a trace after this many instructions, such as 20G [default with --db or
    /// --queue: 1T]
    #[arg(long, value_name = "N", value_parser = units::count)]
    max_instructions: Option<u64>,
    /// Stop analyzing a trace after this much CPU time [default with --db or --queue: 10m]
    #[arg(long, value_name = "SECONDS", value_parser = units::time)]
    max_time: Option<Duration>,
    #[command(flatten)]
    rounds: RoundArgs,
    /// List the passes and exit
    #[arg(long)]
    list: bool,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    emulation: Emulation,
    /// The trace of a PoV for a known vulnerability. Each other PoV is compared with it
    #[arg(
        long = "reference",
        value_name = "TRACE",
        help_heading = "Options of pov-classify"
    )]
    references: Vec<PathBuf>,
    /// A trace without thefts. A flag that leaves by the same route as in that trace is not an
    /// alert
    #[arg(long, value_name = "TRACE", help_heading = "Options of pov-classify")]
    benign: Vec<PathBuf>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    pass_options: PassOptions,
}

/// The flags that the passes declare.
struct PassOptions(Options);

impl clap::Args for PassOptions {
    fn augment_args(command: Command) -> Command {
        Options::declare(passes::all(), command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for PassOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Options::new(matches.clone())))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

/// One pass, as `--list` names it.
#[derive(Serialize, JsonSchema)]
pub struct PassDescription {
    name: &'static str,
    about: &'static str,
    /// Whether it runs when no pass is named.
    vets: bool,
}

impl Args {
    /// Enters the sandbox. Returns the database, if there is one, which must stay open.
    fn confine(&self, store: &Store, task: &Task) -> Result<Option<Database>> {
        let mut sandbox = Sandbox::new(store);
        sandbox
            .traces(&self.traces)
            .traces(&self.references)
            .traces(&self.benign)
            .read(task.options.files(&task.passes));
        let folder = task.options.folder();
        if self.follow {
            // Traces that have yet to arrive cannot be named, and nor can their images or files.
            for root in &self.traces {
                sandbox.inbox(root);
            }
            folder
                .output
                .iter()
                .try_for_each(|path| reprise_base::fs::access::create_dir_all(path))?;
            sandbox.write(&folder.output);
        } else if folder.output.is_some() {
            let traces = find_traces(&self.traces)?;
            folder.check(&traces)?;
            sandbox.trace_folders(&folder, &traces);
        }
        // A task that a database cannot keep must not leave an empty one.
        self.db.as_ref().map(|_| task.order()).transpose()?;
        let database = self.db.as_deref().map(Database::open).transpose()?;
        if let Some(database) = &database {
            sandbox.database(database);
        }
        match self.access.queue.is_empty() {
            true => sandbox.enter(SocketAccess::None),
            // A submitter runs a guest only to follow a recording, or to compare with.
            false if !self.follow && self.references.is_empty() && self.benign.is_empty() => {}
            false => sandbox
                .read(self.access.files())
                .network_client()
                .enter_files(),
        }
        Ok(database)
    }
}

pub fn run(args: Args) -> Result<Status> {
    if args.list {
        list(args.json);
        return Ok(Status::SUCCESS);
    }
    let PassOptions(options) = &args.pass_options;
    let names = args.analyzers.iter().map(|pass| pass.name);
    let chosen = AnalyzeOptions::named(names)?.with_options(options.clone())?;
    let classifies = chosen
        .passes
        .iter()
        .any(|pass| pass.name == reprise_pov_classify::PASS.name);
    ensure!(
        classifies || args.references.is_empty(),
        "--reference does nothing without -a pov-classify"
    );
    ensure!(
        classifies || args.benign.is_empty(),
        "--benign does nothing without -a pov-classify"
    );

    let pool = VetterPool::new(Store::open_default()?, args.emulation.backend());
    let uses_database = args.db.is_some() || !args.access.queue.is_empty();
    let budget = Budget {
        instructions: args.max_instructions,
        time: args.max_time,
    };
    let mut task = Task {
        passes: chosen.passes,
        options: chosen.pass_options.terse(!args.json && !uses_database),
        budget,
    };
    let database = args.confine(&pool.store, &task)?;
    let mut rounds = args.rounds.rounds();
    if let Some(database) = &database {
        rounds
            .map(|rounds| database.set_rounds(rounds))
            .transpose()?;
        rounds = database.rounds()?;
    }
    let has_several_traces = args.traces.len() > 1 || args.traces.iter().any(|path| path.is_dir());
    let progress = Progress::new(has_several_traces);
    if !args.benign.is_empty() {
        task.options =
            pool.with_vetter(|vetter| benign::learn(&args.benign, vetter, &task, &progress))?;
    }
    let povs = pool.with_vetter(|vetter| Povs::new(&args.references, vetter, &task, &progress))?;
    let console = Console::new(args.json, has_several_traces, uses_database, povs, progress);
    let run = Run {
        args: &args,
        pool: &pool,
        console: &console,
    };
    if uses_database || args.follow {
        halt_on_signals(&pool.halt)?;
    }
    let checks = (uses_database || args.follow).then(|| task.checks());
    let floor = if uses_database {
        database::run(&run, task)
    } else {
        plain::run(&run, &task).map(|()| Status::SUCCESS)
    };
    let status = console.finish(checks.as_deref(), rounds)?.max(floor?);
    Ok(if pool.halt.is_called() && !args.follow {
        Status::INTERRUPTED
    } else {
        status
    })
}

/// What analyzing with a database and without one both need.
struct Run<'a> {
    args: &'a Args,
    pool: &'a VetterPool,
    console: &'a Console,
}

impl Run<'_> {
    /// Finds the traces. `admit` makes jobs of them, and `work` does those on the number of threads
    /// that it is given. `follow` vets a recording that is still growing.
    fn dispatch<T: Send>(
        &self,
        admit: impl Fn(Vec<TraceFiles>) -> Result<Vec<(u64, T)>>,
        follow: impl Fn(&mut Vetter, &LiveRecording) -> Result<()> + Sync,
        work: impl FnOnce(usize, &Backlog<T>) -> Result<()> + Send,
    ) -> Result<()> {
        let Self {
            args,
            pool,
            console,
        } = *self;
        let mut inbox = Inbox::new(&args.traces, args.db.as_deref());
        let backlog = Backlog::new(&pool.halt);
        let admit = |files: Vec<TraceFiles>| {
            console.progress.expect(files.len());
            admit(files)
        };
        let notify = |notice: Notice| console.notice(notice);
        if !args.follow {
            let jobs = admit(inbox.take_all(&notify)?)?;
            let threads = threads(args.jobs).min(jobs.len());
            backlog.add(jobs);
            backlog.close();
            return if threads == 0 {
                Ok(())
            } else {
                work(threads, &backlog)
            };
        }
        let follow = |recording: &LiveRecording| {
            console.progress.expect(1);
            pool.with_live_vetter(recording, |vetter| follow(vetter, recording))
        };
        std::thread::scope(|scope| {
            let workers = scope.spawn(|| pool.halt.on_error(work(threads(args.jobs), &backlog)));
            let followed = inbox.follow(
                &pool.halt,
                &notify,
                |files| admit(files).map(|jobs| backlog.add(jobs)),
                follow,
            );
            backlog.close();
            followed.and(workers.join().expect("vetting does not panic"))
        })
    }
}

fn list(json: bool) {
    let passes = passes::all().iter();
    if json {
        for pass in passes {
            print::json(&PassDescription {
                name: pass.name,
                about: pass.about,
                vets: pass.vets,
            });
        }
    } else {
        print::table(&Vec::from_iter(
            passes.map(|pass| (pass.name, pass.about.into())),
        ));
    }
}

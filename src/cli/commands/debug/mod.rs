//! `reprise debug`

mod gdb;

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgMatches;
use gdb::Gdb;
use reprise_base::fs::Existing;
use reprise_debugger::{Disconnect, Overview, Server, Session, Subject};
use reprise_evidence::Bookmarks;
use reprise_pass::Options;
use reprise_replayer::At;

use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

#[derive(clap::Args)]
#[command(after_help = "In GDB, `monitor help` lists what Reprise adds.")]
pub struct Args {
    /// A trace, or parts of one recording in order
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// Do not start GDB. Wait on this port for any client of the GDB remote protocol
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = address)]
    #[arg(conflicts_with_all = ["gdb", "gdb_arguments"])]
    listen: Option<SocketAddr>,
    /// Start at this position (a count of instructions), or at a time since the start, such as 90s
    /// [default: the first alert]
    #[arg(long, value_name = "AT")]
    at: Option<At>,
    /// Debug this process [default: the one that is running at the starting position]
    #[arg(short, long, value_name = "PID|NAME")]
    process: Option<String>,
    /// Debug the whole machine, including the kernel
    #[arg(long, conflicts_with = "process")]
    machine: bool,
    /// The GDB program to start
    #[arg(long, value_name = "PROGRAM", default_value = "gdb")]
    gdb: PathBuf,
    /// Arguments for GDB, such as -ex commands. They take effect once it has connected
    #[arg(last = true, value_name = "ARGUMENT")]
    gdb_arguments: Vec<OsString>,
    #[command(flatten)]
    emulation: Emulation,
    #[command(flatten)]
    vetting: Vetting,
}

/// The options of the passes that vet.
struct Vetting {
    options: Options,
    are_given: bool,
}

impl clap::Args for Vetting {
    fn augment_args(command: clap::Command) -> clap::Command {
        Options::declare(&crate::passes::vetting(), command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Vetting {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let options = Options::new(matches.clone());
        // Only an option that was given can be out of place.
        Ok(Self {
            are_given: options.check(&crate::passes::vetting(), &[]).is_err(),
            options,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

/// Who will speak GDB's protocol to us.
enum Client {
    Remote(TcpListener),
    Gdb(Gdb),
}

fn address(text: &str) -> Result<SocketAddr> {
    match text.trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .to_socket_addrs()
            .ok()
            .and_then(|mut all| all.next())
            .context("give a port, or ADDR:PORT"),
    }
}

pub fn run(args: Args) -> Result<Status> {
    let reprise = args.emulation.open()?;
    let store = reprise.store();
    let mut sandbox = Sandbox::new(store);
    let first = &args.traces[0];
    sandbox
        .traces(&args.traces)
        .file(&Bookmarks::path_for(first), Existing::Replace);
    let client = match args.listen {
        Some(address) => Client::Remote(
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?,
        ),
        None => Client::Gdb(Gdb::prepare(&args.gdb, &args.gdb_arguments, &mut sandbox)?),
    };
    sandbox.enter(SocketAccess::Accept);
    let trace = Trace::open_parts(&args.traces)?;
    let bookmarks = Bookmarks::open(first, &trace)?;
    let cannot = || format!("cannot debug {}", trace.name());

    let passes = crate::passes::vetting();
    let version = reprise_event::version::current();
    let overview = match Overview::cached(store, &trace, &passes, &version)
        .filter(|_| !args.vetting.are_given)
    {
        Some(overview) => overview,
        None => {
            print::note("vetting the trace and listing its processes (first time only)");
            let mut analyzer = reprise
                .pass_runner()
                .indexing()
                .with_options(args.vetting.options.clone());
            Overview::build(&mut analyzer, store, &trace, &passes, &version).with_context(cannot)?
        }
    };
    overview.limits.iter().for_each(|limit| print::note(limit));
    if let Err(error) = bookmarks.merge(&overview.findings) {
        print::note(&error.to_string());
    }
    let linux = reprise.kernels.linux(&trace, store).ok();
    let mut replayer = reprise.replayer();
    let timeline = replayer.timeline(&trace).with_context(cannot)?;
    let mut session =
        Session::new(timeline, linux.as_ref(), &overview, bookmarks).with_context(cannot)?;
    begin(&mut session, &overview, &args).with_context(cannot)?;
    print::note(&session.describe()?);

    let mut server = Server::new(session, print::note, text::line);
    server.prepare();
    match client {
        Client::Remote(listener) => listen(&mut server, &listener),
        Client::Gdb(gdb) => gdb.run(&mut server),
    }
}

/// Chooses where the session begins, and what it follows.
fn begin(session: &mut Session, overview: &Overview, args: &Args) -> Result<()> {
    let at = args.at.map(|at| session.count_of(at)).transpose()?;
    let (subject, at) = match (
        at,
        session.first_alert()?.filter(|_| args.listen.is_none()),
        &args.process,
    ) {
        (Some(at), ..) => (session.subject_at(at)?, at),
        (None, Some(alert), None) => {
            print::note(&format!("ALERT: {}", alert.note));
            (session.subject_of(alert.pid, alert.at), alert.at)
        }
        (None, _, None) if let Some(command) = overview.command() => {
            (Subject::Process(command.clone()), command.first)
        }
        (None, ..) => (Subject::Machine, session.position()),
    };
    let subject = match &args.process {
        Some(wanted) => Subject::Process(session.find_process(wanted, at)?.clone()),
        None => subject,
    };
    session.follow(subject, at)?;
    if args.machine {
        // An alert may come long after the process's last instruction, which is where to look.
        session.follow(
            Subject::Machine,
            if args.at.is_some() {
                at
            } else {
                session.position()
            },
        )?;
    }
    Ok(())
}

fn listen(server: &mut Server, listener: &TcpListener) -> Result<Status> {
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        print::note("anyone who can reach that address can read all of the guest's memory");
    }
    print::note(&format!("listening on {address}"));
    loop {
        let (connection, client) = listener.accept()?;
        match connection
            .set_nodelay(true)
            .and_then(|()| server.serve(connection.into()))
        {
            Ok(Disconnect::Killed) => return Ok(Status::SUCCESS),
            Ok(Disconnect::Detached) => print::note(&format!("{client} has detached")),
            Ok(Disconnect::HungUp) => print::note(&format!("{client} has disconnected")),
            Err(error) => print::note(&format!("lost the connection to {client}: {error}")),
        }
    }
}

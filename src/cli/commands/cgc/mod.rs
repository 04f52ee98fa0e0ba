//! `reprise cgc`, and what its commands share: the challenge set, and the guest that runs it.

mod poll;
mod rethrow;
mod throw;
mod traces;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
pub use poll::PollResult;
use reprise_cgc::{CgcError, Executable, SessionRunner, Setup, load_rules, random_seed};
use reprise_decree::Seed;
use reprise_emulator::Backend;
use reprise_recorder::Base;
use reprise_schema::Engine;
use reprise_store::Store;
pub use rethrow::Rethrows;
pub use throw::ThrowResult;

use super::threads;
use crate::cli::args::{Emulation, LabelArgs};
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::handle::Reprise;
use crate::output::Inputs;
use crate::record::{CpuLevel, EngineChoice, MachineOptions, ending, engine};
use crate::status::Status;
use crate::units;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Run polls (functional tests) against a challenge set, and print the results as TAP
    Poll(poll::Args),
    /// Throw a proof of vulnerability (PoV) at a challenge set, record it, and say whether it
    /// succeeded
    Throw(throw::Args),
    /// Throw recorded PoVs again, with the same seeds, at other binaries
    Rethrow(rethrow::Args),
}

pub fn run(args: Args) -> Result<Status> {
    match args {
        Args::Poll(args) => poll::run(args),
        Args::Throw(args) => throw::run(args),
        Args::Rethrow(args) => rethrow::run(args),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Challenge set")]
pub struct SessionArgs {
    /// The binaries of the challenge set, in order
    #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
    cb: Vec<PathBuf>,
    /// The directory that holds those binaries
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// The challenge set's random seed, as 96 hex digits [default: random]
    #[arg(long, alias = "cb_seed", value_name = "HEX")]
    pub seed: Option<Seed>,
    /// Skip this many of the challenge set's random bytes after its flag page is filled
    #[arg(
        long,
        alias = "cb_seed_skip",
        value_name = "N",
        default_value_t,
        hide_default_value = true
    )]
    seed_skip: u32,
    /// The most bytes that one `transmit` call of the challenge set may send
    #[arg(long, value_name = "N", default_value_t, hide_default_value = true)]
    max_transmit: u32,
    /// The most bytes that one `receive` call of the challenge set may return
    #[arg(long, value_name = "N", default_value_t, hide_default_value = true)]
    max_receive: u32,
    /// The time limit for each poll or throw
    #[arg(long, value_name = "SECONDS", value_parser = units::time, default_value = "15")]
    timeout: Duration,
    /// Filter the connection by these IDS rules
    #[arg(long, alias = "ids_rules", value_name = "RULES")]
    ids: Option<PathBuf>,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    host: HostArgs,
}

/// The guest and the engine that run the sessions.
#[derive(clap::Args)]
pub struct HostArgs {
    /// The guest's memory, such as 256M or 2G [default: 512M]
    #[arg(long, value_name = "SIZE", value_parser = units::memory)]
    memory: Option<u64>,
    /// The engine that records. For a throw, `auto` means `emu`, because hostile code can spoil a
    /// recording on KVM
    #[arg(long, value_enum, default_value = "auto")]
    engine: EngineChoice,
    #[command(flatten)]
    emulation: Emulation,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
}

/// Who talks to the set.
#[derive(Clone, Copy)]
pub enum Peer {
    Polls,
    Hostile,
}

/// A booted guest and an engine, which threads may share.
pub struct BootedGuest {
    engine: Engine,
    backend: Backend,
    base: Base,
}

impl SessionArgs {
    fn binaries(&self) -> impl Iterator<Item = PathBuf> {
        self.cb
            .iter()
            .map(|file| self.directory.clone().unwrap_or_default().join(file))
    }

    /// The set's files, and these.
    pub fn inputs(&self, more: &[PathBuf]) -> Inputs {
        Inputs::of(
            self.binaries()
                .chain(self.ids.clone())
                .chain(more.iter().cloned()),
        )
    }

    /// Reads and checks the set's files.
    pub fn setup(&self, store: &Store) -> Result<Setup> {
        let challenges: Vec<_> = self
            .binaries()
            .map(|file| Executable::load(store, &file))
            .collect::<Result<_, _>>()?;
        let metadata = self
            .labels
            .labels()
            .notes(challenges.first().map(|first| &first.name));
        let setup = Setup {
            challenges,
            seed: self.seed.map_or_else(random_seed, Ok)?,
            limit: self.timeout,
            skip: self.seed_skip,
            max_transmit: self.max_transmit,
            max_receive: self.max_receive,
            rules: self.ids.as_deref().map(load_rules).transpose()?,
            metadata,
        };
        Ok(setup.check().map(|()| setup)?)
    }
}

impl HostArgs {
    /// Fetches and boots the guest, if that has never been done. Then it enters the `sandbox`.
    pub fn boot(&self, store: &Store, peer: Peer, sandbox: &mut Sandbox) -> Result<BootedGuest> {
        let engine = match (self.engine, peer) {
            (EngineChoice::Auto, Peer::Hostile) => EngineChoice::Emu,
            (choice, _) => choice,
        };
        engine.check()?;
        let machine = MachineOptions {
            memory: self.memory,
            // No poll or throw is to depend on whether the engine can offer AVX.
            cpu: Some(CpuLevel::V2),
            engine,
            ..MachineOptions::default()
        };
        let mut reprise = Reprise::with_store(store.clone()).with_backend(self.emulation.backend());
        if !self.quiet {
            reprise = reprise.on_progress(&print::note);
        }
        let (recorder, base) = reprise.boot(&reprise.guest(&machine)?, &machine)?;
        let guest = BootedGuest {
            engine: recorder.engine,
            backend: reprise.backend,
            base,
        };
        sandbox
            .engine(guest.engine)
            .images([guest.base.snapshot, guest.base.kernel.hash])
            .enter(SocketAccess::None);
        Ok(guest)
    }
}

impl BootedGuest {
    pub fn runner<'a>(&self, store: &'a Store) -> SessionRunner<'a> {
        SessionRunner::new(
            engine::recorder(store, self.engine, self.backend),
            self.base.clone(),
        )
    }

    /// Calls `play` for each of `count` sessions, on several threads. A thread keeps one runner, so
    /// that the code translated for one session serves the next.
    fn run_sessions(
        &self,
        store: &Store,
        jobs: Option<NonZero<u16>>,
        count: usize,
        play: impl Fn(&mut SessionRunner, usize) + Sync,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads(jobs).min(count))
            .build()?
            .broadcast(|_| {
                let mut runner = self.runner(store);
                let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                turns
                    .take_while(|&index| index < count)
                    .for_each(|index| play(&mut runner, index));
            });
        Ok(())
    }
}

/// Adds what the guest said last, if it is the guest that failed.
pub fn explain(error: CgcError) -> anyhow::Error {
    match &error {
        CgcError::Guest(outcome) if let (_, Some(why)) = ending::describe(outcome) => {
            anyhow!("the guest did not finish the CGC run: {why}")
        }
        _ => error.into(),
    }
}

//! Runs a trace again in the emulator, and proves that it is the same run.
//!
//! Every logged point is checked as it is reached, and every digest. Nothing here reads the host's
//! clock or entropy, and nothing records.
#![forbid(unsafe_code)]

mod divergence;
mod logged;
mod search;

use std::io;

pub use divergence::{Cause, Difference, Divergence};
use logged::{Halt, Logged};
pub use reprise_emulator::Backend;
use reprise_emulator::{Emulator, host};
use reprise_pc::abi::Stream;
use reprise_pc::cpu::CpuError;
use reprise_pc::profile::{Profile, ProfileError};
use reprise_pc::{Attachments, MACHINE_VERSION, Machine, Observer, Snapshot, SnapshotError};
use reprise_schema::{Ending, Engine, Header, ImageId, Tally, Trace, TraceError};
use reprise_store::{Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the trace needs machine version {0}, and this program has version {MACHINE_VERSION}; upgrade Reprise"
    )]
    Machine(u16),
    #[error("{0}; upgrade Reprise")]
    Profile(#[from] ProfileError),
    #[error("cannot start from snapshot {0}: {1}; copy it again from the store that recorded the trace")]
    Snapshot(ImageId, SnapshotError),
    #[error("cannot write the guest's output: {0}")]
    Output(io::Error),
    #[error("cannot start the emulator: {0}")]
    Emulator(CpuError),
}

#[derive(Debug)]
pub enum Verdict {
    /// The whole run replayed, and its final state is the recorded one.
    Verified(Ending),
    /// All that the trace holds replayed, but it stops before the run's end.
    Incomplete,
    Diverged(Box<Divergence>),
}

#[derive(Debug)]
pub struct Report {
    pub verdict: Verdict,
    pub instructions: u64,
    /// Of the events that replayed.
    pub tally: Tally,
}

/// Takes the guest's output as it is recomputed.
pub type Sink<'a> = &'a mut dyn FnMut(Stream, &[u8]) -> io::Result<()>;

/// Replays traces one after another. Code translated for one serves the next.
pub struct Replayer<'a> {
    store: &'a Store,
    backend: Backend,
    emulator: Option<Emulator>,
}

impl<'a> Replayer<'a> {
    pub fn new(store: &'a Store, backend: Backend) -> Self {
        Self { store, backend, emulator: None }
    }

    pub fn replay(
        &mut self,
        trace: &Trace,
        sink: Sink,
        observer: &mut dyn Observer,
    ) -> Result<Report, ReplayError> {
        let header = &trace.header;
        if header.machine != MACHINE_VERSION {
            return Err(ReplayError::Machine(header.machine));
        }
        let profile = Profile::from_settings(&header.profile)?;
        let snapshot = Snapshot::open(&self.store.get(header.snapshot)?)
            .map_err(|e| ReplayError::Snapshot(header.snapshot, e))?;
        let attachments = Attachments::of(header, self.store)?;
        let same_transcendentals =
            profile.float.transcendentals == host::measurement().profile.float.transcendentals;

        let emulator = match self.emulator.take().filter(|emulator| *emulator.profile() == profile) {
            Some(emulator) => emulator,
            None => {
                Emulator::new(profile, self.backend).map_err(|error| ReplayError::Emulator(error.into()))?
            }
        };
        let emulator = self.emulator.insert(emulator);
        emulator.set_on_hardware(header.engine == Engine::Kvm);
        let mut machine = Machine::new(emulator, snapshot, attachments, &header.digest_key)
            .map_err(ReplayError::Emulator)?;
        let mut inputs = Logged::new(trace, &machine, sink);
        let outcome = machine.run(&mut inputs, observer);

        let instructions = machine.cpu.retired().unwrap_or(0);
        let state = machine.cpu.state().map_err(ReplayError::Emulator)?;
        observer.finish(instructions, &state, &machine.ram);
        let foreign_results = !same_transcendentals && emulator.ran_transcendental();
        let verdict = match outcome {
            Ok(()) => inputs.tally.ending.map_or(Verdict::Incomplete, Verdict::Verified),
            Err(Halt::Failed(error)) => return Err(error),
            Err(Halt::Diverged(differences)) => {
                let cause = match differences.first() {
                    Some(Difference::Unrecordable(_)) => Cause::Unrecordable,
                    _ => likely_cause(header, self.store, foreign_results)?,
                };
                Verdict::Diverged(Box::new(inputs.divergence(instructions, &state, differences, cause)))
            }
        };
        Ok(Report { verdict, instructions, tally: inputs.tally })
    }
}

/// Hashing every image before each replay would cost more than a short run, so it waits until now.
fn likely_cause(header: &Header, store: &Store, foreign_results: bool) -> Result<Cause, StoreError> {
    for image in header.archives.iter().map(|archive| archive.hash).chain([header.snapshot]) {
        store.verify(image)?;
    }
    Ok(match header.engine {
        _ if foreign_results => Cause::Transcendentals,
        Engine::Kvm => Cause::Hardware,
        Engine::Emu => Cause::Altered,
    })
}

//! One recording, from its snapshot to its last event.

use std::io::Write;
use std::time::Duration;

use reprise_emulator::{Backend, Emulator};
use reprise_guest::Job;
use reprise_pc::cpu::{Cpu, CpuError};
use reprise_pc::profile::Profile;
use reprise_pc::{Attachments, MACHINE_VERSION, Machine, Snapshot};
use reprise_schema::{Ending, Engine, Header, ImageId, NamedImage, Tally, Writer};
use reprise_store::Store;

use crate::error::random;
use crate::live::{self, Live};
use crate::{RecordError, Streams};

pub struct Recorder<'a> {
    pub store: &'a Store,
    pub engine: Engine,
    /// How the CPUs that `new_cpu` makes behave.
    pub profile: Profile,
    pub new_cpu: Box<dyn Fn() -> Result<Box<dyn Cpu>, CpuError> + 'a>,
}

/// What to record.
pub struct Run {
    pub snapshot: ImageId,
    pub job: Job,
    pub timeout: Option<Duration>,
    /// For people who read the trace.
    pub kernel: NamedImage,
    pub command: Vec<String>,
}

pub struct Recording {
    pub ending: Ending,
    pub tally: Tally,
    /// What the agent or else the kernel said last. It is the guest's text, and may hold anything.
    pub last_words: Vec<u8>,
}

impl<'a> Recorder<'a> {
    /// The `emu` engine.
    pub fn emulated(store: &'a Store, profile: Profile, backend: Backend) -> Self {
        let emulated = profile.clone();
        let new_cpu = Box::new(move || Ok(Box::new(Emulator::new(emulated.clone(), backend)?) as _));
        Self { store, engine: Engine::Emu, profile, new_cpu }
    }

    pub fn record(
        &self,
        run: Run,
        streams: &mut Streams,
        trace: &mut dyn Write,
    ) -> Result<Recording, RecordError> {
        let snapshot = Snapshot::open(&self.store.get(run.snapshot)?)
            .map_err(|e| RecordError::Snapshot(run.snapshot, e))?;
        let header = Header {
            machine: MACHINE_VERSION,
            engine: self.engine,
            profile: self.profile.settings(),
            snapshot: run.snapshot,
            archives: run.job.archives.into_iter().map(|(name, hash)| NamedImage { name, hash }).collect(),
            job: run.job.description,
            digest_key: random()?,
            kernel: run.kernel,
            memory: snapshot.ram.size(),
            command: run.command,
            started: live::wall_clock(),
            recorder: concat!("reprise ", env!("CARGO_PKG_VERSION")).into(),
        };
        let mut cpu = (self.new_cpu)()?;
        let mut machine =
            Machine::new(&mut *cpu, snapshot, Attachments::of(&header, self.store)?, &header.digest_key)?;

        let log = Writer::new(trace as &mut dyn Write, &header).map_err(RecordError::Write)?;
        let mut live = Live::new(&machine, &self.profile, streams, Some(log), run.timeout)?;
        let outcome = machine.run(&mut live, &mut ());
        let flushed = live.flush();
        outcome.and(flushed)?;
        let tally = live.tally();
        let ending = tally.ending.expect("a recording goes on until it ends");
        Ok(Recording { ending, tally, last_words: streams.last_words(&machine) })
    }
}

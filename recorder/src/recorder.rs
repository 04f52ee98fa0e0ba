//! One run from a snapshot: recorded to its last event, or unrecorded up to a new snapshot.

use std::time::Duration;

use reprise_emulator::{Backend, Emulator};
use reprise_guest::Job;
use reprise_pc::cpu::{Cpu, CpuError};
use reprise_pc::profile::Profile;
use reprise_pc::profile::float::Transcendentals;
use reprise_pc::{Attachments, MACHINE_VERSION, Machine, RamError, Snapshot, SnapshotError};
use reprise_schema::{Disk, Engine, Header, ImageId, NamedImage, Note};
use reprise_store::{ImageLock, Store};

use crate::error::random;
use crate::journal::Journal;
use crate::live::{self, Live};
use crate::{Outcome, Parts, RecordError, SaveOptions, World};

/// Boots, prepares and records guests on one engine.
pub struct Recorder<'a> {
    pub store: &'a Store,
    pub engine: Engine,
    /// How the CPUs that `new_cpu` makes behave.
    pub profile: Profile,
    pub new_cpu: Box<dyn Fn() -> Result<Box<dyn Cpu>, CpuError> + 'a>,
}

/// What to run.
pub struct Run {
    pub snapshot: ImageId,
    /// The first is the root disk.
    pub disks: Vec<Disk>,
    pub job: Job,
    pub timeout: Option<Duration>,
    /// For people who read the trace.
    pub kernel: NamedImage,
    pub command: Vec<String>,
    pub metadata: Vec<Note>,
}

impl Run {
    /// All that its trace will name.
    pub fn images(&self) -> Vec<ImageId> {
        let archives = self.job.archives.iter().map(|&(_, id)| id);
        let disks = self.disks.iter().map(|disk| disk.image.hash);
        [self.snapshot, self.kernel.hash]
            .into_iter()
            .chain(archives)
            .chain(disks)
            .collect()
    }

    fn archives(&self) -> Vec<NamedImage> {
        self.job
            .archives
            .iter()
            .cloned()
            .map(|(name, hash)| NamedImage { name, hash })
            .collect()
    }

    fn open(&self, store: &Store) -> Result<(Snapshot, Attachments), RecordError> {
        let snapshot = Snapshot::open(store.get(self.snapshot)?).map_err(|error| match error {
            SnapshotError::Ram(RamError::Map(_)) => RecordError::Memory(error),
            _ => RecordError::Snapshot(self.snapshot, error),
        })?;
        Ok((
            snapshot,
            Attachments::open(store, &self.job.description, &self.disks, &self.archives())?,
        ))
    }
}

impl<'a> Recorder<'a> {
    /// The `emu` engine, whose traces replay on any host.
    pub fn emulated(store: &'a Store, mut profile: Profile, backend: Backend) -> Self {
        profile.float.transcendentals = Transcendentals::Portable;
        let emulated = profile.clone();
        let new_cpu =
            Box::new(move || Ok(Box::new(Emulator::new(emulated.clone(), backend)?) as _));
        Self {
            store,
            engine: Engine::Emu,
            profile,
            new_cpu,
        }
    }

    /// Runs `run` to its end, and writes its trace to the files that `parts` creates.
    pub fn record(
        &self,
        run: Run,
        world: &mut World,
        saving: SaveOptions,
        parts: Parts,
    ) -> Result<Outcome, RecordError> {
        let mut cpu = (self.new_cpu)()?;
        let timeout = run.timeout;
        let (mut machine, mut header) = self.begin(&mut *cpu, run)?;
        header.reachable = Some(world.is_reachable());
        let _images = self.hold(header.images());
        let journal = Journal::new(header, saving, parts).map_err(RecordError::Create)?;
        Live::new(&machine, &self.profile, world, Some(journal), timeout)?.record(&mut machine)
    }

    /// Keeps these from being removed while a trace that names them is written.
    pub(crate) fn hold(&self, images: Vec<ImageId>) -> Vec<ImageLock> {
        images
            .into_iter()
            .filter_map(|id| self.store.hold(id).ok())
            .collect()
    }

    pub(crate) fn begin<'cpu>(
        &self,
        cpu: &'cpu mut dyn Cpu,
        run: Run,
    ) -> Result<(Machine<'cpu>, Header), RecordError> {
        let (snapshot, attachments) = run.open(self.store)?;
        tracing::debug!(engine = ?self.engine, snapshot = %run.snapshot, "starting a recording");
        let header = Header {
            machine: MACHINE_VERSION,
            model: snapshot.model.to_json(),
            engine: self.engine,
            profile: self.profile.settings(),
            snapshot: run.snapshot,
            archives: run.archives(),
            job: run.job.description,
            digest_key: random()?,
            kernel: run.kernel,
            memory: snapshot.ram.size(),
            command: run.command,
            started: live::wall_clock(),
            recorder: concat!("reprise ", env!("CARGO_PKG_VERSION")).into(),
            disks: run.disks,
            pack: None,
            kernel_slide: snapshot.kernel_slide,
            part: 0,
            previous: None,
            metadata: run.metadata,
            reachable: Some(false),
        };
        Ok((
            Machine::new(cpu, snapshot, attachments, &header.digest_key)?,
            header,
        ))
    }

    /// Runs a job that [prepares](reprise_guest::Request::prepare) the guest. Returns the new
    /// snapshot, or else how the run ended without one.
    pub fn prepare(
        &self,
        run: &Run,
        world: &mut World,
    ) -> Result<Result<ImageId, Outcome>, RecordError> {
        let (snapshot, attachments) = run.open(self.store)?;
        let _images = self.hold(run.images());
        self.until_ready(snapshot, attachments, world, run.timeout)
    }

    /// Runs a machine, unrecorded, until its agent is ready, and stores it then.
    pub(crate) fn until_ready(
        &self,
        snapshot: Snapshot,
        attachments: Attachments,
        world: &mut World,
        timeout: Option<Duration>,
    ) -> Result<Result<ImageId, Outcome>, RecordError> {
        let mut cpu = (self.new_cpu)()?;
        let mut machine = Machine::<dyn Cpu>::new(&mut *cpu, snapshot, attachments, &random()?)?;
        tracing::debug!(engine = ?self.engine, "running unrecorded until the agent is ready");
        let mut live = Live::new(&machine, &self.profile, world, None, timeout)?;
        machine.run(&mut live)?;
        live.deliver_output();
        Ok(match live.outcome(&machine) {
            Some(outcome) => Err(outcome),
            None => Ok(self.store.put_with(|out| machine.save(out))?),
        })
    }
}

//! A machine's state in the middle of a run, built from keyframes or taken from a machine, from
//! which a new machine can start.

use std::collections::BTreeMap;
use std::io::Write;

use reprise_schema::{Engine, Header, ImageId, Keyframe, Pages, Writer};
use reprise_store::{Store, StoreError};

use crate::attachments::extents;
use crate::cpu::{Cpu, CpuError};
use crate::keyframe::{Contents, State};
use crate::machine::Progress;
use crate::model::ModelError;
use crate::overlay::{Overlay, Page};
use crate::{
    Absent, Attachments, Frame, Machine, Model, Ram, RamError, Selection, Snapshot, SnapshotError,
    VolumeError, VolumeId, clock,
};

const MAX_VOLUMES: usize = 1 << 16;

/// Why a machine could not be started from a checkpoint.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "cannot start from snapshot {0}: {1}; remove it from the store, then copy it again or \
         record anew"
    )]
    Snapshot(ImageId, SnapshotError),
    #[error("cannot start the trace's machine: {0}")]
    Model(#[from] ModelError),
    #[error("a keyframe is malformed: {0}")]
    Keyframe(String),
    #[error(transparent)]
    Ram(#[from] RamError),
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error("cannot write the keyframe: {0}")]
    Write(std::io::Error),
    #[error("{0}")]
    Cpu(#[from] CpuError),
}

/// The state at the last keyframe that was added, and the pages of all keyframes so far.
pub struct Checkpoint {
    state: Option<State>,
    pages: BTreeMap<VolumeId, Overlay>,
    /// The bytes that those take in the temporary folder, and the most that they may.
    size: u64,
    budget: u64,
}

fn malformed(why: impl ToString) -> StartError {
    StartError::Keyframe(why.to_string())
}

impl Checkpoint {
    /// The start of a run, which its images describe. The pages that are added may take `budget`
    /// bytes, and in a pack so may what its guest writes to the disk.
    pub fn new(budget: u64) -> Self {
        Self {
            state: None,
            pages: BTreeMap::new(),
            size: 0,
            budget,
        }
    }

    /// The machine as it is now. It must be [settled](Cpu::settled).
    pub fn of(machine: &mut Machine<impl Cpu + ?Sized>) -> Result<Self, StartError> {
        let mut checkpoint = Self {
            state: Some(machine.state()?),
            ..Self::new(u64::MAX)
        };
        for (volume, pages) in machine.written() {
            for page in pages {
                checkpoint.put(volume, page, &machine.contents().page(volume, page)?)?;
            }
        }
        Ok(checkpoint)
    }

    /// Moves on to the next keyframe, whose pages must follow. In a pack, each stands alone.
    pub fn add_keyframe(&mut self, header: &Header, keyframe: &Keyframe) -> Result<(), StartError> {
        let state: State = serde_json::from_slice(&keyframe.state).map_err(malformed)?;
        if state.sizes.len() > MAX_VOLUMES || !state.progress.is_plausible() {
            return Err(malformed("its counts are out of range"));
        }
        self.state = Some(state);
        if header.pack.is_some() {
            self.pages.clear();
            self.size = 0;
        }
        Ok(())
    }

    /// Adds some of the last keyframe's pages.
    pub fn add_pages(&mut self, pages: &Pages) -> Result<(), StartError> {
        // Each volume that is written to costs a file.
        let volumes = self.state.as_ref().map_or(0, |state| state.sizes.len());
        if pages.volume as usize > volumes {
            return Err(malformed("it has pages of a volume that the machine lacks"));
        }
        pages
            .iter()
            .try_for_each(|(page, contents)| self.put(VolumeId(pages.volume), page, contents))
    }

    fn put(&mut self, volume: VolumeId, page: u32, contents: &Page) -> Result<(), StartError> {
        let overlay = self.pages.entry(volume).or_default();
        let before = overlay.size();
        overlay.write(page, contents).map_err(VolumeError::Write)?;
        self.size += overlay.size() - before;
        if self.size > self.budget {
            Err(VolumeError::Budget(self.budget).into())
        } else {
            Ok(())
        }
    }

    /// A machine in this state. Without a count of its own, the state is at instruction `retired`.
    pub fn start<'cpu, C: Cpu + ?Sized>(
        &self,
        cpu: &'cpu mut C,
        header: &Header,
        store: &Store,
        retired: u64,
    ) -> Result<Machine<'cpu, C>, StartError> {
        let (mut snapshot, attachments) = self.restore(header, store)?;
        if let Some(state) = &self.state {
            snapshot.cpu = state.cpu;
            snapshot.devices = state.devices.clone();
        }
        let mut machine = Machine::new(cpu, snapshot, attachments, &header.digest_key)?;
        machine.is_counted = header.engine == Engine::Emu;
        machine.reset_alarm();
        if let Some(State {
            progress,
            output,
            memory,
            ..
        }) = self.state
        {
            machine.progress = Progress {
                retired: progress.retired.or(Some(retired)),
                ..progress
            };
            machine.effects.output = output;
            machine.digester.memory(&mut machine.ram);
            if header.pack.is_some() {
                machine.digester.memory = memory;
            }
        }
        Ok(machine)
    }

    /// Writes a pack's keyframe: this state, and of all its pages only these.
    pub fn write_excerpt(
        &self,
        out: &mut Writer<impl Write>,
        time: u64,
        selection: &Selection,
        header: &Header,
        store: &Store,
    ) -> Result<(), StartError> {
        let (mut snapshot, mut attachments) = self.restore(header, store)?;
        attachments.disk.layer = snapshot.blocks.take();
        let state = self
            .state
            .as_ref()
            .expect("only a machine's checkpoint is packed");
        Contents(&snapshot.ram, &attachments)
            .write(out, time, state, selection)
            .map_err(StartError::Write)
    }

    fn restore(
        &self,
        header: &Header,
        store: &Store,
    ) -> Result<(Snapshot, Attachments), StartError> {
        let (mut snapshot, mut attachments) = self.base_images(header, store)?;
        self.fill(&mut snapshot.ram, &mut attachments, header.pack.is_some())?;
        Ok((snapshot, attachments))
    }

    /// What the pages are laid over: the header's images, or in a pack nothing.
    fn base_images(
        &self,
        header: &Header,
        store: &Store,
    ) -> Result<(Snapshot, Attachments), StartError> {
        let model = Model::of_trace(header)?;
        if header.pack.is_some() {
            let state = self
                .state
                .as_ref()
                .ok_or_else(|| malformed("the pack does not open with one"))?;
            let snapshot = Snapshot::power_on(model, Ram::new(header.memory)?, state.cpu);
            let mut attachments = Attachments::blank(&header.job, &state.sizes);
            attachments.extents = extents(&header.disks);
            // A pack can claim a disk of any size.
            attachments.disk.budget = self.budget;
            return Ok((snapshot, attachments));
        }
        let snapshot = Snapshot::open(store.get(header.snapshot)?)
            .map_err(|error| StartError::Snapshot(header.snapshot, error))?;
        if snapshot.model != model {
            let why = "it differs from that of the trace's snapshot";
            return Err(ModelError::Malformed(why.into()).into());
        }
        Ok((
            snapshot,
            Attachments::open(store, &header.job, &header.disks, &header.archives)?,
        ))
    }

    fn fill(
        &self,
        ram: &mut Ram,
        attachments: &mut Attachments,
        only_these: bool,
    ) -> Result<(), StartError> {
        let none = Overlay::default();
        let of = |volume| self.pages.get(&volume).unwrap_or(&none);
        let memory = of(VolumeId::RAM);
        for page in memory.pages() {
            let frame = Frame(page as usize);
            let contents = memory.read(page).map_err(VolumeError::Read)?;
            // Most of a pack's pages are zero, and need take no memory.
            if ram
                .slice(frame.address(), contents.len())
                .map_err(malformed)?
                == contents
            {
                ram.mark_dirty(frame);
            } else {
                ram.write(frame.address(), &contents).map_err(malformed)?;
            }
        }
        for volume in attachments.volumes_mut() {
            let pages = of(volume.id());
            for page in pages.pages() {
                volume.put(page, &pages.read(page).map_err(VolumeError::Read)?)?;
            }
            if only_these {
                volume.coverage.restrict(pages.pages().clone());
            }
        }
        if only_these {
            ram.coverage.restrict(memory.pages().clone());
            if !ram.contains(clock::TICKS) {
                return Err(malformed(Absent {
                    volume: VolumeId::RAM,
                    page: clock::TICKS.frame().0 as u32,
                }));
            }
        }
        Ok(())
    }
}

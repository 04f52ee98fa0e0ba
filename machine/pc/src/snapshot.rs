//! The state that a run starts from, and its image in the store.
//!
//! An image is a magic number, the length of a JSON description, that description, and from the
//! next page boundary the runs of pages that it lists: those of RAM, then those written to the
//! disk. They are checked and then mapped, so a run takes memory only for what it touches. All
//! other RAM is zero.

use std::io::{self, Write};
use std::ops::Range;

use reprise_store::Image;

use crate::cpu::{Cpu, CpuState};
use crate::devices::Devices;
use crate::model::ModelError;
use crate::stored::{self, Stored};
use crate::volume::Layer;
use crate::{Frame, MACHINE_VERSION, Machine, Model, PAGE_SIZE, Ram, RamError};

const MAGIC: &[u8; 8] = b"\x89RPRSNAP";
/// Each run costs a mapping, so runs this close together are stored as one.
const LARGEST_GAP: usize = 16;
const MAX_DESCRIPTION: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("it is not a snapshot, or it is cut short")]
    Malformed,
    #[error("its description is malformed: {0}")]
    Description(#[from] serde_json::Error),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Ram(#[from] RamError),
}

/// A whole machine at rest: its RAM, CPU and devices, and what it had written to its disk.
pub struct Snapshot {
    pub model: Model,
    pub ram: Ram,
    pub cpu: CpuState,
    /// How far the loader moved the kernel. The machine only keeps it.
    pub kernel_slide: u64,
    pub(crate) devices: Devices,
    /// What had been written to the disk.
    pub(crate) blocks: Option<Layer>,
}

impl Snapshot {
    /// A machine that has just been switched on, with this memory and CPU.
    pub fn power_on(model: Model, ram: Ram, cpu: CpuState) -> Self {
        Self {
            model,
            ram,
            cpu,
            kernel_slide: 0,
            devices: Devices::default(),
            blocks: None,
        }
    }

    pub fn open(image: Image) -> Result<Self, SnapshotError> {
        let rest = image.strip_prefix(MAGIC).ok_or(SnapshotError::Malformed)?;
        let (length, rest) = rest.split_first_chunk().ok_or(SnapshotError::Malformed)?;
        let length = u32::from_le_bytes(*length) as usize;
        let json = rest
            .get(..length)
            .filter(|_| length <= MAX_DESCRIPTION)
            .ok_or(SnapshotError::Malformed)?;
        let stored::Snapshot {
            machine,
            model,
            memory,
            cpu,
            devices,
            kernel_slide,
            runs,
            blocks,
        } = serde_json::from_slice(json)?;
        let model = model.map(|json| json.to_string());
        let model = Model::from_json(machine, model.as_deref().map(str::as_bytes))?;

        let mut ram = Ram::new(memory)?;
        let mut offset = (MAGIC.len() + 4 + length).next_multiple_of(PAGE_SIZE);
        for run in runs {
            let available = image.len().saturating_sub(offset) / PAGE_SIZE;
            if run.len() > available || run.start > u32::MAX as usize {
                return Err(SnapshotError::Malformed);
            }
            ram.map_file(run.clone(), image.file(), offset as u64)
                .map_err(RamError::Map)?;
            offset += run.len() * PAGE_SIZE;
        }
        let blocks = Layer::new(image.into_blocks(), (offset / PAGE_SIZE) as u64, &blocks)
            .ok_or(SnapshotError::Malformed)?;
        let malformed = <serde_json::Error as serde::de::Error>::custom;
        Ok(Self {
            model,
            ram,
            cpu: cpu.load().map_err(malformed)?,
            kernel_slide,
            devices: devices.load().map_err(malformed)?,
            blocks: Some(blocks),
        })
    }
}

impl<C: Cpu + ?Sized> Machine<'_, C> {
    /// Writes a snapshot, from which a new machine goes on where this one is.
    pub fn save(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.memory_digest().map_err(io::Error::other)?;
        let cpu = self.cpu.state().map_err(io::Error::other)?;
        let ram = &self.ram;
        let disk = &self.attachments.disk;

        // No other frame can hold anything.
        let mut frames: Vec<_> = self.digester.written().chain(ram.mapped_frames()).collect();
        frames.sort_unstable();
        let mut runs: Vec<Range<usize>> = Vec::new();
        for Frame(frame) in frames
            .into_iter()
            .filter(|&frame| *ram.page(frame) != [0; PAGE_SIZE])
        {
            match runs.last_mut() {
                Some(run) if frame <= run.end + LARGEST_GAP => run.end = frame + 1,
                _ => runs.push(frame..frame + 1),
            }
        }

        let written_blocks = disk.differing();
        let mut blocks = Vec::<Range<u32>>::new();
        for block in &written_blocks {
            match blocks.last_mut() {
                Some(run) if run.end == block => run.end += 1,
                _ => blocks.push(block..block + 1),
            }
        }

        let description = stored::Snapshot {
            machine: MACHINE_VERSION,
            model: Some(serde_json::to_value(&self.model)?),
            memory: ram.size(),
            cpu: Stored::store(&cpu),
            devices: Stored::store(&self.devices),
            kernel_slide: self.kernel_slide,
            runs,
            blocks,
        };
        let json = serde_json::to_vec(&description)?;
        let mut head = [MAGIC, &(json.len() as u32).to_le_bytes()[..], &json].concat();
        head.resize(head.len().next_multiple_of(PAGE_SIZE), 0);
        out.write_all(&head)?;
        for run in description.runs {
            out.write_all(
                ram.slice(Frame(run.start).address(), run.len() * PAGE_SIZE)
                    .map_err(io::Error::other)?,
            )?;
        }
        written_blocks
            .iter()
            .try_for_each(|block| out.write_all(&disk.page(block).map_err(io::Error::other)?))
    }
}

//! Writing a machine's state to a trace, with the pages that changed or the pages that it uses.

use std::collections::BTreeMap;
use std::io::{self, Write};

use reprise_schema::{MemoryDigest, Pages, Writer};
use serde::{Deserialize, Serialize};

use crate::cpu::{Cpu, CpuError, CpuState};
use crate::devices::Devices;
use crate::machine::Progress;
use crate::overlay::Page;
use crate::{
    Absent, Attachments, Frame, Machine, PageSet, Ram, VolumeError, VolumeId, clock, stored,
};

/// Some pages of each volume.
pub type Selection = BTreeMap<VolumeId, PageSet>;

/// All but the pages. A keyframe holds it as JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "stored::Keyframe", try_from = "stored::Keyframe")]
pub(crate) struct State {
    pub cpu: CpuState,
    pub devices: Devices,
    pub progress: Progress,
    pub output: [u8; 32],
    pub memory: MemoryDigest,
    /// Of the disk and the archives, for a reader who lacks their images.
    pub sizes: Vec<u64>,
}

/// All of a machine's volumes.
pub(crate) struct Contents<'a>(pub &'a Ram, pub &'a Attachments);

impl Contents<'_> {
    pub fn page(&self, id: VolumeId, page: u32) -> Result<Page, VolumeError> {
        match self.1.volumes().find(|volume| volume.id() == id) {
            Some(volume) => volume.page(page),
            None => self
                .0
                .get(Frame(page as usize).address())
                .map_err(|_| Absent { volume: id, page }.into()),
        }
    }

    pub fn write(
        &self,
        out: &mut Writer<impl Write>,
        time: u64,
        state: &State,
        selection: &Selection,
    ) -> io::Result<()> {
        out.keyframe(
            time,
            serde_json::to_vec(state)?,
            selection.values().map(PageSet::len).sum(),
        )?;
        for (&volume, pages) in selection {
            let mut pages = pages.iter().peekable();
            while pages.peek().is_some() {
                let numbers: Vec<_> = pages.by_ref().take(out.pages_per_frame()).collect();
                let contents: Result<Vec<_>, _> = numbers
                    .iter()
                    .map(|&page| self.page(volume, page))
                    .collect();
                let contents = contents.map_err(io::Error::other)?.into_flattened();
                out.pages(&Pages {
                    volume: volume.0,
                    numbers,
                    contents,
                })?;
            }
        }
        Ok(())
    }
}

impl<C: Cpu + ?Sized> Machine<'_, C> {
    /// The state for a keyframe. It also brings the record of written pages up to date.
    pub(crate) fn state(&mut self) -> Result<State, CpuError> {
        Ok(State {
            memory: self.memory_digest()?,
            cpu: self.cpu.state()?,
            devices: self.devices.clone(),
            progress: Progress {
                retired: self.retired(),
                ..self.progress
            },
            output: self.effects.output,
            sizes: self
                .attachments
                .volumes()
                .map(|volume| volume.size())
                .collect(),
        })
    }

    pub(crate) fn contents(&self) -> Contents<'_> {
        Contents(&self.ram, &self.attachments)
    }

    /// Writes the state and these pages. The CPU must be [settled](Cpu::settled).
    pub fn write_keyframe(
        &mut self,
        out: &mut Writer<impl Write>,
        time: u64,
        selection: &Selection,
    ) -> io::Result<()> {
        let state = self.state().map_err(io::Error::other)?;
        self.contents().write(out, time, &state, selection)
    }

    /// The pages that do not come from an image, as of the last digest.
    pub fn written(&self) -> Selection {
        let frames = self
            .digester
            .written()
            .map(|frame| frame.0 as u32)
            .collect();
        let volumes = self
            .attachments
            .volumes()
            .map(|volume| (volume.id(), volume.written().clone()));
        volumes.chain([(VolumeId::RAM, frames)]).collect()
    }

    /// The pages that changed between the last call and the last digest.
    pub fn take_changed(&mut self) -> Selection {
        let ram = &mut self.digester.changed;
        let disk = &mut self.attachments.disk.changed;
        [
            (VolumeId::RAM, std::mem::take(ram)),
            (VolumeId::DISK, std::mem::take(disk)),
        ]
        .into()
    }

    /// Notes each page that is used from now on. The CPU must be settled, and be the emulator.
    pub fn track_use(&mut self) -> Result<(), CpuError> {
        // The TLB would let the guest at its pages unseen.
        let state = self.cpu.state()?;
        self.progress.retired = self.retired();
        self.cpu.set_state(&state)?;
        self.ram.coverage.track();
        self.attachments
            .volumes_mut()
            .for_each(|volume| volume.coverage.track());
        // No machine starts without its clock.
        clock::ticks(&self.ram);
        Ok(())
    }

    /// Stops noting, and returns the pages.
    pub fn take_used(&mut self) -> Selection {
        let volumes = self
            .attachments
            .volumes_mut()
            .map(|volume| (volume.id(), volume.coverage.take_used()));
        volumes
            .chain([(VolumeId::RAM, self.ram.coverage.take_used())])
            .collect()
    }
}

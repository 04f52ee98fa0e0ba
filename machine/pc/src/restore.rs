//! Reading a machine's state, and putting an earlier or later one back in place.
//!
//! A state is a [`SavedState`] and the pages of RAM and of the disk. The machine notes which pages
//! it writes, and leaves it to the caller to keep their contents.

use std::io;
use std::mem::take;

use reprise_schema::Ending;
use serde::{Deserialize, Serialize};

use crate::cpu::{Cpu, CpuError};
use crate::devices::Effects;
use crate::keyframe::State;
use crate::{Frame, Machine, Page, PageSet, VolumeError, VolumeId};

/// All of a machine's state but its pages.
#[derive(Serialize, Deserialize)]
pub struct SavedState {
    state: State,
    time: Option<u64>,
}

impl<C: Cpu + ?Sized> Machine<'_, C> {
    /// Also brings [`Machine::dirty_pages`] up to date, and resets the alarm: the planner sets
    /// it again before the guest runs.
    pub fn saved_state(&mut self) -> Result<SavedState, CpuError> {
        self.reset_alarm();
        Ok(SavedState {
            state: self.state()?,
            time: self.time,
        })
    }

    /// The pages of RAM and of the disk that were written between [`Machine::set_dirty_pages`] and
    /// the last digest.
    pub fn dirty_pages(&self) -> [PageSet; 2] {
        [
            self.digester.dirtied.clone(),
            self.attachments.disk.changed.clone(),
        ]
    }

    pub fn set_dirty_pages(&mut self, [ram, disk]: [PageSet; 2]) {
        self.digester.dirtied = ram;
        self.attachments.disk.changed = disk;
    }

    /// The pages of the disk that the guest has wholly overwritten, so that a pack can omit them.
    pub fn supplied_disk_pages(&self) -> &PageSet {
        &self.attachments.disk.coverage.supplied
    }

    /// The present contents of any page.
    pub fn page(&self, volume: VolumeId, page: u32) -> Result<Page, VolumeError> {
        self.contents().page(volume, page)
    }

    /// The contents of a page that the guest has written to the disk. This is no use of the page,
    /// as far as a pack is concerned.
    pub fn written_disk_page(&self, page: u32) -> io::Result<Page> {
        self.attachments.disk.overlay.read(page)
    }

    /// Replaces a page of RAM or of the disk. Without `contents`, it becomes as its image has it.
    pub fn put_page(
        &mut self,
        volume: VolumeId,
        page: u32,
        contents: Option<Page>,
    ) -> Result<(), CpuError> {
        let frame = Frame(page as usize);
        let overlay = &mut self.attachments.disk.overlay;
        match (volume, contents) {
            (VolumeId::RAM, _) => {
                let contents = contents.unwrap_or_else(|| *self.ram.original_page(frame));
                self.ram.write(frame.address(), &contents)?;
            }
            (_, Some(contents)) => overlay.write(page, &contents).map_err(VolumeError::Write)?,
            (_, None) => overlay.remove(page),
        }
        Ok(())
    }

    /// Goes to a saved state, in which no page is dirty. `put_pages` must [put](Machine::put_page)
    /// each page that may differ from it. `ending` and `supplied_disk_pages` are what the methods
    /// of those names gave there.
    pub fn restore(
        &mut self,
        saved: SavedState,
        ending: Option<Ending>,
        supplied_disk_pages: PageSet,
        put_pages: impl FnOnce(&mut Self) -> Result<(), CpuError>,
    ) -> Result<(), CpuError> {
        // This is no use of the pages, as far as a pack is concerned.
        let coverage = take(&mut self.ram.coverage);
        self.digester.memory(&mut self.ram);
        let put = put_pages(self);
        self.ram.coverage = coverage;
        put?;
        self.digester.memory(&mut self.ram);
        self.reset_alarm();
        self.set_dirty_pages(Default::default());

        let disk = &mut self.attachments.disk;
        if let Some(present) = &mut disk.coverage.present {
            present.clone_from(disk.overlay.pages());
        }
        disk.coverage.supplied = supplied_disk_pages;
        self.devices = saved.state.devices.fitted_to(&self.model);
        self.progress = saved.state.progress;
        self.stop = None;
        self.time = saved.time;
        self.effects = Effects {
            ending,
            output: saved.state.output,
            ..Effects::default()
        };
        self.cpu.set_state(&saved.state.cpu)
    }
}

//! Taking one machine back and forth between states that it has been in.
//!
//! Saving costs the pages written since the last save or restore, and restoring those that differ.
//! Savepoints do not depend on each other, so they can be made and dropped in any order.

mod shelf;

use std::mem::take;

use reprise_schema::Ending;
use shelf::{Shelf, Versions};

use crate::cpu::{CpuError, Stop};
use crate::devices::Effects;
use crate::keyframe::State;
use crate::{Frame, Machine, PageSet, VolumeError, Watches, clock};

/// A state of the machine, but for its [`Ledger`](crate::Ledger). Archives never change.
pub struct Savepoint {
    state: State,
    stop: Option<Stop>,
    time: Option<u64>,
    ending: Option<Ending>,
    pages: Pages,
    /// Of the disk's coverage.
    present: Option<PageSet>,
    supplied: PageSet,
}

#[derive(Clone, Default)]
struct Pages {
    ram: Versions,
    disk: Versions,
}

impl Savepoint {
    /// If so, nothing was stored in the frame between the two, not even what it already held.
    pub fn shares(&self, other: &Self, frame: Frame) -> bool {
        self.pages.ram.shares(&other.pages.ram, frame.0 as u32)
    }
}

/// It serves one machine, whose CPU is the emulator.
#[derive(Default)]
pub struct Rewinder {
    shelf: Shelf,
    /// As of the last save or restore.
    pages: Pages,
}

impl Rewinder {
    /// What all savepoints' pages take on disk.
    pub fn bytes(&self) -> u64 {
        self.shelf.bytes()
    }

    /// The CPU must be [settled](crate::cpu::Cpu::settled), if it is ever to run on from here.
    pub fn save(&mut self, machine: &mut Machine) -> Result<Savepoint, CpuError> {
        let state = machine.state()?;
        let Machine { ram, digester, attachments, .. } = machine;
        let (disk, mut put) =
            (&mut attachments.disk, |page: &_| self.shelf.put(page).map_err(VolumeError::Write));
        for page in &digester.dirtied {
            self.pages.ram.set(page, put(ram.page(Frame(page as usize)))?);
        }
        for page in &disk.changed {
            self.pages.disk.set(page, put(&disk.overlay.read(page).map_err(VolumeError::Read)?)?);
        }
        (digester.dirtied, disk.changed) = Default::default();
        let (present, supplied) = (disk.coverage.present.clone(), disk.coverage.supplied.clone());
        let (stop, time, ending) = (machine.stop.clone(), machine.time, machine.ending());
        Ok(Savepoint { state, stop, time, ending, pages: self.pages.clone(), present, supplied })
    }

    pub fn restore(&mut self, machine: &mut Machine, to: &Savepoint) -> Result<(), CpuError> {
        let Machine { ram, digester, attachments, .. } = machine;
        let (disk, get) =
            (&mut attachments.disk, |version| self.shelf.get(version).map_err(VolumeError::Read));

        // This is no use of the pages, as far as a pack is concerned.
        let coverage = take(&mut ram.coverage);
        digester.memory(ram);
        let written =
            (&digester.dirtied | self.pages.ram.unshared(&to.pages.ram)).iter().try_for_each(|page| {
                let frame = Frame(page as usize);
                let contents = to.pages.ram.get(page).map_or_else(|| Ok(*ram.original_page(frame)), get)?;
                Ok::<_, CpuError>(ram.write(frame.address(), &contents)?)
            });
        (ram.coverage, ram.watches) = (coverage, Watches::default());
        written?;
        digester.memory(ram);
        clock::Alarm::of(ram).set(clock::ALARM_OFF);

        for page in &disk.changed | self.pages.disk.unshared(&to.pages.disk) {
            match to.pages.disk.get(page) {
                Some(version) => disk.overlay.write(page, &get(version)?).map_err(VolumeError::Write)?,
                None => disk.overlay.remove(page),
            }
        }
        (disk.coverage.present, disk.coverage.supplied) = (to.present.clone(), to.supplied.clone());
        (digester.dirtied, disk.changed) = Default::default();
        self.pages = to.pages.clone();

        let State { cpu, devices, progress, output, .. } = &to.state;
        (machine.devices, machine.progress) = (devices.clone(), *progress);
        (machine.stop, machine.time) = (to.stop.clone(), to.time);
        machine.effects = Effects { ending: to.ending, output: *output, ..Effects::default() };
        machine.cpu.set_state(cpu)
    }
}

//! Running ahead to see what the guest would do, and then taking it all back.

use reprise_pc::cpu::{CpuState, NoDevices};
use reprise_pc::{PhysAddr, Ram};

use crate::Emulator;

/// A store's address, and the bytes that it replaced.
pub type Store = (PhysAddr, Vec<u8>);

/// Undoes its stores when dropped.
pub struct DryRun<'a> {
    emulator: &'a mut Emulator,
    ram: &'a mut Ram,
    journal: Vec<Store>,
}

impl<'a> DryRun<'a> {
    pub fn new(emulator: &'a mut Emulator, ram: &'a mut Ram, state: &CpuState) -> Self {
        let core = &mut emulator.context.core;
        core.state = *state;
        core.dry_run = true;
        core.debug_causes = 0;
        core.tlb.flush_all();
        emulator.attach(ram);
        Self {
            emulator,
            ram,
            journal: Vec::new(),
        }
    }

    /// Runs one instruction, or delivers its exception. Returns false if it involves a device.
    pub fn step(&mut self) -> bool {
        let mut bus = NoDevices;
        let mut step =
            self.emulator
                .interpreter
                .begin(&mut self.emulator.context.core, self.ram, &mut bus);
        step.journal = Some(&mut self.journal);
        if let Err(trap) = step.execute() {
            step.take_exception(trap);
        }
        step.stop.is_none()
    }

    pub fn state(&self) -> &CpuState {
        &self.emulator.context.core.state
    }

    pub fn ram(&self) -> &Ram {
        self.ram
    }

    /// Every store so far, in order. One that crosses pages counts as two.
    pub fn stores(&self) -> &[Store] {
        &self.journal
    }
}

impl Drop for DryRun<'_> {
    fn drop(&mut self) {
        for (address, bytes) in self.journal.iter().rev() {
            self.ram
                .write(*address, bytes)
                .expect("it was written before");
        }
        self.emulator.context.core.dry_run = false;
    }
}

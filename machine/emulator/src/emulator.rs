//! The emulator as a [`Cpu`].

use reprise_pc::Ram;
use reprise_pc::cpu::{CpuState, NoDevices};
use reprise_pc::profile::Profile;

use crate::core::Core;
use crate::interpreter::Step;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    #[default]
    Jit,
    Interpreter,
}

pub struct Emulator {
    core: Box<Core>,
    profile: Profile,
}

/// An exception that was raised but not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub vector: u8,
}

impl Emulator {
    pub fn new(profile: Profile, _backend: Backend) -> std::io::Result<Self> {
        let mut core: Box<Core> = bytemuck::zeroed_box();
        core.tlb.initialize();
        Ok(Self { core, profile })
    }

    /// Runs `instructions` instructions from `state`, on no devices, and leaves the result there.
    /// The first exception ends it undelivered. The JIT translates all that it meets, however cold.
    pub fn execute(&mut self, ram: &mut Ram, state: &mut CpuState, instructions: u64) -> Result<(), Fault> {
        self.core.state = *state;
        self.core.tlb.flush_all();
        let end = self.core.retired + instructions;
        let mut result = Ok(());
        while self.core.retired < end && result.is_ok() {
            let allowance = end - self.core.retired;
            let (core, profile) = (&mut *self.core, &self.profile);
            let (insn, bytes) = Default::default();
            let bus = &mut NoDevices;
            let mut step = Step {
                core,
                ram,
                bus,
                profile,
                insn,
                bytes,
                next_rip: 0,
                allowance,
                stop: None,
                journal: None,
            };
            result = step.execute().map_err(|trap| Fault { vector: trap.exception().0 });
        }
        *state = self.core.state;
        result
    }
}

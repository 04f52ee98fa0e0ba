//! The run loop, and what [`Inputs`] may do to the machine between its laps.

use std::io::{self, Write};

use reprise_schema::{Ending, Fingerprint, Mark};

use crate::cpu::bits::{gpr, rflags};
use crate::cpu::{Cpu, CpuError, Stop};
use crate::devices::{Devices, Effects, Wiring};
use crate::digest::Digester;
use crate::{Attachments, Inputs, Observer, Plan, Ram, Snapshot, clock, snapshot};

pub struct Machine<'cpu> {
    pub cpu: &'cpu mut dyn Cpu,
    pub ram: Ram,
    devices: Devices,
    attachments: Attachments,
    effects: Effects,
    digester: Digester,
    /// The clock's reading when the run began. Times in this interface count from there.
    epoch: u64,
    synchronous_points: u64,
    halted: bool,
}

impl<'cpu> Machine<'cpu> {
    pub fn new(
        cpu: &'cpu mut dyn Cpu,
        snapshot: Snapshot,
        attachments: Attachments,
        digest_key: &[u8; 32],
    ) -> Result<Self, CpuError> {
        cpu.set_state(&snapshot.cpu)?;
        clock::Alarm::of(&snapshot.ram).set(clock::ALARM_OFF);
        Ok(Self {
            cpu,
            epoch: clock::now(&snapshot.ram),
            ram: snapshot.ram,
            devices: snapshot.devices,
            attachments,
            effects: Effects::default(),
            digester: Digester::new(digest_key),
            synchronous_points: 0,
            halted: false,
        })
    }

    /// Runs until `inputs` says to finish.
    pub fn run<I: Inputs>(&mut self, inputs: &mut I, observer: &mut dyn Observer) -> Result<(), I::Error> {
        let mut stop = Stop::Paused;
        while let Plan::Run(mut until) = inputs.plan(self, &stop)? {
            assert!(!self.halted && self.ending().is_none(), "a plan must not run a CPU that has stopped");
            self.effects.alarm = false;
            stop = loop {
                until.hooks = observer.hooks();
                let mut bus = Wiring {
                    devices: &mut self.devices,
                    attachments: &self.attachments,
                    effects: &mut self.effects,
                    inputs,
                    error: None,
                };
                let stop = self.cpu.run(&mut self.ram, &mut bus, &until)?;
                if let Some(error) = bus.error {
                    return Err(error);
                }
                let Stop::Hook(hook) = stop else { break stop };
                observer.observe(hook, self.cpu.retired().unwrap_or(0), &self.cpu.state()?, &self.ram);
            };
            self.settle(&stop)?;
        }
        Ok(())
    }

    fn settle(&mut self, stop: &Stop) -> Result<(), CpuError> {
        if std::mem::take(&mut self.effects.read_clock) {
            let (time, mut registers) = (clock::read(&mut self.ram), self.cpu.registers()?);
            registers.gpr[gpr::RAX] = time & 0xffff_ffff;
            registers.gpr[gpr::RDX] = time >> 32;
            self.cpu.set_registers(&registers)?;
        }
        match stop {
            Stop::Halt if self.cpu.registers()?.rflags & rflags::IF == 0 => self.effects.end(Ending::Stuck),
            Stop::Halt => self.halted = true,
            Stop::TripleFault => self.effects.end(Ending::TripleFault),
            _ => {}
        }
        self.synchronous_points += u64::from(matches!(stop, Stop::Device | Stop::Halt));
        Ok(())
    }

    /// Raises the clock to `time`, wakes the agent if told to, and delivers the interrupt that is
    /// then due, if any. The CPU must be interruptible, which also means that it is not in the
    /// middle of reading the clock.
    pub fn advance(&mut self, time: u64, wake: bool) -> Result<Option<u8>, CpuError> {
        clock::raise(&mut self.ram, self.epoch.saturating_add(time));
        let vector = self.devices.advance(clock::now(&self.ram), wake);
        if let Some(vector) = vector {
            self.cpu.interrupt(vector)?;
            self.halted = false;
        }
        Ok(vector)
    }

    /// The time from which [`Machine::advance`] has something to do without being told to wake.
    pub fn due(&self) -> Option<u64> {
        self.devices.due().map(|deadline| deadline.saturating_sub(self.epoch))
    }

    /// Whether the CPU waits in HLT. It must not run until an interrupt has been delivered.
    pub fn halted(&self) -> bool {
        self.halted
    }

    /// How the guest ended the run, if it has. It must not run again.
    pub fn ending(&self) -> Option<Ending> {
        self.effects.ending
    }

    /// What the agent gave as the reason for [`Ending::Failed`].
    pub fn failure(&self) -> &[u8] {
        &self.effects.failure
    }

    /// Whether the agent has said that the guest is ready for its snapshot.
    pub fn ready(&self) -> bool {
        self.effects.ready
    }

    /// Whether the last stop was the shim's alarm.
    pub fn alarm_rang(&self) -> bool {
        self.effects.alarm
    }

    pub fn synchronous_points(&self) -> u64 {
        self.synchronous_points
    }

    pub fn pages_hashed(&self) -> u64 {
        self.digester.pages_hashed
    }

    pub fn mark(&mut self) -> Result<Mark, CpuError> {
        let registers = self.cpu.registers()?;
        let hash = self.digester.words(&[self.digester.words(&registers.gpr), clock::ticks(&self.ram)]);
        Ok(Mark { rip: registers.rip, flags: registers.rflags as u32, registers: hash as u32 })
    }

    /// The hashes of the x87 and SSE state and of the system registers, which are cheap next to memory's.
    pub fn cpu_digests(&mut self) -> Result<(u64, u64), CpuError> {
        let state = self.cpu.state()?;
        Ok((self.digester.float(&state.fpu), self.digester.system(&state)))
    }

    /// Describes the whole state, without witnesses.
    pub fn fingerprint(&mut self) -> Result<Fingerprint, CpuError> {
        self.cpu.report_writes(&mut self.ram)?;
        let (float, system) = self.cpu_digests()?;
        Ok(Fingerprint {
            registers: self.cpu.registers()?.gpr,
            ticks: clock::ticks(&self.ram),
            float,
            system,
            output: self.digester.hash(self.effects.output.finalize().as_bytes()),
            memory: self.digester.memory(&mut self.ram),
            witnesses: Vec::new(),
        })
    }

    /// Writes a snapshot, from which a new machine goes on where this one is.
    pub fn save(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.fingerprint().map_err(io::Error::other)?;
        let cpu = self.cpu.state().map_err(io::Error::other)?;
        snapshot::write(&self.ram, self.digester.written(), &cpu, &self.devices, out)
    }
}

//! The run loop, and what a [`Planner`] may do to the machine while its CPU is stopped.

use reprise_schema::{Ending, Fingerprint, Mark, MemoryDigest};

use crate::cpu::bits::{gpr, rflags};
use crate::cpu::{Bus, Cpu, CpuError, Stop, Until};
use crate::devices::{DeviceBus, Devices, Effects};
use crate::digest::Digester;
use crate::model::DeviceKind;
use crate::{
    Absent, Arrivals, Attachments, DiskTransfer, Inputs, Model, PAGE_SIZE, Packet, Ram, Snapshot,
    Volume, VolumeId, clock,
};

/// Steers [`Machine::run`]: delivers interrupts and packets, and decides where the CPU next stops.
/// The recorder does so by the host's clock, and the replayer by the log.
pub trait Planner<'cpu, C: Cpu + ?Sized = dyn Cpu + 'cpu> {
    type Error: From<CpuError>;

    /// Called whenever the CPU has stopped: acts on the machine, and says how far to run next.
    fn plan(&mut self, machine: &mut Machine<'cpu, C>, stop: &Stop) -> Result<Plan, Self::Error>;

    /// Runs the CPU as planned, through [`Machine::run_cpu`]. A planner that watches the guest may
    /// do so in several goes, with pauses that the guest cannot notice.
    fn run_cpu(
        &mut self,
        machine: &mut Machine<'cpu, C>,
        until: Until,
    ) -> Result<Stop, Self::Error>;
}

/// What the run loop does next.
pub enum Plan {
    Run(Until),
    Finish,
}

/// A running PC. The recorder's has any kind of CPU, and the replayer's has the emulator.
pub struct Machine<'cpu, C: ?Sized = dyn Cpu + 'cpu> {
    pub cpu: &'cpu mut C,
    pub ram: Ram,
    pub(crate) model: Model,
    pub(crate) devices: Devices,
    pub(crate) attachments: Attachments,
    pub(crate) effects: Effects,
    pub(crate) digester: Digester,
    pub(crate) progress: Progress,
    pub(crate) kernel_slide: u64,
    /// Why the CPU last stopped.
    pub(crate) stop: Option<Stop>,
    /// The time to which the clock was last raised, or at which it stood when this machine first
    /// ran.
    pub(crate) time: Option<u64>,
    /// The run is of the `emu` engine, whose points are counts of instructions.
    pub(crate) is_counted: bool,
}

/// How far the run has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// The clock's reading when the run began. Times in this interface count from there.
    pub epoch: u64,
    /// Instructions retired before the CPU began to count its own.
    pub retired: Option<u64>,
    pub synchronous_points: u64,
    /// Whether the CPU has just passed the last of those.
    pub synchronous: bool,
    pub halted: bool,
    /// The count of instructions up to which a fine clock has their time.
    pub clock_counted: Option<u64>,
    /// The guest's clock was ahead of the host's when it was last to be raised.
    pub clock_leads: bool,
}

impl Progress {
    /// Counts from a file must leave room to go on counting.
    pub fn is_plausible(&self) -> bool {
        self.retired.unwrap_or(0).max(self.synchronous_points) < 1 << 62
    }
}

impl<'cpu, C: Cpu + ?Sized> Machine<'cpu, C> {
    pub fn new(
        cpu: &'cpu mut C,
        snapshot: Snapshot,
        mut attachments: Attachments,
        digest_key: &[u8; 32],
    ) -> Result<Self, CpuError> {
        cpu.set_cpuid(&snapshot.model.cpuid)?;
        cpu.set_state(&snapshot.cpu)?;
        attachments.disk.layer = snapshot.blocks;
        let machine = Self {
            is_counted: cpu.retired().is_some(),
            cpu,
            progress: Progress {
                epoch: clock::now(&snapshot.ram),
                ..Progress::default()
            },
            ram: snapshot.ram,
            devices: snapshot.devices.fitted_to(&snapshot.model),
            model: snapshot.model,
            attachments,
            effects: Effects::default(),
            digester: Digester::new(digest_key),
            kernel_slide: snapshot.kernel_slide,
            stop: None,
            time: None,
        };
        machine.reset_alarm();
        Ok(machine)
    }

    /// Runs until `planner` says to finish. It may be run on from there.
    pub fn run<P: Planner<'cpu, C>>(&mut self, planner: &mut P) -> Result<(), P::Error> {
        self.time
            .get_or_insert(clock::now(&self.ram).saturating_sub(self.progress.epoch));
        let restored = if self.progress.synchronous {
            Stop::Device
        } else {
            Stop::Paused
        };
        let mut stop = self.stop.take().unwrap_or(restored);
        loop {
            let plan = planner.plan(self, &stop);
            self.effects.alarm = false;
            self.effects.asked_time = false;
            self.effects.packets.clear();
            self.effects.disk_transfers.clear();
            self.check_coverage()?;
            let Plan::Run(until) = plan? else { break };
            assert!(
                !self.halted() && self.ending().is_none(),
                "a plan must not run a CPU that has stopped"
            );
            stop = planner.run_cpu(self, until)?;
            self.finish_stop(&stop)?;
        }
        self.stop = Some(stop);
        Ok(())
    }

    /// Connects the devices to `inputs`, and has `run` run the CPU on them once. It is for
    /// [`Planner::run_cpu`]. The count in `until` is from the start of the run, and `run` gets it
    /// as the CPU counts.
    pub fn run_cpu<I: Inputs, T>(
        &mut self,
        inputs: &mut I,
        mut until: Until,
        run: impl FnOnce(&mut C, &mut Ram, &mut dyn Bus, &Until) -> Result<T, CpuError>,
    ) -> Result<T, I::Error> {
        until.retired = until
            .retired
            .map(|limit| limit - self.progress.retired.unwrap_or(0));
        let mut bus = DeviceBus {
            model: &self.model,
            devices: &mut self.devices,
            attachments: &mut self.attachments,
            effects: &mut self.effects,
            inputs,
            error: None,
        };
        let exit = run(self.cpu, &mut self.ram, &mut bus, &until)?;
        let error = bus.error;
        self.check_coverage()?;
        error.map_or(Ok(exit), Err)
    }

    /// What the disk has read and written since the last plan.
    pub fn take_disk_transfers(&mut self) -> Vec<DiskTransfer> {
        std::mem::take(&mut self.effects.disk_transfers)
    }

    /// The packets that have passed through the card since the last plan.
    pub fn take_packets(&mut self) -> Vec<Packet> {
        let mut packets = std::mem::take(&mut self.effects.packets);
        for packet in &mut packets {
            packet.time = packet.time.wrapping_sub(self.progress.epoch);
        }
        packets
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn disk(&self) -> &Volume {
        &self.attachments.disk
    }

    /// What the guest's clock read as the run began.
    pub fn epoch(&self) -> u64 {
        self.progress.epoch
    }

    /// The time to which the clock was last raised, once the machine has run.
    pub fn time(&self) -> Option<u64> {
        self.time
    }

    /// Fails if a page that a pack lacks has been asked for since the last call. An archive is read
    /// only by the channel, which sees the error itself.
    pub fn missed(&self) -> Result<(), Absent> {
        [
            (VolumeId::RAM, &self.ram.coverage),
            (VolumeId::DISK, &self.attachments.disk.coverage),
        ]
        .into_iter()
        .try_for_each(|(volume, of)| {
            of.take_missed()
                .map_or(Ok(()), |page| Err(Absent { volume, page }))
        })
    }

    /// Like [`Machine::missed`], where a missing page ends the run.
    pub fn check_coverage(&self) -> Result<(), CpuError> {
        Ok(self.missed()?)
    }

    /// Finishes the instruction at which the CPU stopped, and notes what kind of point this is.
    fn finish_stop(&mut self, stop: &Stop) -> Result<(), CpuError> {
        if self.effects.asked_time || self.effects.read_clock {
            self.count_time();
        }
        if std::mem::take(&mut self.effects.read_clock) {
            let time = clock::read(&mut self.ram);
            let mut registers = self.cpu.registers()?;
            registers.gpr[gpr::RAX] = time & 0xffff_ffff;
            registers.gpr[gpr::RDX] = time >> 32;
            self.cpu.set_registers(&registers)?;
        }
        match stop {
            Stop::Halt if self.cpu.registers()?.rflags & rflags::IF == 0 => {
                self.effects.end(Ending::Stuck)
            }
            Stop::Halt => self.progress.halted = true,
            Stop::TripleFault => self.effects.end(Ending::TripleFault),
            _ => {}
        }
        self.progress.synchronous = matches!(stop, Stop::Device | Stop::Halt);
        self.progress.synchronous_points += u64::from(self.progress.synchronous);
        Ok(())
    }

    /// Raises the clock to `time`, wakes the agent if told to, hands a card these packets, and
    /// delivers the interrupt that is then due, if any. The CPU must be interruptible, which also
    /// means that it is not in the middle of reading the clock.
    pub fn advance(
        &mut self,
        time: u64,
        wake: bool,
        arrivals: Arrivals,
    ) -> Result<Option<u8>, CpuError> {
        self.raise_clock(time);
        let earlier = self.effects.packets.len();
        self.ram.as_device(|ram| {
            self.devices
                .receive(&self.model, ram, &mut self.effects, arrivals)
        });
        for (packet, &peer) in self.effects.packets[earlier..]
            .iter_mut()
            .zip(arrivals.peers)
        {
            packet.peer = peer;
        }
        if self.ending().is_some() {
            return Ok(None);
        }
        let vector = self
            .devices
            .advance(&self.model, clock::now(&self.ram), wake);
        if let Some(vector) = vector {
            self.cpu.interrupt(vector)?;
            self.progress.halted = false;
        }
        Ok(vector)
    }

    /// The guest hears of it at an [advance](Machine::advance). Machine 1 has no button.
    pub fn press_power_button(&mut self) {
        self.devices.raise(&self.model, DeviceKind::PowerButton);
    }

    /// The time from which [`Machine::advance`] has something to do without being told to wake.
    pub fn due(&self) -> Option<u64> {
        self.devices
            .due()
            .map(|deadline| deadline.saturating_sub(self.progress.epoch))
    }

    /// How many packets the guest has buffers for in one of its cards.
    pub fn packet_room(&self, card: u8) -> usize {
        self.devices.packet_room(&self.model, card, &self.ram)
    }

    /// Instructions retired since the run began, if the CPU can count them.
    pub fn retired(&self) -> Option<u64> {
        Some(self.cpu.retired()? + self.progress.retired.unwrap_or(0))
    }

    /// Whether the CPU waits in HLT. It must not run until an interrupt has been delivered.
    pub fn halted(&self) -> bool {
        self.progress.halted
    }

    /// Takes back the halt at which the CPU has just stopped: the CPU goes on after the HLT, which
    /// is no synchronous point. A CPU may do so when an interrupt is waiting.
    pub fn skip_halt(&mut self) {
        assert!(self.halted(), "only a halt can be skipped");
        self.progress.halted = false;
        self.progress.synchronous = false;
        self.progress.synchronous_points -= 1;
    }

    /// How the guest ended the run, if it has. It must not run again.
    pub fn ending(&self) -> Option<Ending> {
        self.effects.ending
    }

    /// The reason for [`Ending::Failed`] or [`Ending::Misuse`].
    pub fn failure(&self) -> &[u8] {
        &self.effects.failure
    }

    /// What the agent says has killed the command.
    pub fn signal(&self) -> Option<u8> {
        Some(self.effects.signal).filter(|&signal| signal != 0)
    }

    /// Whether the agent has said that the guest is ready for its snapshot.
    pub fn ready(&self) -> bool {
        self.effects.ready
    }

    /// Whether the last stop was the shim's alarm.
    pub fn alarm_rang(&self) -> bool {
        self.effects.alarm
    }

    /// How many device accesses and HLTs have completed. A KVM trace names points by this count.
    pub fn synchronous_points(&self) -> u64 {
        self.progress.synchronous_points
    }

    /// The pages that were hashed, and that devices moved.
    pub fn pages_handled(&self) -> u64 {
        self.digester.pages_hashed + self.effects.bytes_moved / PAGE_SIZE as u64
    }

    /// The cheap description of the state that every logged moment has.
    pub fn mark(&mut self) -> Result<Mark, CpuError> {
        let registers = self.cpu.registers()?;
        let hash = self
            .digester
            .words(&[self.digester.words(&registers.gpr), clock::ticks(&self.ram)]);
        Ok(Mark {
            rip: registers.rip,
            flags: registers.rflags as u32,
            registers: hash as u32,
        })
    }

    /// The hashes of the x87 and vector state and of the system registers, which are cheap next to
    /// memory's.
    pub fn cpu_digests(&mut self) -> Result<(u64, u64), CpuError> {
        let state = self.cpu.state()?;
        Ok((
            self.digester.float(&state.fpu),
            self.digester.system(&state),
        ))
    }

    pub(crate) fn memory_digest(&mut self) -> Result<MemoryDigest, CpuError> {
        self.cpu.report_writes(&mut self.ram)?;
        Ok(self.digester.memory(&mut self.ram))
    }

    /// Describes the whole state, without witnesses.
    pub fn fingerprint(&mut self) -> Result<Fingerprint, CpuError> {
        let (float, system) = self.cpu_digests()?;
        Ok(Fingerprint {
            registers: self.cpu.registers()?.gpr,
            ticks: clock::ticks(&self.ram),
            float,
            system,
            output: self.digester.hash(&self.effects.output),
            memory: self.memory_digest()?,
            witnesses: Vec::new(),
        })
    }
}

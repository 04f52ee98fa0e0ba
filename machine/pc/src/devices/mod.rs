//! The devices, and the map that says which one answers where.
//!
//! To add one, see CONTRIBUTING.md.

pub(crate) mod apic;
pub(crate) mod channel;
pub(crate) mod ioapic;
pub(crate) mod pci;
pub(crate) mod power;
pub(crate) mod rtc;
pub(crate) mod serial;
pub(crate) mod virtio;

use crate::abi::{DOORBELL, Stream};
use reprise_schema::Ending;

use crate::cpu::bits::msr;
use crate::cpu::{Bus, Target};
use crate::model::DeviceKind;
use crate::{Attachments, DiskTransfer, Inputs, Model, Packet, PhysAddr, Question, Ram, clock};

/// There is no PIT, and machine 1 has no real-time clock. All ones at these ports would keep a guest
/// waiting for them.
const CMOS_DATA_PORT: u16 = 0x71;
const PIT_COUNTER_PORT: u16 = 0x42;

/// The part of the devices' state that a snapshot keeps.
#[derive(Clone, Default)]
pub(crate) struct Devices {
    pub apic: apic::Apic,
    pub ioapic: ioapic::IoApic,
    /// The console, and the line that wakes the agent.
    pub uarts: [serial::Uart; 2],
    /// The network cards and the disks, in the model's order.
    pub virtio: Vec<virtio::Transport>,
    /// The same, as PCI devices.
    pub virtio_pci: Vec<virtio::PciTransport>,
    /// The register that chooses what the PCI bus's data port reaches.
    pub pci_address: u32,
    pub rtc: rtc::Rtc,
    /// The last interrupt was the timer's, so any other that waits comes before its next.
    pub timer_was_last: bool,
}

impl Devices {
    /// Gives it a state for each of the model's devices, whatever a file has said.
    pub fn fitted_to(mut self, model: &Model) -> Self {
        let count = model.virtio().count();
        self.virtio.resize(count, Default::default());
        self.virtio_pci.resize(count, Default::default());
        self
    }

    pub fn due(&self) -> Option<u64> {
        self.apic.pending().map(|_| 0).or(self.apic.deadline())
    }

    /// Lets time pass, and returns the interrupt that the CPU must now take.
    pub fn advance(&mut self, model: &Model, now: u64, wake: bool) -> Option<u8> {
        if wake {
            self.uart(DeviceKind::WakeUp).receive(b'!');
            self.forward_edge(model, DeviceKind::WakeUp);
        }
        // The timer has the highest priority, and on a slow host would starve the rest.
        let its_turn = !self.timer_was_last || self.apic.pending().is_none();
        self.timer_was_last = its_turn && self.apic.advance(now);
        self.apic.acknowledge()
    }

    fn uart(&mut self, kind: DeviceKind) -> &mut serial::Uart {
        &mut self.uarts[usize::from(kind == DeviceKind::WakeUp)]
    }

    fn forward_edge(&mut self, model: &Model, uart: DeviceKind) {
        if self.uart(uart).take_edge() {
            self.raise(model, uart);
        }
    }

    pub fn raise(&mut self, model: &Model, kind: DeviceKind) {
        if let Some(device) = model.device(kind) {
            self.raise_line(device.line);
        }
    }

    fn raise_line(&mut self, line: u8) {
        if let Some(vector) = self.ioapic.route(line) {
            self.apic.request(vector);
        }
    }
}

/// The eight bytes from this offset on, with zeros beyond the end.
fn word_at(bytes: &[u8], offset: usize) -> u64 {
    let byte = |index| bytes.get(offset + index).copied().unwrap_or(0);
    u64::from_le_bytes(std::array::from_fn(byte))
}

/// What the guest has done to the run as a whole.
#[derive(Default)]
pub(crate) struct Effects {
    pub ending: Option<Ending>,
    pub failure: Vec<u8>,
    /// What the agent says has killed the command, or 0.
    pub signal: u8,
    pub ready: bool,
    pub alarm: bool,
    /// The read that rang the alarm is to tell the time.
    pub asked_time: bool,
    /// The instruction in progress stands for RDTSC.
    pub read_clock: bool,
    /// A chain of hashes over all that the guest has sent out.
    pub output: [u8; 32],
    /// Those that the observer has yet to see, timed by the TSC.
    pub packets: Vec<Packet>,
    pub disk_transfers: Vec<DiskTransfer>,
    pub bytes_moved: u64,
}

impl Effects {
    pub fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    fn note_output(&mut self, destination: u8, bytes: &[u8]) {
        self.output = blake3::Hasher::new_keyed(&self.output)
            .update(&[destination])
            .update(bytes)
            .finalize()
            .into();
    }
}

/// The devices, connected to the world for as long as the CPU runs.
pub(crate) struct DeviceBus<'a, I: Inputs> {
    pub model: &'a Model,
    pub devices: &'a mut Devices,
    pub attachments: &'a mut Attachments,
    pub effects: &'a mut Effects,
    pub inputs: &'a mut I,
    /// Accesses cannot fail, so an error waits here for the stop that follows each of them.
    pub error: Option<I::Error>,
}

impl<I: Inputs> DeviceBus<'_, I> {
    fn attempt<T>(&mut self, action: impl FnOnce(&mut I) -> Result<T, I::Error>) -> Option<T> {
        if self.error.is_some() {
            return None;
        }
        action(self.inputs)
            .map_err(|error| self.error = Some(error))
            .ok()
    }

    fn ask(&mut self, question: Question) -> Option<Vec<u8>> {
        self.attempt(|inputs| inputs.answer(question))
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        self.effects.note_output(stream as u8, bytes);
        self.attempt(|inputs| inputs.output(stream, bytes));
    }

    /// Asks the time of day, which also sets the real-time clock.
    fn wall_clock(&mut self, ram: &Ram) -> Option<Vec<u8>> {
        let answer = self.ask(Question::WallClock)?;
        if self.model.device(DeviceKind::RealTimeClock).is_some() {
            let nanoseconds = u64::from_le_bytes(*answer.first_chunk()?);
            self.devices.rtc.set(nanoseconds, clock::now(ram));
        }
        Some(answer)
    }

    fn read_port(&mut self, ram: &Ram, port: u16) -> Option<u64> {
        use DeviceKind::*;
        match (port, self.model.device_at(port)) {
            (_, Some((PciBridge, offset))) => self.read_pci(offset),
            (_, Some((RealTimeClock, _))) => {
                if self.devices.rtc.offset.is_none() {
                    self.wall_clock(ram)?;
                }
                Some(self.devices.rtc.read(clock::now(ram)).into())
            }
            (_, Some((PanicPort, _))) => Some(power::PANICKED.into()),
            (_, Some((uart, register))) => Some(self.devices.uart(uart).read(register).into()),
            (CMOS_DATA_PORT | PIT_COUNTER_PORT | power::SLEEP_PORT, _) => Some(0),
            _ => None,
        }
    }

    fn read_pci(&mut self, port: u8) -> Option<u64> {
        if port == 0 {
            return Some(self.devices.pci_address.into());
        }
        let (slot, offset) = pci::addressed(self.devices.pci_address, port)?;
        let space = match slot {
            0 => pci::Identity::HOST_BRIDGE.space(),
            _ => self.devices.configuration_space(self.model, slot)?,
        };
        Some(word_at(&space, offset))
    }

    fn write_pci(&mut self, port: u8, data: &[u8]) {
        if let (0, Ok(address)) = (port, data.try_into()) {
            self.devices.pci_address = u32::from_le_bytes(address);
        } else if let Some((slot, offset)) = pci::addressed(self.devices.pci_address, port) {
            self.devices.configure(self.model, slot, offset, data);
        }
    }

    fn write_port(&mut self, ram: &mut Ram, port: u16, data: &[u8]) {
        use DeviceKind::*;
        let value = data[0];
        match (port, self.model.device_at(port)) {
            (_, Some((PciBridge, offset))) => self.write_pci(offset, data),
            (_, Some((RealTimeClock, offset))) => {
                self.devices.rtc.write(offset, value, clock::now(ram));
            }
            (_, Some((PanicPort, _))) if value & power::PANICKED != 0 => {
                self.effects.end(Ending::Panicked);
            }
            (_, Some((uart @ (Console | WakeUp), register))) => {
                let sent = self.devices.uart(uart).write(register, value);
                self.devices.forward_edge(self.model, uart);
                if uart == Console && !sent.is_empty() {
                    self.output(Stream::Console, &sent);
                }
            }
            (DOORBELL, _) => self.ring(ram, value),
            (clock::READ_PORT, _) => self.effects.read_clock = true,
            (clock::ALARM_PORT, _) => self.effects.alarm = true,
            (clock::TIME_PORT, _) => {
                self.effects.alarm = true;
                self.effects.asked_time = true;
            }
            (power::RESET_PORT, _) => self.effects.end(Ending::Reset),
            (power::SLEEP_PORT, _) if value == power::POWER_OFF => {
                self.effects.end(Ending::PoweredOff)
            }
            _ => {}
        }
    }

    /// Unknown MSRs read as zero and ignore writes, since a fault would be no synchronous point.
    fn read_msr(&mut self, ram: &Ram, index: u32) -> u64 {
        match index {
            // The machine completes the read, and may then correct this.
            msr::TSC => {
                self.effects.read_clock = true;
                clock::now(ram).wrapping_add(clock::STEP)
            }
            _ => self.model.msr(index),
        }
    }
}

impl<I: Inputs> Bus for DeviceBus<'_, I> {
    fn read(&mut self, ram: &mut Ram, from: Target, data: &mut [u8]) {
        let value = match from {
            Target::Port(port) => self.read_port(ram, port),
            Target::Msr(index) => Some(self.read_msr(ram, index)),
            Target::Memory(PhysAddr(at)) if apic::REGISTERS.contains(&at) => Some(
                self.devices
                    .apic
                    .read(at - apic::REGISTERS.start, clock::now(ram))
                    .into(),
            ),
            Target::Memory(PhysAddr(at)) if ioapic::REGISTERS.contains(&at) => Some(
                self.devices
                    .ioapic
                    .read(at - ioapic::REGISTERS.start)
                    .into(),
            ),
            Target::Memory(PhysAddr(at)) => self.read_virtio(at),
        };
        data.copy_from_slice(&value.unwrap_or(u64::MAX).to_le_bytes()[..data.len()]);
    }

    fn write(&mut self, ram: &mut Ram, to: Target, data: &[u8]) {
        let mut bytes = [0; 8];
        bytes[..data.len()].copy_from_slice(data);
        let value = u64::from_le_bytes(bytes);
        match to {
            Target::Port(port) => ram.as_device(|ram| self.write_port(ram, port, data)),
            Target::Memory(PhysAddr(at)) if apic::REGISTERS.contains(&at) => {
                self.devices
                    .apic
                    .write(at - apic::REGISTERS.start, value as u32, clock::now(ram));
            }
            Target::Memory(PhysAddr(at)) if ioapic::REGISTERS.contains(&at) => {
                self.devices
                    .ioapic
                    .write(at - ioapic::REGISTERS.start, value as u32);
            }
            Target::Memory(PhysAddr(at)) => {
                ram.as_device(|ram| self.write_virtio(ram, at, value as u32))
            }
            Target::Msr(_) => {}
        }
    }
}

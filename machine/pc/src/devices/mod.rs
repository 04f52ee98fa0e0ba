//! The devices, and the map that says which one answers where.
//!
//! To add one, see CONTRIBUTING.md.

pub(crate) mod apic;
pub(crate) mod channel;
pub(crate) mod ioapic;
pub(crate) mod power;
pub(crate) mod serial;
pub(crate) mod virtio;

use crate::abi::{DOORBELL, Stream};
use reprise_schema::Ending;

use crate::cpu::bits::msr;
use crate::cpu::{Bus, Target};
use crate::model::DeviceKind;
use crate::{Attachments, DiskTransfer, Inputs, Model, Packet, PhysAddr, Question, Ram, clock};

/// There is no CMOS clock and no PIT, but all ones at these ports would keep a guest waiting for
/// them.
const CMOS_DATA_PORT: u16 = 0x71;
const PIT_COUNTER_PORT: u16 = 0x42;

/// The part of the devices' state that a snapshot keeps.
#[derive(Clone, Default)]
pub(crate) struct Devices {
    pub apic: apic::Apic,
    pub ioapic: ioapic::IoApic,
    /// The console, and the line that wakes the agent.
    pub uarts: [serial::Uart; 2],
    /// The network card and the disk.
    pub virtio: [virtio::Transport; 2],
    /// The last interrupt was the timer's, so any other that waits comes before its next.
    pub timer_was_last: bool,
}

impl Devices {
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

    fn raise(&mut self, model: &Model, kind: DeviceKind) {
        if let Some(device) = model.device(kind)
            && let Some(vector) = self.ioapic.route(device.line)
        {
            self.apic.request(vector);
        }
    }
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

    fn read_port(&mut self, port: u16) -> Option<u64> {
        match (port, self.model.device_at(Target::Port(port))) {
            (_, Some((uart, register))) => {
                Some(self.devices.uart(uart).read(register as u8).into())
            }
            (CMOS_DATA_PORT | PIT_COUNTER_PORT | power::SLEEP_PORT, _) => Some(0),
            _ => None,
        }
    }

    fn write_port(&mut self, ram: &mut Ram, port: u16, value: u8) {
        match (port, self.model.device_at(Target::Port(port))) {
            (_, Some((uart, register))) => {
                let sent = self.devices.uart(uart).write(register as u8, value);
                self.devices.forward_edge(self.model, uart);
                if uart == DeviceKind::Console && !sent.is_empty() {
                    self.output(Stream::Console, &sent);
                }
            }
            (DOORBELL, _) => self.ring(ram, value),
            (clock::READ_PORT, _) => self.effects.read_clock = true,
            (clock::ALARM_PORT, _) => self.effects.alarm = true,
            (power::RESET_PORT, _) => self.effects.end(Ending::Reset),
            (power::SLEEP_PORT, _) if value == power::POWER_OFF => {
                self.effects.end(Ending::PoweredOff)
            }
            _ => {}
        }
    }

    /// Unknown MSRs read as zero and ignore writes, since a fault would be no synchronous point.
    fn read_msr(&mut self, ram: &mut Ram, index: u32) -> u64 {
        match index {
            msr::TSC => clock::read(ram),
            _ => self.model.msr(index),
        }
    }
}

impl<I: Inputs> Bus for DeviceBus<'_, I> {
    fn read(&mut self, ram: &mut Ram, from: Target, data: &mut [u8]) {
        let value = match from {
            Target::Port(port) => self.read_port(port),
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
            Target::Port(port) => ram.as_device(|ram| self.write_port(ram, port, value as u8)),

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

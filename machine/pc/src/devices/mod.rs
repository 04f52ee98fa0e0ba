//! The devices, and the map that says which one answers where.
//!
//! To add one, see "Where to add things" in `docs/architecture.md`.

pub(crate) mod apic;
pub(crate) mod channel;
pub(crate) mod ioapic;
pub(crate) mod power;
pub(crate) mod serial;
pub(crate) mod virtio;

use crate::abi::{DOORBELL, Stream};
use reprise_schema::Ending;
use serde::{Deserialize, Serialize};

use crate::cpu::bits::msr;
use crate::cpu::{Bus, Target};
use crate::{Attachments, DiskTransfer, Inputs, Packet, PhysAddr, Question, Ram, clock};

/// There is no CMOS clock and no PIT, but all ones at these ports would keep a guest waiting for
/// them.
const CMOS_DATA_PORT: u16 = 0x71;
const PIT_COUNTER_PORT: u16 = 0x42;
const DEFAULT_PAT: u64 = 0x0007_0406_0007_0406;
const FAST_STRINGS: u64 = 1;

/// The part of the devices' state that a snapshot keeps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Devices {
    apic: apic::Apic,
    ioapic: ioapic::IoApic,
    uarts: [serial::Uart; 2],
    virtio: [virtio::Transport; 2],
    /// The last interrupt was the timer's, so any other that waits comes before its next.
    timer_was_last: bool,
}

impl Devices {
    pub fn due(&self) -> Option<u64> {
        self.apic.pending().map(|_| 0).or(self.apic.deadline())
    }

    /// Lets time pass, and returns the interrupt that the CPU must now take.
    pub fn advance(&mut self, now: u64, wake: bool) -> Option<u8> {
        if wake {
            self.uarts[serial::WAKE_UP].receive(b'!');
            self.forward_edge(serial::WAKE_UP);
        }
        // The timer has the highest priority, and on a slow host would starve the rest.
        let its_turn = !self.timer_was_last || self.apic.pending().is_none();
        self.timer_was_last = its_turn && self.apic.advance(now);
        self.apic.acknowledge()
    }

    fn forward_edge(&mut self, uart: usize) {
        if self.uarts[uart].take_edge() {
            self.raise(serial::PORTS[uart].1);
        }
    }

    fn raise(&mut self, line: u8) {
        if let Some(vector) = self.ioapic.route(line) {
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
        match (port, serial::decode(port)) {
            (_, Some((uart, register))) => Some(self.devices.uarts[uart].read(register).into()),
            (CMOS_DATA_PORT | PIT_COUNTER_PORT | power::SLEEP_PORT, _) => Some(0),
            _ => None,
        }
    }

    fn write_port(&mut self, ram: &mut Ram, port: u16, value: u8) {
        match (port, serial::decode(port)) {
            (_, Some((uart, register))) => {
                let sent = self.devices.uarts[uart].write(register, value);
                self.devices.forward_edge(uart);
                if uart == serial::CONSOLE && !sent.is_empty() {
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
            msr::APIC_BASE => apic::BASE_MSR,

            msr::MISC_ENABLE => FAST_STRINGS,
            msr::PAT => DEFAULT_PAT,
            _ => 0,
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

//! Network cards and disks: virtio 1.2 over PCI or MMIO, with split rings.
//!
//! A request is carried out within the guest's notification, so the rings change only at
//! synchronous points and at logged moments. Only received packets come from outside.

mod block;
mod dma;
mod net;
mod pci;
mod ring;
#[cfg(test)]
mod tests;
mod transport;

pub(crate) use pci::PciTransport;
use reprise_schema::Ending;
pub(crate) use ring::Ring;
use ring::{Misuse, Request};
pub(crate) use transport::Transport;

use super::pci::Signal;
use super::{DeviceBus, Devices, Effects, word_at};
use crate::cpu::CpuError;
use crate::model::{Device, DeviceKind};
use crate::{Arrivals, Inputs, Model, Packet, Ram, clock};

pub const REGISTERS_SIZE: u64 = 0x200;
const NET: Kind = Kind {
    name: "network card",
    id: net::ID,
    features: net::FEATURES,
    rings: 2,
};
const BLOCK: Kind = Kind {
    name: "disk",
    id: block::ID,
    features: block::FEATURES,
    rings: 1,
};
/// Sets the first card's packets apart from the agent's streams in the hash of the output. Each
/// further card's number is one less.
const TO_NETWORK: u8 = 0xff;

/// What a kind of device is.
pub struct Kind {
    name: &'static str,
    id: u32,
    features: u64,
    rings: usize,
}

/// One of a model's virtio devices.
#[derive(Clone, Copy)]
struct Unit<'a> {
    /// Among all of them.
    index: usize,
    /// Among those of its kind.
    number: u8,
    place: &'a Device,
}

impl Unit<'_> {
    fn is_card(&self) -> bool {
        self.place.kind == DeviceKind::NetworkCard
    }

    fn kind(&self) -> &'static Kind {
        if self.is_card() { &NET } else { &BLOCK }
    }
}

fn units(model: &Model) -> impl Iterator<Item = Unit<'_>> {
    let mut counts = [0u8; 2];
    model.virtio().enumerate().map(move |(index, place)| {
        let count = &mut counts[usize::from(place.kind == DeviceKind::Disk)];
        let number = std::mem::replace(count, count.wrapping_add(1));
        Unit {
            index,
            number,
            place,
        }
    })
}

fn card(model: &Model, number: u8) -> Option<Unit<'_>> {
    units(model).find(|unit| unit.is_card() && unit.number == number)
}

impl Devices {
    /// The device that has this address, and the offset in its registers.
    fn decode<'a>(&self, model: &'a Model, address: u64) -> Option<(Unit<'a>, u32)> {
        units(model).find_map(|unit| {
            let home = unit.place.address;
            let offset = match unit.place.slot {
                Some(_) => self.virtio_pci[unit.index].function.decode(home, address)?,
                None => {
                    let offset = address.checked_sub(home.into());
                    offset.filter(|&offset| offset < REGISTERS_SIZE)? as u32
                }
            };
            Some((unit, offset))
        })
    }

    fn read_register(&mut self, unit: Unit, offset: u32) -> u32 {
        let transport = &mut self.virtio[unit.index];
        match unit.place.slot {
            Some(_) => self.virtio_pci[unit.index].read(transport, unit.kind(), offset),
            None => transport.read(unit.kind(), offset.into()),
        }
    }

    /// Returns the ring that the write notifies.
    fn write_register(&mut self, unit: Unit, offset: u32, value: u32) -> Option<usize> {
        let transport = &mut self.virtio[unit.index];
        let ring = match unit.place.slot {
            Some(_) => self.virtio_pci[unit.index].write(transport, offset, value),
            None => transport.write(offset.into(), value),
        };
        self.send_pending(unit);
        ring
    }

    fn interrupt(&mut self, unit: Unit, ring: usize) {
        let signal = match unit.place.slot {
            Some(_) => self.virtio_pci[unit.index].interrupt(ring),
            None => Some(Signal::Line),
        };
        match signal {
            Some(Signal::Vector(vector)) => self.apic.request(vector),
            Some(Signal::Line) => self.raise_line(unit.place.line),
            None => {}
        }
    }

    pub fn packet_room(&self, model: &Model, number: u8, ram: &Ram) -> usize {
        let ring = |unit: Unit| self.virtio[unit.index].live_ring(net::RECEIVE);
        card(model, number)
            .and_then(ring)
            .map_or(0, |ring| ring.waiting(ram))
    }

    pub fn receive(
        &mut self,
        model: &Model,
        ram: &mut Ram,
        effects: &mut Effects,
        arrivals: Arrivals,
    ) {
        let Some(unit) = card(model, arrivals.card) else {
            return;
        };
        let time = clock::now(ram);
        let mut packets = arrivals.packets.iter();
        let count = packets.len();
        self.serve(
            (unit, net::RECEIVE),
            count,
            ram,
            effects,
            |request, ram, effects| {
                let bytes = packets.next().expect("there is a request for each").clone();
                let written = net::receive(request, ram, &bytes)?;
                effects.packets.push(Packet {
                    incoming: true,
                    time,
                    buffers: net::buffers(request, true, bytes.len()),
                    bytes,
                    peer: None,
                });
                Ok(written)
            },
        );
    }

    /// Carries out at most `most` of a ring's requests. `each` says how many bytes it wrote.
    fn serve(
        &mut self,
        (unit, ring): (Unit, usize),
        most: usize,
        ram: &mut Ram,
        effects: &mut Effects,
        mut each: impl FnMut(&Request, &mut Ram, &mut Effects) -> Result<usize, Misuse>,
    ) {
        let counted = |request: &Request, ram: &mut Ram| {
            effects.bytes_moved += (request.readable() + request.writable()) as u64;
            each(request, ram, effects)
        };
        match self.virtio[unit.index].serve(ring, most, ram, counted) {
            Ok(true) => self.interrupt(unit, ring),
            Ok(false) => {}
            Err(misuse) => {
                effects.failure = format!("its {} was given {misuse}", unit.kind().name).into();
                effects.end(Ending::Misuse);
            }
        }
    }
}

impl<I: Inputs> DeviceBus<'_, I> {
    pub(super) fn read_virtio(&mut self, address: u64) -> Option<u64> {
        let (unit, offset) = self.devices.decode(self.model, address)?;
        if !(transport::CONFIGURATION..REGISTERS_SIZE).contains(&offset.into()) {
            return Some(self.devices.read_register(unit, offset).into());
        }
        let fields = match unit.is_card() {
            true => net::address(unit.number).into(),
            false => block::configuration(self.attachments.extent(unit.number)),
        };
        let offset = u64::from(offset) - transport::CONFIGURATION;
        Some(word_at(&fields, offset as usize))
    }

    pub(super) fn write_virtio(&mut self, ram: &mut Ram, address: u64, value: u32) {
        let Some((unit, offset)) = self.devices.decode(self.model, address) else {
            return;
        };
        match self.devices.write_register(unit, offset, value) {
            Some(net::TRANSMIT) if unit.is_card() => self.transmit(ram, unit),
            Some(block::REQUESTS) if !unit.is_card() => self.serve_disk(ram, unit),
            _ => {}
        }
    }

    fn transmit(&mut self, ram: &mut Ram, unit: Unit) {
        let send = |request: &Request, ram: &mut Ram, effects: &mut Effects| {
            let bytes = net::transmit(request, ram)?;
            self.inputs.transmit(unit.number, &bytes);
            effects.note_output(TO_NETWORK - unit.number, &bytes);
            effects.packets.push(Packet {
                incoming: false,
                time: clock::now(ram),
                buffers: net::buffers(request, false, bytes.len()),
                bytes,
                peer: None,
            });
            Ok(0)
        };
        let ring = (unit, net::TRANSMIT);
        self.devices
            .serve(ring, usize::MAX, ram, self.effects, send);
    }

    fn serve_disk(&mut self, ram: &mut Ram, unit: Unit) {
        let extent = self.attachments.extent(unit.number);
        let serve = |request: &Request, ram: &mut Ram, effects: &mut Effects| {
            let volume = &mut self.attachments.disk;
            let served = block::serve(request, ram, volume, &extent, &mut effects.disk_transfers)?;
            // The host's failure is not the guest's to see: it ends the run.
            Ok(served.unwrap_or_else(|failure| {
                self.error.get_or_insert(CpuError::from(failure).into());
                0
            }))
        };
        let ring = (unit, block::REQUESTS);
        self.devices
            .serve(ring, usize::MAX, ram, self.effects, serve);
    }
}

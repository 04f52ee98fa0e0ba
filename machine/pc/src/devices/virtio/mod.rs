//! The network card and the disk: virtio 1.2 over MMIO, with split rings.
//!
//! A request is carried out within the guest's notification, so the rings change only at
//! synchronous points and at logged moments. Only received packets come from outside.

mod block;
mod dma;
mod net;
mod ring;
#[cfg(test)]
mod tests;
mod transport;

use reprise_schema::Ending;
use ring::Misuse;
pub(crate) use ring::Ring;
pub(crate) use transport::Transport;

use super::{DeviceBus, Devices, Effects};
use crate::cpu::{CpuError, Target};
use crate::model::DeviceKind;
use crate::{Inputs, Model, Packet, PhysAddr, Ram, clock};

pub const REGISTERS_SIZE: u64 = 0x200;
const NET: usize = 0;
const BLOCK: usize = 1;
const SLOTS: [Slot; 2] = [
    Slot {
        name: "network card",
        kind: DeviceKind::NetworkCard,
        id: net::ID,
        features: net::FEATURES,
        rings: 2,
    },
    Slot {
        name: "disk",
        kind: DeviceKind::Disk,
        id: block::ID,
        features: block::FEATURES,
        rings: 1,
    },
];
/// Sets packets apart from the agent's streams in the hash of the output.
const TO_NETWORK: u8 = 0xff;

/// What a device is. The model says where.
pub struct Slot {
    name: &'static str,
    kind: DeviceKind,
    id: u32,
    features: u64,
    rings: usize,
}

/// Which device has this address, and at which offset.
fn decode(model: &Model, address: u64) -> Option<(usize, u64)> {
    let (kind, offset) = model.device_at(Target::Memory(PhysAddr(address)))?;
    Some((SLOTS.iter().position(|slot| slot.kind == kind)?, offset))
}

impl Devices {
    pub fn packet_room(&self, ram: &Ram) -> usize {
        self.virtio[NET]
            .live_ring(net::RECEIVE)
            .map_or(0, |ring| ring.waiting(ram))
    }

    pub fn receive(
        &mut self,
        model: &Model,
        ram: &mut Ram,
        effects: &mut Effects,
        packets: &[Vec<u8>],
    ) {
        let time = clock::now(ram);
        let mut packets = packets.iter();
        self.serve(
            model,
            (NET, net::RECEIVE),
            packets.len(),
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
        model: &Model,
        (device, ring): (usize, usize),
        most: usize,
        ram: &mut Ram,
        effects: &mut Effects,
        mut each: impl FnMut(&ring::Request, &mut Ram, &mut Effects) -> Result<usize, Misuse>,
    ) {
        let counted = |request: &ring::Request, ram: &mut Ram| {
            effects.bytes_moved += (request.readable() + request.writable()) as u64;
            each(request, ram, effects)
        };
        match self.virtio[device].serve(ring, most, ram, counted) {
            Ok(true) => self.raise(model, SLOTS[device].kind),
            Ok(false) => {}
            Err(misuse) => {
                effects.failure = format!("its {} was given {misuse}", SLOTS[device].name).into();
                effects.end(Ending::Misuse);
            }
        }
    }
}

impl<I: Inputs> DeviceBus<'_, I> {
    pub(super) fn read_virtio(&mut self, address: u64) -> Option<u64> {
        let (device, offset) = decode(self.model, address)?;
        let Some(offset) = offset.checked_sub(transport::CONFIGURATION) else {
            return Some(
                self.devices.virtio[device]
                    .read(&SLOTS[device], offset)
                    .into(),
            );
        };
        let fields = match device {
            NET => net::MAC.into(),
            BLOCK => block::configuration(&self.attachments.disk),
            _ => return None,
        };
        let bytes =
            std::array::from_fn(|index| fields.get(offset as usize + index).copied().unwrap_or(0));
        Some(u64::from_le_bytes(bytes))
    }

    pub(super) fn write_virtio(&mut self, ram: &mut Ram, address: u64, value: u32) {
        let Some((device, offset)) = decode(self.model, address) else {
            return;
        };
        let Some(ring) = self.devices.virtio[device].write(offset, value) else {
            return;
        };
        let Self {
            model,
            devices,
            attachments,
            effects,
            inputs,
            error,
        } = self;
        match (device, ring) {
            (NET, net::TRANSMIT) => devices.serve(
                model,
                (device, ring),
                usize::MAX,
                ram,
                effects,
                |request, ram, effects| {
                    let bytes = net::transmit(request, ram)?;
                    inputs.transmit(&bytes);
                    effects.note_output(TO_NETWORK, &bytes);
                    effects.packets.push(Packet {
                        incoming: false,
                        time: clock::now(ram),
                        buffers: net::buffers(request, false, bytes.len()),
                        bytes,
                        peer: None,
                    });
                    Ok(0)
                },
            ),
            (BLOCK, 0) => {
                devices.serve(
                    model,
                    (device, ring),
                    usize::MAX,
                    ram,
                    effects,
                    |request, ram, effects| {
                        // The host's failure is not the guest's to see: it ends the run.
                        Ok(block::serve(
                            request,
                            ram,
                            &mut attachments.disk,
                            &mut effects.disk_transfers,
                        )?
                        .unwrap_or_else(|failure| {
                            error.get_or_insert(CpuError::from(failure).into());
                            0
                        }))
                    },
                )
            }
            _ => {}
        }
    }
}

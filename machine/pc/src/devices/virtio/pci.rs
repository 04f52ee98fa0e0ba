//! A device on the PCI bus (section 4.1 of the specification).
//!
//! Most of its registers mean what [virtio-mmio's](super::transport) do, and are mapped onto those.

use virtio_bindings::virtio_mmio::*;

use super::{Kind, Transport, Unit, ring, units};
use crate::Model;
use crate::devices::Devices;
use crate::devices::pci::{self, Function, Identity, Signal, Space};

/// Offsets in the BAR. The common registers come first, and the device's own are where virtio-mmio
/// has them.
const FEATURES_WORD: u32 = 0x00;
const FEATURES: u32 = 0x04;
const CHANGE_VECTOR: u32 = 0x10;
const RING_COUNT: u32 = 0x12;
const STATUS: u32 = 0x14;
const SELECTED: u32 = 0x16;
const RING_SIZE: u32 = 0x18;
const RING_VECTOR: u32 = 0x1a;
const RING_READY: u32 = 0x1c;
const RING_ADDRESSES: u32 = 0x20;
const COMMON_SIZE: u32 = 0x38;
const INTERRUPTS: u32 = 0x40;
const NOTIFY: u32 = 0x50;

const NO_VECTOR: u16 = 0xffff;

/// What a virtio device has on the PCI bus beside its [`Transport`].
#[derive(Clone, Default)]
pub struct PciTransport {
    pub function: Function,
    /// The entries of the MSI-X table for a change of configuration, and for each ring.
    pub change_vector: Option<u16>,
    pub ring_vectors: [Option<u16>; 2],
}

fn as_mmio(offset: u32) -> Option<u64> {
    const ADDRESSES: [u32; 3] = [
        VIRTIO_MMIO_QUEUE_DESC_LOW,
        VIRTIO_MMIO_QUEUE_AVAIL_LOW,
        VIRTIO_MMIO_QUEUE_USED_LOW,
    ];
    let register = match offset {
        FEATURES_WORD => VIRTIO_MMIO_DEVICE_FEATURES_SEL,
        FEATURES => VIRTIO_MMIO_DEVICE_FEATURES,
        STATUS => VIRTIO_MMIO_STATUS,
        SELECTED => VIRTIO_MMIO_QUEUE_SEL,
        RING_SIZE => VIRTIO_MMIO_QUEUE_NUM,
        RING_READY => VIRTIO_MMIO_QUEUE_READY,
        RING_ADDRESSES..COMMON_SIZE => {
            ADDRESSES[(offset - RING_ADDRESSES) as usize / 8] + offset % 8
        }
        NOTIFY => VIRTIO_MMIO_QUEUE_NOTIFY,
        _ => return None,
    };
    Some(register.into())
}

impl PciTransport {
    pub(super) fn read(&mut self, transport: &mut Transport, kind: &Kind, offset: u32) -> u32 {
        let selected = transport.selected as usize;
        let vector = |entry: Option<u16>| entry.unwrap_or(NO_VECTOR).into();
        match offset {
            CHANGE_VECTOR => vector(self.change_vector),
            RING_COUNT => kind.rings as u32,
            RING_SIZE => match transport.rings[..kind.rings].get(selected) {
                Some(ring) if ring.size == 0 => ring::MAX_SIZE.into(),
                ring => ring.map_or(0, |ring| ring.size.into()),
            },
            RING_VECTOR => vector(self.ring_vectors.get(selected).copied().flatten()),
            INTERRUPTS => std::mem::take(&mut transport.interrupts),
            _ => match as_mmio(offset) {
                Some(register) => transport.read(kind, register),
                None => self.function.read_msix(offset).unwrap_or(0),
            },
        }
    }

    /// Returns the ring that the write notifies.
    pub(super) fn write(
        &mut self,
        transport: &mut Transport,
        offset: u32,
        value: u32,
    ) -> Option<usize> {
        let selected = transport.selected as usize;
        let entry = Some(value as u16).filter(|&entry| usize::from(entry) < pci::MSIX_VECTORS);
        match offset {
            CHANGE_VECTOR => self.change_vector = entry,
            RING_VECTOR => *self.ring_vectors.get_mut(selected)? = entry,
            STATUS if value == 0 => {
                self.change_vector = None;
                self.ring_vectors = [None; 2];
            }
            // A driver need not choose a size.
            RING_READY if transport.rings.get(selected)?.size == 0 => {
                transport.rings[selected].size = ring::MAX_SIZE;
            }
            _ => self.function.write_msix(offset, value),
        }
        transport.write(as_mmio(offset)?, value)
    }

    pub(super) fn interrupt(&mut self, ring: usize) -> Option<Signal> {
        self.function.interrupt(self.ring_vectors[ring])
    }
}

/// Adds the capabilities that say where each group of registers is.
fn describe_registers(space: &mut Space) {
    const VENDOR_SPECIFIC: u32 = 9;
    /// That of the notification register needs a fifth word: all rings share it.
    const SIZE: usize = 20;
    let groups = [
        (0, COMMON_SIZE),
        (NOTIFY, 2),
        (INTERRUPTS, 1),
        (VIRTIO_MMIO_CONFIG, 0x100),
    ];
    for (index, (offset, length)) in groups.into_iter().enumerate() {
        let at = pci::CAPABILITIES + SIZE * index;
        let next = if index + 1 < groups.len() {
            at + SIZE
        } else {
            0
        };
        let head = [
            VENDOR_SPECIFIC as u8,
            next as u8,
            SIZE as u8,
            index as u8 + 1,
        ];
        pci::put(space, at, &[u32::from_le_bytes(head), 0, offset, length, 0]);
    }
}

fn in_slot(model: &Model, slot: u8) -> Option<Unit<'_>> {
    units(model).find(|unit| unit.place.slot == Some(slot))
}

impl Devices {
    pub fn configuration_space(&self, model: &Model, slot: u8) -> Option<Space> {
        const RED_HAT: u16 = 0x1af4;
        const FIRST_MODERN: u16 = 0x1040;
        const ETHERNET: u32 = 0x02_0000;
        const STORAGE: u32 = 0x01_8000;
        let unit = in_slot(model, slot)?;
        let identity = Identity {
            vendor: RED_HAT,
            device: FIRST_MODERN + unit.kind().id as u16,
            class: if unit.is_card() { ETHERNET } else { STORAGE },
        };
        let mut space = identity.space();
        let function = &self.virtio_pci[unit.index].function;
        function.describe(&mut space, unit.place.address, unit.place.line);
        describe_registers(&mut space);
        Some(space)
    }

    pub fn configure(&mut self, model: &Model, slot: u8, offset: usize, data: &[u8]) {
        let found = in_slot(model, slot).zip(self.configuration_space(model, slot));
        let Some((unit, mut space)) = found else {
            return;
        };
        for (byte, &new) in space.iter_mut().skip(offset).zip(data) {
            *byte = new;
        }
        self.virtio_pci[unit.index].function.configure(&space);
        self.send_pending(unit);
    }

    /// Sends the messages that the guest has just unmasked.
    pub(super) fn send_pending(&mut self, unit: Unit) {
        while let Some(vector) = self.virtio_pci[unit.index].function.take_pending() {
            self.apic.request(vector);
        }
    }
}

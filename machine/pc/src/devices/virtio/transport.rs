//! A device's registers (section 4.2.2 of the specification).

use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_mmio::*;

use super::Kind;
use super::ring::{self, Misuse, Request, Ring};
use crate::Ram;

pub const CONFIGURATION: u64 = VIRTIO_MMIO_CONFIG as u64;

/// The MMIO registers and the rings of one virtio device.
#[derive(Clone, Default)]
pub struct Transport {
    pub status: u32,
    pub features_word: u32,
    pub interrupts: u32,
    pub selected: u32,
    pub rings: [Ring; 2],
}

fn set_half(whole: &mut u64, offset: u32, value: u32) {
    let shift = offset % 8 * 8;
    *whole = *whole & !(0xffff_ffff << shift) | u64::from(value) << shift;
}

impl Transport {
    pub fn read(&self, kind: &Kind, offset: u64) -> u32 {
        let ring = self.rings[..kind.rings].get(self.selected as usize);
        match offset as u32 {
            VIRTIO_MMIO_MAGIC_VALUE => u32::from_le_bytes(*b"virt"),
            VIRTIO_MMIO_VERSION => 2,
            VIRTIO_MMIO_DEVICE_ID => kind.id,
            VIRTIO_MMIO_DEVICE_FEATURES if self.features_word < 2 => {
                ((kind.features | 1 << VIRTIO_F_VERSION_1) >> (32 * self.features_word)) as u32
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => ring.map_or(0, |_| ring::MAX_SIZE.into()),
            VIRTIO_MMIO_QUEUE_READY => ring.is_some_and(|ring| ring.ready).into(),
            VIRTIO_MMIO_INTERRUPT_STATUS => self.interrupts,
            VIRTIO_MMIO_STATUS => self.status,
            _ => 0,
        }
    }

    /// Returns the ring that the write notifies. No feature changes what a device does, so the
    /// driver's choice of them is not kept.
    pub fn write(&mut self, offset: u64, value: u32) -> Option<usize> {
        let offset = offset as u32;
        match (offset, self.rings.get_mut(self.selected as usize)) {
            (VIRTIO_MMIO_QUEUE_NOTIFY, _) => return Some(value as usize),
            (VIRTIO_MMIO_DEVICE_FEATURES_SEL, _) => self.features_word = value,
            (VIRTIO_MMIO_QUEUE_SEL, _) => self.selected = value,
            (VIRTIO_MMIO_INTERRUPT_ACK, _) => self.interrupts &= !value,
            (VIRTIO_MMIO_STATUS, _) if value == 0 => *self = Self::default(),
            (VIRTIO_MMIO_STATUS, _) => self.status = value,
            (VIRTIO_MMIO_QUEUE_NUM, Some(ring)) => ring.size = value as u16,
            (VIRTIO_MMIO_QUEUE_READY, Some(ring)) => ring.ready = value == 1,
            (VIRTIO_MMIO_QUEUE_DESC_LOW | VIRTIO_MMIO_QUEUE_DESC_HIGH, Some(ring)) => {
                set_half(&mut ring.descriptors, offset, value);
            }
            (VIRTIO_MMIO_QUEUE_AVAIL_LOW | VIRTIO_MMIO_QUEUE_AVAIL_HIGH, Some(ring)) => {
                set_half(&mut ring.available, offset, value);
            }
            (VIRTIO_MMIO_QUEUE_USED_LOW | VIRTIO_MMIO_QUEUE_USED_HIGH, Some(ring)) => {
                set_half(&mut ring.used, offset, value);
            }
            _ => {}
        }
        None
    }

    /// A ring that the driver has finished setting up.
    pub(super) fn live_ring(&self, index: usize) -> Option<&Ring> {
        Some(&self.rings[index])
            .filter(|ring| ring.ready && self.status & VIRTIO_CONFIG_S_DRIVER_OK != 0)
    }

    /// Serves one ring. Returns whether the guest wants an interrupt for what was done.
    pub(super) fn serve(
        &mut self,
        index: usize,
        most: usize,
        ram: &mut Ram,
        each: impl FnMut(&Request, &mut Ram) -> Result<usize, Misuse>,
    ) -> Result<bool, Misuse> {
        let interrupt = most > 0
            && self.live_ring(index).is_some()
            && self.rings[index].serve(most, ram, each)?;
        if interrupt {
            self.interrupts |= VIRTIO_MMIO_INT_VRING;
        }
        Ok(interrupt)
    }
}

//! A virtqueue, and the requests in it. The guest may have put anything there.

use std::ops::Range;
use virtio_bindings::virtio_ring::VRING_AVAIL_F_NO_INTERRUPT;
use virtio_queue::desc::split::Descriptor;
use virtio_queue::{Queue, QueueOwnedT, QueueState, QueueT};

use super::dma::Dma;
use crate::{PhysAddr, Ram, Unmapped};

pub const MAX_SIZE: u16 = 256;
const MAX_REQUEST: usize = 8 << 20;

/// What was wrong with a request of the guest's. The text completes "the device was given".
#[derive(Debug, thiserror::Error)]
pub enum Misuse {
    #[error("a broken ring ({0})")]
    Ring(#[from] virtio_queue::Error),
    #[error("a chain of descriptors that loops, or leads out of its table")]
    Chain,
    #[error("a buffer at {}, where there is no RAM", .0.0)]
    Buffer(#[from] Unmapped),
    #[error("a request of {0} bytes, which is too long")]
    Long(usize),
    #[error("a request too short for its header")]
    Short,
}

/// One split virtqueue.
#[derive(Clone, Default)]
pub struct Ring {
    pub size: u16,
    pub ready: bool,
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
    /// How many requests have been carried out, modulo 2^16.
    pub done: u16,
}

/// A whole chain of descriptors.
pub struct Request(Vec<Descriptor>);

impl Ring {
    pub fn waiting(&self, ram: &Ram) -> usize {
        let index = ram.get::<u16>(PhysAddr(self.available) + 2);
        index.map_or(0, |index| {
            index.wrapping_sub(self.done).min(MAX_SIZE).into()
        })
    }

    /// Serves the waiting requests. Returns whether the guest wants an interrupt for them.
    pub fn serve(
        &mut self,
        most: usize,
        ram: &mut Ram,
        mut each: impl FnMut(&Request, &mut Ram) -> Result<usize, Misuse>,
    ) -> Result<bool, Misuse> {
        let mut queue = Queue::try_from(QueueState {
            max_size: MAX_SIZE,
            next_avail: self.done,
            next_used: self.done,
            event_idx_enabled: false,
            size: self.size,
            ready: self.ready,
            desc_table: self.descriptors,
            avail_ring: self.available,
            used_ring: self.used,
        })?;
        // Counted once, since a request could be aimed at the ring and add more for ever.
        let count = self.waiting(ram).min(most);
        for _ in 0..count {
            let (head, request) = {
                let dma = Dma::new(ram);
                let chain = queue.iter(&dma)?.next().ok_or(Misuse::Chain)?;
                (
                    chain.head_index(),
                    Request::new(chain.take(MAX_SIZE.into()).collect())?,
                )
            };
            let written = each(&request, ram)?;
            queue.add_used(&Dma::new(ram), head, written as u32)?;
            self.done = queue.next_used();
        }
        let flags = ram.get::<u16>(PhysAddr(self.available))?;
        Ok(count > 0 && u32::from(flags) & VRING_AVAIL_F_NO_INTERRUPT == 0)
    }
}

impl Request {
    fn new(chain: Vec<Descriptor>) -> Result<Self, Misuse> {
        // The library ends a bad chain early, and says nothing.
        if chain.last().is_none_or(Descriptor::has_next) {
            return Err(Misuse::Chain);
        }
        let request = Self(chain);
        match request.readable() + request.writable() {
            ..=MAX_REQUEST => Ok(request),
            length => Err(Misuse::Long(length)),
        }
    }

    fn buffers(&self, writable: bool) -> impl Iterator<Item = (PhysAddr, usize)> {
        let wanted = self
            .0
            .iter()
            .filter(move |buffer| buffer.is_write_only() == writable);
        wanted.map(|buffer| (PhysAddr(buffer.addr().0), buffer.len() as usize))
    }

    /// Where these of its readable bytes, or else of its writable ones, are in RAM.
    pub fn locate(&self, writable: bool, wanted: Range<usize>) -> Vec<Range<PhysAddr>> {
        let mut parts = Vec::new();
        let mut done = 0;
        for (address, len) in self.buffers(writable) {
            let start = wanted.start.saturating_sub(done);
            let end = wanted.end.saturating_sub(done).min(len);
            if start < end {
                parts.push(address + start as u64..address + end as u64);
            }
            done += len;
        }
        parts
    }

    pub fn readable(&self) -> usize {
        self.buffers(false).map(|(_, len)| len).sum()
    }

    pub fn writable(&self) -> usize {
        self.buffers(true).map(|(_, len)| len).sum()
    }

    pub fn read(&self, ram: &Ram) -> Result<Vec<u8>, Misuse> {
        let parts = self
            .buffers(false)
            .map(|(address, len)| ram.slice(address, len));
        Ok(parts.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Writes as much as fits, and says how much that was.
    pub fn write(&self, ram: &mut Ram, bytes: &[u8]) -> Result<usize, Misuse> {
        let mut rest = bytes;
        for (address, len) in self.buffers(true) {
            let part;
            (part, rest) = rest.split_at(len.min(rest.len()));
            ram.write(address, part)?;
        }
        Ok(bytes.len() - rest.len())
    }
}

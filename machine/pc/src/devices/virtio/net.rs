//! The network card (section 5.1). It offloads nothing, so its packets are those on the wire.

use std::ops::Range;

use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::VIRTIO_NET_F_MAC;

use super::ring::{Misuse, Request};
use crate::{PhysAddr, Ram};

pub const ID: u32 = VIRTIO_ID_NET;
pub const FEATURES: u64 = 1 << VIRTIO_NET_F_MAC;
pub const RECEIVE: usize = 0;
pub const TRANSMIT: usize = 1;

/// No flags and no segmentation, in one buffer.
const HEADER: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
/// The largest IP packet, with Ethernet's header and a VLAN tag.
const MAX_PACKET: usize = 65_535 + 18;

/// The MAC address of the card with this number.
pub fn address(card: u8) -> [u8; 6] {
    [0x02, 0x52, 10, card, 2, 15]
}

/// A packet that is longer than its buffer is cut short.
pub fn receive(request: &Request, ram: &mut Ram, packet: &[u8]) -> Result<usize, Misuse> {
    request.write(ram, &[&HEADER, packet].concat())
}

/// Where a request's packet of this length is in RAM.
pub fn buffers(request: &Request, incoming: bool, length: usize) -> Vec<Range<PhysAddr>> {
    request.locate(incoming, HEADER.len()..HEADER.len() + length)
}

pub fn transmit(request: &Request, ram: &Ram) -> Result<Vec<u8>, Misuse> {
    match request.readable().checked_sub(HEADER.len()) {
        None => Err(Misuse::Short),
        Some(..=MAX_PACKET) => Ok(request.read(ram)?.split_off(HEADER.len())),
        Some(length) => Err(Misuse::Long(length)),
    }
}

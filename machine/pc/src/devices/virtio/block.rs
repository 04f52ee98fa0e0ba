//! The disk (section 5.2). It has no cache, and so nothing to flush.

use std::ops::Range;

use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::ring::{Misuse, Request};
use crate::{DiskTransfer, Ram, Volume, VolumeError};

pub const ID: u32 = VIRTIO_ID_BLOCK;
pub const FEATURES: u64 = 1 << VIRTIO_BLK_F_SIZE_MAX | 1 << VIRTIO_BLK_F_SEG_MAX;
pub const REQUESTS: usize = 0;

const SECTOR: u64 = 512;
const HEADER: usize = 16;
/// Together these keep a request within the ring's limit.
const MAX_SEGMENT: u32 = 64 << 10;
const MAX_SEGMENTS: u32 = 126;

pub fn configuration(extent: Range<u64>) -> Vec<u8> {
    [
        &((extent.end - extent.start) / SECTOR).to_le_bytes()[..],
        &MAX_SEGMENT.to_le_bytes(),
        &MAX_SEGMENTS.to_le_bytes(),
    ]
    .concat()
}

/// The disk is `extent` of the volume. A request beyond its end only fails, as on any disk, and the
/// inner error is the host's.
pub fn serve(
    request: &Request,
    ram: &mut Ram,
    volume: &mut Volume,
    extent: &Range<u64>,
    transfers: &mut Vec<DiskTransfer>,
) -> Result<Result<usize, VolumeError>, Misuse> {
    let given = request.read(ram)?;
    let (header, data) = given.split_first_chunk::<HEADER>().ok_or(Misuse::Short)?;
    let [kind, sector]: [u64; 2] = bytemuck::pod_read_unaligned(header);
    let offset = sector.saturating_mul(SECTOR).saturating_add(extent.start);
    let is_beyond = |length: usize| offset.saturating_add(length as u64) > extent.end;

    let mut reply = vec![0; request.writable()];
    let (status, room) = reply.split_last_mut().ok_or(Misuse::Short)?;
    let outcome = match kind as u32 {
        VIRTIO_BLK_T_IN if is_beyond(room.len()) => Ok(VIRTIO_BLK_S_IOERR),
        VIRTIO_BLK_T_OUT if is_beyond(data.len()) => Ok(VIRTIO_BLK_S_IOERR),
        VIRTIO_BLK_T_IN => volume.read(offset, room).map(|()| VIRTIO_BLK_S_OK),
        VIRTIO_BLK_T_OUT => volume.write(offset, data).map(|()| VIRTIO_BLK_S_OK),
        _ => Ok(VIRTIO_BLK_S_UNSUPP),
    };
    if let Ok(VIRTIO_BLK_S_OK) = outcome {
        let is_write = kind as u32 == VIRTIO_BLK_T_OUT;
        let buffers = match is_write {
            true => request.locate(false, HEADER..given.len()),
            false => request.locate(true, 0..room.len()),
        };
        transfers.push(DiskTransfer {
            is_write,
            offset,
            buffers,
        });
    }
    *status = match outcome {
        Ok(status) => status as u8,
        Err(VolumeError::Beyond(..)) => VIRTIO_BLK_S_IOERR as u8,
        Err(failure) => return Ok(Err(failure)),
    };
    request.write(ram, &reply).map(Ok)
}

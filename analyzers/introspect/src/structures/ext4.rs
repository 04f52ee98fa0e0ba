//! `struct ext4_inode_info`: where on the disk a file is.
//!
//! The root of its tree of extents is in the inode. A node is a header and entries of 12 bytes
//! each, sorted by the first of the file's blocks that they cover.

use reprise_pc::PAGE_SIZE;

use super::{FieldAddress, Inode, container, lookup};
use crate::{Fault, Result};

const CORRUPT: Fault = Fault::Corrupt("a file's tree of extents");
/// Where an inode on the disk has the root of its extents.
pub(super) const ROOT_IN_INODE: usize = 0x28;
pub(super) const ROOT_SIZE: usize = 60;
const MAGIC: u16 = 0xf30a;
const EXT4_MAX_EXTENT_DEPTH: usize = 5;
/// An extent that claims to be longer is reserved but not yet written, and reads as zeros.
const LONGEST_EXTENT: u16 = 1 << 15;

structure! {
    struct Ext4Inode = "ext4_inode_info" {
        root: [u8; ROOT_SIZE] = "i_data",
        inode: FieldAddress = "vfs_inode",
    }
}

/// `cached` finds bytes of the disk in RAM, where a node stays for a while after it has changed.
pub(super) fn read<'a>(
    inode: Inode,
    block_size: u64,
    cached: impl Fn(u64, usize) -> Result<Option<&'a [u8]>>,
    mut offset: u64,
    mut buffer: &mut [u8],
) -> Result<()> {
    let memory = inode.memory;
    let root = match container(memory, inode.address, Ext4Inode::inode) {
        // Where ext4 is a module, the kernel's own types lack it. Each change to an inode is copied
        // at once to the disk's cache, so that serves as well.
        Err(Fault::Unknown(_)) => {
            let at = lookup::place_on_disk(inode)? + ROOT_IN_INODE as u64;
            match cached(at, ROOT_SIZE)? {
                Some(root) => root.to_vec(),
                None => lookup::read(memory, at, ROOT_SIZE)?,
            }
        }
        in_memory => in_memory?.root()?.to_vec(),
    };
    if !root.starts_with(&MAGIC.to_le_bytes()) || !(1024..=PAGE_SIZE as u64).contains(&block_size) {
        return Err(Fault::Uncached);
    }
    let read_disk = |block: u64, within: u64, buffer: &mut [u8]| {
        let at = block * block_size + within;
        memory.disk.read(at, buffer).map_err(|_| Fault::Disk(at))
    };
    let read_node = |block| match cached(block * block_size, block_size as usize)? {
        Some(node) if node.starts_with(&MAGIC.to_le_bytes()) => Ok(node.into()),
        _ => lookup::read(memory, block * block_size, block_size as usize),
    };
    while !buffer.is_empty() {
        let room = block_size - offset % block_size;
        let (piece, rest) = buffer.split_at_mut(buffer.len().min(room as usize));
        match find(root.clone(), offset / block_size, read_node)? {
            Some(block) => read_disk(block, offset % block_size, piece)?,
            None => piece.fill(0),
        }
        offset = offset.wrapping_add(room);
        buffer = rest;
    }
    Ok(())
}

/// The disk's block for one of the file's, unless that is a hole.
pub(super) fn find(
    mut node: Vec<u8>,
    wanted: u64,
    read_node: impl Fn(u64) -> Result<Vec<u8>>,
) -> Result<Option<u64>> {
    let number = |halves: &[u16]| {
        halves
            .iter()
            .rfold(0, |number, &half| number << 16 | u64::from(half))
    };
    for _ in 0..=EXT4_MAX_EXTENT_DEPTH {
        let mut records = node
            .as_chunks::<12>()
            .0
            .iter()
            .map(|&record| bytemuck::cast::<_, [u16; 6]>(record));
        let Some([MAGIC, count, _, depth, ..]) = records.next() else {
            break;
        };
        let entries = records
            .take(count.into())
            .take_while(|entry| number(&entry[..2]) <= wanted);
        let Some(entry) = entries.last() else {
            return Ok(None);
        };
        if depth == 0 {
            let [_, _, length, high, low, middle] = entry;
            let within = wanted - number(&entry[..2]);
            return Ok((length <= LONGEST_EXTENT && within < length.into())
                .then(|| number(&[low, middle, high]) + within));
        }
        node = read_node(number(&entry[2..5]))?;
    }
    Err(CORRUPT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(depth: u16, entries: &[[u16; 6]]) -> Vec<u8> {
        let header = [MAGIC, entries.len() as u16, 4, depth, 0, 0];
        [&[header], entries]
            .concat()
            .into_iter()
            .flatten()
            .flat_map(u16::to_le_bytes)
            .collect()
    }

    #[test]
    fn follows_extents_through_an_index() {
        let root = node(1, &[[0, 0, 7, 0, 0, 0], [0, 1, 8, 0, 0, 0]]);
        let read_node = |block| match block {
            7 => Ok(node(
                0,
                &[[2, 0, 3, 1, 5, 2], [9, 0, LONGEST_EXTENT + 2, 0, 50, 0]],
            )),
            _ => Ok(root.clone()),
        };
        let found = [1, 2, 4, 5, 9].map(|block| find(root.clone(), block, read_node).unwrap());
        assert_eq!(
            found,
            [None, Some(0x1_0002_0005), Some(0x1_0002_0007), None, None]
        );
        assert_eq!(find(root.clone(), 1 << 16, read_node), Err(CORRUPT));
    }
}

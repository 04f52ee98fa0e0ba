//! Takes the journal out of a file system that mkext4 wrote, and gives it room for the guest's
//! writes.
//!
//! mkext4 writes bitmaps for every block group, all over the disk, so a roomy disk would be a long
//! file. It is therefore asked for just enough groups, and the spare ones are added here. They are
//! marked as uninitialized, so each is only a descriptor, and the kernel works out its bitmaps on
//! first use. But e2fsck wants the last group to have a real block bitmap. That takes over the
//! journal's only block: a disk that is thrown away after each run needs no journal.

use std::fs::File;
use std::os::unix::fs::FileExt;

use mkext4::csum;
use mkext4::spec::bg_flags::{BLOCK_UNINIT, INODE_UNINIT, INODE_ZEROED};
use mkext4::spec::{BLOCKS_PER_GROUP, GroupDesc, INODE_SIZE, JOURNAL_INO, Superblock, compat};

use crate::rootfs::BLOCK;

/// In bytes.
pub const GROUP: u64 = BLOCKS_PER_GROUP as u64 * BLOCK;
pub const INODES_PER_GROUP: u32 = 16384;
/// 4 GiB, and 524,288 inodes.
pub const SPARE_GROUPS: u64 = 32;

const SUPERBLOCK: u64 = 1024;
const DESCRIPTOR: usize = 32;
const DESCRIPTORS_PER_BLOCK: u64 = BLOCK / DESCRIPTOR as u64;
const TABLE_BLOCKS: u64 = INODES_PER_GROUP as u64 * INODE_SIZE as u64 / BLOCK;

/// The fewest groups, from `needed` up, whose last block of descriptors has room for the spare
/// ones.
pub fn fit(needed: u64) -> u64 {
    let room = needed.next_multiple_of(DESCRIPTORS_PER_BLOCK);
    if needed + SPARE_GROUPS <= room {
        needed
    } else {
        room + 1
    }
}

/// How many blocks at the start of a group are set aside for a backup of the superblock and
/// descriptors.
pub fn backup_blocks(group: u64, groups: u64) -> u64 {
    let has_backup = group > 0
        && [3u64, 5, 7]
            .iter()
            .any(|&base| base.pow(group.ilog(base)) == group);
    if has_backup {
        1 + groups.div_ceil(DESCRIPTORS_PER_BLOCK)
    } else {
        0
    }
}

pub fn finish(file: &File) -> mkext4::Result<()> {
    let mut bytes = [0; Superblock::LEN];
    file.read_exact_at(&mut bytes, SUPERBLOCK)?;
    let mut superblock = Superblock::decode(&bytes)?;
    let free_block = remove_journal(file, &mut superblock)?;
    add_groups(file, &mut superblock, free_block)?;
    superblock.encode(&mut bytes);
    superblock.checksum = csum::superblock(&bytes);
    superblock.encode(&mut bytes);
    Ok(file.write_all_at(&bytes, SUPERBLOCK)?)
}

/// Returns the journal's block, which stays marked as used.
fn remove_journal(file: &File, superblock: &mut Superblock) -> mkext4::Result<u64> {
    let mut first = [0; DESCRIPTOR];
    file.read_exact_at(&mut first, BLOCK)?;
    let table = GroupDesc::decode(&first)?.inode_table * BLOCK;
    file.write_all_at(
        &[0; INODE_SIZE],
        table + u64::from(JOURNAL_INO - 1) * INODE_SIZE as u64,
    )?;
    // The superblock has a copy of the journal's extent tree, in which this word is the first
    // block.
    let block = superblock.jnl_blocks[5];
    superblock.feature_compat &= !compat::HAS_JOURNAL;
    superblock.journal_inum = 0;
    superblock.jnl_backup_type = 0;
    superblock.jnl_blocks = [0; _];
    Ok(block.into())
}

fn add_groups(file: &File, superblock: &mut Superblock, free_block: u64) -> mkext4::Result<()> {
    let first = superblock.group_count();
    let seed = csum::fs_seed(&superblock.uuid);
    let groups = first + SPARE_GROUPS;
    for group in first..groups {
        let start = group * GROUP / BLOCK;
        let last = group == groups - 1;
        let table = start + backup_blocks(group, groups);
        let used = table - start + TABLE_BLOCKS + if last { 1 } else { 2 };
        let mut descriptor = GroupDesc {
            inode_table: table,
            inode_bitmap: table + TABLE_BLOCKS,
            block_bitmap: table + TABLE_BLOCKS + 1,
            free_blocks_count: BLOCKS_PER_GROUP - used as u32,
            free_inodes_count: INODES_PER_GROUP,
            itable_unused: INODES_PER_GROUP,
            flags: BLOCK_UNINIT | INODE_UNINIT | INODE_ZEROED,
            ..GroupDesc::default()
        };
        if last {
            let mut bitmap = [0; BLOCK as usize];
            (0..used as usize).for_each(|block| bitmap[block / 8] |= 1 << (block % 8));
            file.write_all_at(&bitmap, free_block * BLOCK)?;
            descriptor.block_bitmap = free_block;
            descriptor.block_bitmap_csum = csum::block_bitmap(seed, &bitmap).into();
            descriptor.flags &= !BLOCK_UNINIT;
        }
        let mut bytes = [0; DESCRIPTOR];
        descriptor.encode32(&mut bytes);
        descriptor.checksum = csum::group_desc(seed, group as u32, &bytes);
        descriptor.encode32(&mut bytes);
        file.write_all_at(&bytes, BLOCK + group * DESCRIPTOR as u64)?;

        superblock.blocks_count += u64::from(BLOCKS_PER_GROUP);
        superblock.free_blocks_count += u64::from(descriptor.free_blocks_count);
        superblock.inodes_count += INODES_PER_GROUP;
        superblock.free_inodes_count += INODES_PER_GROUP;
        superblock.overhead_clusters += used as u32;
    }
    Ok(())
}

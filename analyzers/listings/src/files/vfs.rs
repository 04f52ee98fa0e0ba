//! The functions of the kernel through which a file's contents come and go.
//!
//! They lie beneath the system calls. So `write` in all its forms, `sendfile`, `splice`,
//! `copy_file_range`, io_uring and core dumps all pass through the first.

use reprise_pass::VirtAddr;
use reprise_pass::structures::{File, Inode, Structure, VmArea};

use crate::files::versions::{Fate, Versions};
use crate::files::{Result, Scene};

const FALLOC_FL_KEEP_SIZE: u32 = 1;

/// Runs as its function begins, and is given the first arguments.
pub type Handler = fn(&mut Versions, [VirtAddr; 3], &mut Scene) -> Result<()>;

pub const HANDLERS: [(&str, Handler); 6] = [
    (
        "generic_write_checks",
        |versions, [request, data, _], scene| {
            let (file, range) = File::target_of(scene.memory, request, data)?;
            versions.write(file, range, scene)
        },
    ),
    ("perf_event_mmap", |versions, [mapping, ..], scene| {
        versions.map(VmArea::at(scene.memory, mapping), scene)
    }),
    (
        "setattr_prepare",
        |versions, [_, name, attributes], scene| match (
            Inode::named(scene.memory, name)?,
            Inode::new_size(scene.memory, attributes)?,
        ) {
            (Some(inode), Some(size)) if size < inode.size()? => {
                versions.cut(inode, size, Fate::Truncated, scene)
            }
            _ => Ok(()),
        },
    ),
    // Its other modes punch holes, write zeros or move data.
    ("vfs_fallocate", |versions, [file, mode, _], scene| {
        let inode = File::at(scene.memory, file).inode()?;
        match mode.0 as u32 & !FALLOC_FL_KEEP_SIZE {
            0 => Ok(()),
            _ => versions.cut(inode, inode.size()?, Fate::Overwritten, scene),
        }
    }),
    // The kernel forgets a name that is deleted, replaced or long unused, before it forgets the
    // inode.
    ("dentry_unlink_inode", |versions, [name, ..], scene| {
        versions.unlink(Inode::named(scene.memory, name)?)
    }),
    ("evict", |versions, [inode, ..], scene| {
        versions.close(inode, scene)
    }),
];

//! The functions of the kernel through which a file's contents come and go.
//!
//! They lie beneath the system calls. So `write` in all its forms, `sendfile`, `splice`,
//! `copy_file_range`, io_uring and core dumps all pass through the first.

use reprise_pass::VirtAddr;
use reprise_pass::structures::{File, Inode, Structure, VmArea};

use crate::files::versions::{Outcome, Versions};
use crate::files::{Context, Result};

const FALLOC_FL_KEEP_SIZE: u32 = 1;

/// Runs as its function begins, and is given the first arguments.
pub type Handler = fn(&mut Versions, [VirtAddr; 3], &mut Context) -> Result<()>;

pub const HANDLERS: [(&str, Handler); 6] = [
    (
        "generic_write_checks",
        |versions, [request, data, _], context| {
            let (file, range) = File::target_of(context.memory, request, data)?;
            versions.write(file, range, context)
        },
    ),
    ("perf_event_mmap", |versions, [mapping, ..], context| {
        versions.map(VmArea::at(context.memory, mapping), context)
    }),
    ("setattr_prepare", |versions, arguments, context| {
        let first = usize::from(context.memory.linux().has_idmapped_mounts());
        let inode = Inode::named(context.memory, arguments[first])?;
        let size = Inode::new_size(context.memory, arguments[first + 1])?;
        match inode.zip(size) {
            Some((inode, size)) if size < inode.size()? => {
                versions.discard(inode, size, Outcome::Truncated, context)
            }
            _ => Ok(()),
        }
    }),
    // Its other modes punch holes, write zeros or move data.
    ("vfs_fallocate", |versions, [file, mode, _], context| {
        let inode = File::at(context.memory, file).inode()?;
        match mode.0 as u32 & !FALLOC_FL_KEEP_SIZE {
            0 => Ok(()),
            _ => versions.discard(inode, inode.size()?, Outcome::Overwritten, context),
        }
    }),
    // The kernel forgets a name that is deleted, replaced or long unused, before it forgets the
    // inode.
    ("dentry_unlink_inode", |versions, [name, ..], context| {
        versions.unlink(Inode::named(context.memory, name)?)
    }),
    ("evict", |versions, [inode, ..], context| {
        versions.close(inode, context)
    }),
];

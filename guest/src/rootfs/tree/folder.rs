//! Adding a folder of the host's to the tree.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use mkext4::{Meta, SpecialKind};
use rustix::fs::{major, minor};
use walkdir::WalkDir;

use super::{Kind, Node, Tree};
use crate::rootfs::Problem;

/// What is mounted in a folder, such as a chroot's /proc, is no part of it.
pub fn walk(folder: &Path) -> WalkDir {
    WalkDir::new(folder)
        .same_file_system(true)
        .sort_by_file_name()
}

impl Tree {
    pub fn add_folder(&mut self, folder: &Path) -> Result<(), Problem> {
        let folder = folder.canonicalize()?;
        let mut first_names = HashMap::new();
        for entry in walk(&folder) {
            let entry = entry?;
            let path = entry
                .path()
                .strip_prefix(&folder)
                .expect("a walk stays beneath its root");
            let path = self.decode_name(path.as_os_str().as_bytes());
            let stat = entry.metadata()?;
            let first = (stat.is_file() && stat.nlink() > 1).then(|| {
                &*first_names
                    .entry(stat.ino())
                    .or_insert_with(|| path.clone())
            });
            let added = match first {
                Some(first) if *first != path => self.add_hard_link(&path, first),
                _ => self
                    .read_node(entry.path(), &stat)
                    .and_then(|node| self.add(&path, node)),
            };
            added.map_err(|problem| problem.within(&path))?;
        }
        self.spool.flush()
    }

    fn read_node(&mut self, path: &Path, stat: &Metadata) -> Result<Node, Problem> {
        let major = major(stat.rdev());
        let minor = minor(stat.rdev());
        let kind = match stat.file_type() {
            kind if kind.is_dir() => Kind::folder(),
            kind if kind.is_symlink() => {
                Kind::Symlink(self.decode_name(fs::read_link(path)?.as_os_str().as_bytes()))
            }
            kind if kind.is_char_device() => Kind::Special(SpecialKind::Char { major, minor }),
            kind if kind.is_block_device() => Kind::Special(SpecialKind::Block { major, minor }),
            kind if kind.is_fifo() => Kind::Special(SpecialKind::Fifo),
            kind if kind.is_socket() => Kind::Special(SpecialKind::Socket),
            _ => {
                self.expect(stat.len())?;
                let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
                let whole = 0..stat.len();
                Kind::File(self.spool.add(&mut file, &[whole], stat.len())?)
            }
        };
        let mut xattrs = Vec::new();
        // A file system that cannot list attributes has none.
        for name in xattr::list(path).into_iter().flatten() {
            xattrs.extend(
                xattr::get(path, &name)?.map(|value| (self.decode_name(name.as_bytes()), value)),
            );
        }
        let mtime = (stat.mtime(), stat.mtime_nsec() as u32);
        Ok(Node {
            kind,
            meta: Meta::new(stat.mode() as u16 & 0o7777, stat.uid(), stat.gid(), mtime),
            xattrs,
        })
    }
}

//! `struct file`, and the names that lead to it.

use reprise_pc::VirtAddr;

use super::inode::PageCache;
use super::{Inode, Place, container};
use crate::{Fault, Result};

const MAX_NAME: usize = 255;
/// As many names as fit in the longest path that a system call takes.
const MAX_DEPTH: usize = 2048;

structure! {
    /// An open file.
    pub struct File = "file" {
        dentry: Dentry<'a> = "f_path.dentry",
        mount: VirtAddr = "f_path.mnt",
        cache: PageCache<'a> = "f_mapping",
        pub(super) own_inode: Inode<'a> = "f_inode",
    }
}

structure! {
    pub(super) struct Path = "path" {
        dentry: VirtAddr = "dentry",
        mount: VirtAddr = "mnt",
    }
}

structure! {
    struct Dentry = "dentry" {
        parent: Dentry<'a> = "d_parent",
        letters: VirtAddr = "d_name.name",
        length: u32 = "d_name.len",
    }
}

structure! {
    struct Mount = "mount" {
        parent: Mount<'a> = "mnt_parent",
        point: Dentry<'a> = "mnt_mountpoint",
        root: VirtAddr = "mnt.mnt_root",
        /// The part that files point to.
        public: Place = "mnt",
    }
}

impl Dentry<'_> {
    fn name(self) -> Result<String> {
        self.memory.string(self.letters()?, MAX_NAME.min(self.length()? as usize))
    }
}

impl<'a> File<'a> {
    /// The last part of its path.
    pub fn name(self) -> Result<String> {
        self.dentry()?.name()
    }

    /// The one that holds its contents. On an overlay, that is the one beneath.
    pub fn inode(self) -> Result<Inode<'a>> {
        self.cache()?.inode()
    }

    pub(super) fn path_from(self, root: Path) -> Result<String> {
        let root = (root.dentry()?, root.mount()?);
        let (mut dentry, mut mount) = (self.dentry()?, container(self.memory, self.mount()?, Mount::public)?);
        let mut names = Vec::new();
        for _ in 0..MAX_DEPTH {
            let at_top = if (dentry.address, mount.public()?.0) == root {
                true
            } else if dentry.address == mount.root()? {
                let below = mount.address;
                (dentry, mount) = (mount.point()?, mount.parent()?);
                mount.address == below
            } else {
                // A file that is in no folder, such as a memfd, is its own parent.
                let below = dentry.address;
                names.push(dentry.name()?);
                dentry = dentry.parent()?;
                dentry.address == below
            };
            if at_top {
                names.reverse();
                return Ok(format!("/{}", names.join("/")));
            }
        }
        Err(Fault::Corrupt("a file's path"))
    }
}

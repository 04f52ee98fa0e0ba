//! `struct file`, and the names that lead to it.

use std::ops::Range;

use reprise_base::limit;
use reprise_pc::VirtAddr;

use super::inode::PageCache;
use super::{FieldAddress, Inode, Structure, container};
use crate::{Memory, Result};

const NAME_MAX: usize = 255;
const IOCB_APPEND: u32 = 0x10;

limit!(
    /// As many as fit in the longest path that a system call takes.
    static PATH_DEPTH = "path-depth",
    2048,
    "names in one path",
    "that path is not known",
);

structure! {
    /// An open file.
    pub struct File = "file" {
        pub flags: u32 = "f_flags",
        pub position: u64 = "f_pos",
        pub(super) path: FieldAddress = "f_path",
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
    pub(super) struct Dentry = "dentry" {
        pub inode: Option<Inode<'a>> = "d_inode",
        pub alias: FieldAddress = "d_u.d_alias" | "d_alias",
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
        public: FieldAddress = "mnt",
    }
}

structure! {
    struct Request = "kiocb" {
        file: File<'a> = "ki_filp",
        position: u64 = "ki_pos",
        flags: u32 = "ki_flags",
    }
}

structure! {
    struct Data = "iov_iter" {
        length: u64 = "count",
    }
}

impl Dentry<'_> {
    /// The names that lead to it from the folder `top`, or from the top of its file system.
    pub fn path_below(mut self, top: VirtAddr) -> Result<String> {
        let mut names = Vec::new();
        while self.address != top {
            PATH_DEPTH.check(names.len() + 1)?;
            names.push(format!("/{}", self.name()?));
            let below = self.address;
            self = self.parent()?;
            if self.address == below {
                break;
            }
        }
        Ok(names
            .into_iter()
            .rev()
            .filter(|name| name != "//")
            .collect())
    }

    pub fn name(self) -> Result<String> {
        self.memory
            .string(self.letters()?, NAME_MAX.min(self.length()? as usize))
    }
}

impl<'a> File<'a> {
    /// The file and the bytes of it that a write is for, given its `kiocb` and its `iov_iter`.
    pub fn target_of(
        memory: &'a Memory<'a>,
        request: VirtAddr,
        data: VirtAddr,
    ) -> Result<(Self, Range<u64>)> {
        let request = Request::at(memory, request);
        let file = request.file()?;
        let start = if request.flags()? & IOCB_APPEND == 0 {
            request.position()?
        } else {
            file.inode()?.size()?
        };
        Ok((
            file,
            start..start.saturating_add(Data::at(memory, data).length()?),
        ))
    }

    /// The last part of its path.
    pub fn name(self) -> Result<String> {
        self.dentry()?.name()
    }

    /// The one that holds its contents. On an overlay, that is the one beneath.
    pub fn inode(self) -> Result<Inode<'a>> {
        self.cache()?.inode()
    }

    /// The folder at the top of its mount.
    pub fn top(self) -> Result<VirtAddr> {
        container(self.memory, self.mount()?, Mount::public)?.root()
    }
}

impl Path<'_> {
    /// Its text, or with `name` that of a `dentry` in it.
    pub(super) fn text_from(self, root: Path, name: Option<VirtAddr>) -> Result<String> {
        let root = (root.dentry()?, root.mount()?);
        let start = name.map_or_else(|| self.dentry(), Ok)?;
        let mut dentry = Dentry::at(self.memory, start);
        let mut mount = container(self.memory, self.mount()?, Mount::public)?;
        let mut names = Vec::new();
        let mut steps = 0;
        loop {
            steps += 1;
            PATH_DEPTH.check(steps)?;
            let at_top = if (dentry.address, mount.public()?.0) == root {
                true
            } else if dentry.address == mount.root()? {
                let below = mount.address;
                dentry = mount.point()?;
                mount = mount.parent()?;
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
    }
}

impl<'a> Inode<'a> {
    /// The one that a `dentry` stands for, if any.
    pub fn named(memory: &'a Memory<'a>, dentry: VirtAddr) -> Result<Option<Self>> {
        Dentry::at(memory, dentry).inode()
    }

    /// Its newest path from the folder `top`, if the kernel has any of its names in mind.
    pub fn path_below(self, top: VirtAddr) -> Result<Option<String>> {
        let alias = Some(self.newest_alias()?).filter(|alias| alias.0 != 0);
        alias
            .map(|alias| container(self.memory, alias, Dentry::alias)?.path_below(top))
            .transpose()
    }
}

//! Finding the file at a path, as the guest's first process would.
//!
//! The walk goes through the kernel's cache of names, across mounts and symbolic links. A file
//! system in RAM has all its names there. Those of the root disk that nobody has asked for are read
//! from the disk's own folders.

use std::collections::BTreeSet;

use reprise_base::limit;
use reprise_pc::{PAGE_SIZE, VirtAddr};

use super::file::Dentry;
use super::inode::{RAMFS, S_IFMT, S_IFREG, TMPFS};
use super::{FieldAddress, Inode, Structure, container, ext4, list};
use crate::syscalls::PATH_MAX;
use crate::{Fault, Memory, Result};

limit!(
    static ENTRIES = "path-lookup",
    1 << 22,
    "names compared to look up one path",
    "the file at that path is not found",
);

/// Linux follows no more links in one path.
const SYMLOOP_MAX: usize = 40;
const S_IFDIR: u16 = 0o040_000;
const S_IFLNK: u16 = 0o120_000;
const CORRUPT: Fault = Fault::Corrupt("a directory of the root disk");

structure! {
    struct Root = "fs_struct" {
        mount: VirtAddr = "root.mnt",
        name: Name<'a> = "root.dentry",
    }
}

structure! {
    struct Process = "task_struct" {
        root: Root<'a> = "fs",
    }
}

structure! {
    /// Its children are a ring before 6.8, and a chain since. Each kind of link begins with a
    /// pointer to the next.
    struct Name = "dentry" {
        children: FieldAddress = "d_children" | "d_subdirs",
        sibling: FieldAddress = "d_sib" | "d_child",
        /// Null once it has been removed, though it is still open.
        hashed: VirtAddr = "d_hash.pprev",
        length: u32 = "d_name.len",
    }
}

structure! {
    struct Mount = "mount" {
        public: FieldAddress = "mnt",
        root: Name<'a> = "mnt.mnt_root",
        point: VirtAddr = "mnt_mountpoint",
        children: FieldAddress = "mnt_mounts",
        sibling: FieldAddress = "mnt_child",
    }
}

structure! {
    struct Link = "inode" {
        /// Null unless the link is short.
        text: VirtAddr = "i_link",
    }
}

/// Tells a file from all others, whatever its names: its device, its inode's number and its
/// generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId((u32, u64, u32));

impl Inode<'_> {
    pub fn id(self) -> Result<FileId> {
        Ok(FileId(self.version()?.file))
    }
}

pub struct Lookup<'a> {
    /// Every name on the way, links' too. The answer stands until one of them changes, or a mount
    /// does.
    pub names: Vec<String>,
    /// The path, with the links followed as far as they exist.
    pub resolved: String,
    /// `None` if there is no such file.
    pub target: Result<Option<Target<'a>>>,
}

#[derive(Clone, Copy)]
pub struct Target<'a>(Node<'a>);

#[derive(Clone, Copy)]
enum Node<'a> {
    Cached {
        mount: Mount<'a>,
        name: Name<'a>,
        inode: Inode<'a>,
    },
    OnDisk(DiskInode<'a>),
}

impl<'a> Memory<'a> {
    /// Looks up an absolute path, and follows a link at its end.
    pub fn look_up(&'a self, path: &str) -> Lookup<'a> {
        let mut walk = Walk::default();
        walk.push(path);
        let target = walk.run(self).map(|node| node.map(Target));
        walk.resolved.extend(walk.pending.iter().rev().cloned());
        walk.names.extend(walk.pending);
        Lookup {
            names: walk.names,
            resolved: format!("/{}", walk.resolved.join("/")),
            target,
        }
    }
}

impl<'a> Target<'a> {
    /// Its inode, if the kernel has that in RAM.
    pub fn inode(self) -> Option<Inode<'a>> {
        match self.0 {
            Node::Cached { inode, .. } => Some(inode),
            Node::OnDisk(_) => None,
        }
    }

    pub fn id(self) -> Result<FileId> {
        match self.0 {
            Node::Cached { inode, .. } => inode.id(),
            Node::OnDisk(inode) => Ok(inode.id),
        }
    }

    /// The names in it, if it is a folder. Some may have been removed, which a lookup then shows.
    pub fn names(self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        if self.0.kind()? != S_IFDIR {
            return Ok(names);
        }
        let mut walk = Walk::default();
        let on_disk = match self.0 {
            Node::OnDisk(folder) => Some(folder),
            Node::Cached { name, inode, .. } => {
                walk.find_cached(name, |child| {
                    names.insert(Dentry::at(child.memory, child.address).name()?);
                    Ok(false)
                })?;
                DiskInode::of_folder(inode)?
            }
        };
        if let Some(folder) = on_disk {
            walk.find_on_disk(folder, |name| {
                names.insert(String::from_utf8_lossy(name).into());
                false
            })?;
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    pub fn is_regular(self) -> Result<bool> {
        Ok(self.0.kind()? == S_IFREG)
    }

    /// Its first bytes, up to this many.
    pub fn head(self, length: u64) -> Result<Vec<u8>> {
        match self.0 {
            Node::Cached { inode, .. } => inode.head(length),
            Node::OnDisk(inode) => inode.head(length),
        }
    }

    pub fn size(self) -> Result<u64> {
        match self.0 {
            Node::Cached { inode, .. } => inode.size(),
            Node::OnDisk(inode) => Ok(inode.size),
        }
    }
}

impl Inode<'_> {
    /// Its first bytes, up to this many.
    pub fn head(self, length: u64) -> Result<Vec<u8>> {
        let mut head = vec![0; self.size()?.min(length) as usize];
        self.read(0, &mut head).map(|()| head)
    }
}

#[derive(Default)]
struct Walk {
    /// The names that are left, last first.
    pending: Vec<String>,
    names: Vec<String>,
    /// The names from the root to where it is.
    resolved: Vec<String>,
    compared: u64,
}

impl Walk {
    fn push(&mut self, path: &str) {
        self.pending.extend(
            path.rsplit('/')
                .filter(|name| !matches!(*name, "" | "."))
                .map(String::from),
        );
    }

    fn run<'a>(&mut self, memory: &'a Memory<'a>) -> Result<Option<Node<'a>>> {
        let idle = memory.idle_task()?;
        let first = container(
            memory,
            memory.get(idle.link()?)?,
            |task: super::TaskStruct| task.link().map(FieldAddress),
        )?;
        let root = Process::at(memory, first.address).root()?;
        let Some(root) = Node::cached(
            container(memory, root.mount()?, Mount::public)?,
            root.name()?,
        )?
        else {
            return Ok(None);
        };
        let mut here = root;
        let mut parents = Vec::new();
        let mut links = 0;
        while let Some(name) = self.pending.pop() {
            self.resolved.push(name.clone());
            if here.kind()? != S_IFDIR {
                return Ok(None);
            }
            if name == ".." {
                here = parents.pop().unwrap_or(root);
                self.resolved.truncate(parents.len());
                continue;
            }
            self.names.push(name.clone());
            let Some(child) = self.child(here, &name)? else {
                return Ok(None);
            };
            if child.kind()? != S_IFLNK {
                parents.push(std::mem::replace(&mut here, child));
                continue;
            }
            links += 1;
            if links > SYMLOOP_MAX {
                return Ok(None);
            }
            let text = child.link_text()?;
            if text.starts_with('/') {
                here = root;
                parents.clear();
            }
            self.resolved.truncate(parents.len());
            self.push(&text);
        }
        Ok(Some(here))
    }

    fn count(&mut self) -> Result<()> {
        self.compared += 1;
        Ok(ENTRIES.check(self.compared)?)
    }

    fn child<'a>(&mut self, folder: Node<'a>, wanted: &str) -> Result<Option<Node<'a>>> {
        let folder = match folder {
            Node::OnDisk(folder) => folder,
            Node::Cached { mount, name, inode } => match self.cached_child(name, wanted)? {
                Some(child) => return self.cross_mounts(mount, child),
                None => match DiskInode::of_folder(inode)? {
                    Some(folder) => folder,
                    None => return Ok(None),
                },
            },
        };
        let child = self.find_on_disk(folder, |name| name == wanted.as_bytes())?;
        Ok(child.map(Node::OnDisk))
    }

    fn cached_child<'a>(&mut self, folder: Name<'a>, wanted: &str) -> Result<Option<Name<'a>>> {
        self.find_cached(folder, |child| {
            Ok(child.length()? as usize == wanted.len()
                && Dentry::at(child.memory, child.address).name()? == wanted)
        })
    }

    fn find_cached<'a>(
        &mut self,
        folder: Name<'a>,
        mut is_wanted: impl FnMut(Name) -> Result<bool>,
    ) -> Result<Option<Name<'a>>> {
        let memory = folder.memory;
        let FieldAddress(head) = folder.children()?;
        let mut link: VirtAddr = memory.get(head)?;
        while link != head && link.0 != 0 {
            self.count()?;
            let child = container(memory, link, Name::sibling)?;
            if child.hashed()?.0 != 0 && is_wanted(child)? {
                return Ok(Some(child));
            }
            link = memory.get(link)?;
        }
        Ok(None)
    }

    /// What is seen at this name: the top of whatever is mounted there, or else its own file.
    fn cross_mounts<'a>(
        &mut self,
        mut mount: Mount<'a>,
        mut name: Name<'a>,
    ) -> Result<Option<Node<'a>>> {
        'mounts: loop {
            for child in list::elements(mount.memory, mount.children()?.0, Mount::sibling)? {
                self.count()?;
                if child.point()? == name.address {
                    mount = child;
                    name = child.root()?;
                    continue 'mounts;
                }
            }
            return Node::cached(mount, name);
        }
    }

    /// An entry is an inode's number, its own length, its name's length, a type and the name. An
    /// index looks like entries that are not in use.
    fn find_on_disk<'a>(
        &mut self,
        folder: DiskInode<'a>,
        mut is_wanted: impl FnMut(&[u8]) -> bool,
    ) -> Result<Option<DiskInode<'a>>> {
        for index in 0..folder.size.div_ceil(folder.disk.block_size) {
            let block = folder.block(index)?;
            let mut rest = &block[..];
            while let Some((header, name)) = rest.split_first_chunk::<8>() {
                self.count()?;
                let inode = number(&header[..4]);
                if inode != 0 && name.get(..header[6].into()).is_some_and(&mut is_wanted) {
                    return folder.disk.inode(inode).map(Some);
                }
                let length =
                    Some(number(&header[4..6]) as usize).filter(|&length| length >= header.len());
                rest = length
                    .and_then(|length| rest.get(length..))
                    .ok_or(CORRUPT)?;
            }
        }
        Ok(None)
    }
}

impl<'a> Node<'a> {
    /// `None` if the kernel has noted that the name does not exist.
    fn cached(mount: Mount<'a>, name: Name<'a>) -> Result<Option<Self>> {
        Ok(
            Inode::named(name.memory, name.address)?.map(|inode| Self::Cached {
                mount,
                name,
                inode,
            }),
        )
    }

    fn kind(self) -> Result<u16> {
        match self {
            Self::Cached { inode, .. } => Ok(inode.mode()? & S_IFMT),
            Self::OnDisk(inode) => Ok(inode.mode & S_IFMT),
        }
    }

    fn link_text(self) -> Result<String> {
        let text = match self {
            Self::Cached { inode, .. } => match Link::at(inode.memory, inode.address).text()? {
                VirtAddr(0) => inode.head(PATH_MAX as u64)?,
                text => {
                    return inode
                        .memory
                        .string(text, inode.size()?.min(PATH_MAX as u64) as usize);
                }
            },
            Self::OnDisk(inode) if inode.size < inode.map.len() as u64 => {
                inode.map[..inode.size as usize].into()
            }
            Self::OnDisk(inode) => inode.head(PATH_MAX as u64)?,
        };
        // The links of /proc have no size, since their text is made on demand.
        if text.is_empty() {
            Err(Fault::Uncached)
        } else {
            Ok(String::from_utf8_lossy(&text).into())
        }
    }
}

/// The ext4 file system of the root disk, without the changes that are still in RAM.
#[derive(Clone, Copy)]
struct Disk<'a> {
    memory: &'a Memory<'a>,
    device: u32,
    block_size: u64,
    inode_size: u64,
    inodes_per_group: u64,
    /// Where the descriptors of the groups begin, and the size of each.
    groups: u64,
    group_size: u64,
}

#[derive(Clone, Copy)]
struct DiskInode<'a> {
    disk: Disk<'a>,
    id: FileId,
    mode: u16,
    flags: u64,
    size: u64,
    /// The root of its extents, or the numbers of its blocks, or a short link's text.
    map: [u8; ext4::ROOT_SIZE],
}

/// Where the root disk keeps one of its inodes.
pub(super) fn place_on_disk(inode: Inode) -> Result<u64> {
    let FileId((device, number, _)) = inode.id()?;
    Disk::open(inode.memory, device)?.place(number)
}

impl<'a> Disk<'a> {
    fn open(memory: &'a Memory<'a>, device: u32) -> Result<Self> {
        const SUPERBLOCK: u64 = 1024;
        const META_GROUPS: u64 = 0x10;
        const WIDE: u64 = 0x80;
        let fields = read(memory, SUPERBLOCK, 256)?;
        let block_size = 1024u64 << number(&fields[0x18..0x1c]).min(32);
        let features = number(&fields[0x60..0x64]);
        let inodes_per_group = number(&fields[0x28..0x2c]);
        if block_size > PAGE_SIZE as u64 || inodes_per_group == 0 || features & META_GROUPS != 0 {
            return Err(Fault::Uncached);
        }
        Ok(Self {
            memory,
            device,
            block_size,
            inode_size: number(&fields[0x58..0x5a]).max(128),
            inodes_per_group,
            groups: (SUPERBLOCK / block_size + 1) * block_size,
            group_size: if features & WIDE == 0 {
                32
            } else {
                number(&fields[0xfe..])
            },
        })
    }

    /// The offset of an inode.
    fn place(self, inode: u64) -> Result<u64> {
        let index = (inode as u32)
            .checked_sub(1)
            .map(u64::from)
            .ok_or(CORRUPT)?;
        let group = read(
            self.memory,
            self.groups + index / self.inodes_per_group * self.group_size,
            64,
        )?;
        let high = if self.group_size < 64 {
            0
        } else {
            number(&group[0x28..0x2c])
        };
        let table = (high << 32 | number(&group[8..12])).saturating_mul(self.block_size);
        let within = index % self.inodes_per_group * self.inode_size;
        table
            .checked_add(within)
            .filter(|&at| at < 1 << 62)
            .ok_or(CORRUPT)
    }

    fn inode(self, inode: u64) -> Result<DiskInode<'a>> {
        let fields = read(self.memory, self.place(inode)?, 128)?;
        Ok(DiskInode {
            disk: self,
            id: FileId((self.device, inode, number(&fields[0x64..0x68]) as u32)),
            mode: number(&fields[..2]) as u16,
            flags: number(&fields[0x20..0x24]),
            size: number(&fields[0x6c..0x70]) << 32 | number(&fields[4..8]),
            map: std::array::from_fn(|place| fields[ext4::ROOT_IN_INODE + place]),
        })
    }

    fn block(self, block: u64) -> Result<Vec<u8>> {
        read(
            self.memory,
            block * self.block_size,
            self.block_size as usize,
        )
    }
}

impl<'a> DiskInode<'a> {
    /// Where the names of a folder are that the kernel has not cached. One in RAM has no others.
    fn of_folder(inode: Inode<'a>) -> Result<Option<Self>> {
        match inode.file_system_kind()? {
            TMPFS | RAMFS => Ok(None),
            _ if inode.is_on_root_disk()? => Self::behind(inode).map(Some),
            _ => Err(Fault::Uncached),
        }
    }

    fn behind(cached: Inode<'a>) -> Result<Self> {
        let id @ FileId((device, inode, _)) = cached.id()?;
        let found = Disk::open(cached.memory, device)?.inode(inode)?;
        // A new folder may not have been written yet.
        if found.id == id {
            Ok(found)
        } else {
            Err(Fault::Uncached)
        }
    }

    fn block(self, index: u64) -> Result<Vec<u8>> {
        const EXTENTS: u64 = 0x8_0000;
        const INLINE: u64 = 0x1000_0000;
        const DIRECT_BLOCKS: u64 = 12;
        let block = match self.flags & (EXTENTS | INLINE) {
            EXTENTS => ext4::find(self.map.into(), index, |node| self.disk.block(node))?,
            0 if index < DIRECT_BLOCKS => {
                Some(number(&self.map[4 * index as usize..][..4])).filter(|&block| block != 0)
            }
            _ => return Err(Fault::Uncached),
        };
        block.map_or_else(
            || Ok(vec![0; self.disk.block_size as usize]),
            |block| self.disk.block(block),
        )
    }

    fn head(self, length: u64) -> Result<Vec<u8>> {
        let length = self.size.min(length);
        let blocks = (0..length.div_ceil(self.disk.block_size)).map(|index| self.block(index));
        let mut head = blocks.collect::<Result<Vec<_>>>()?.concat();
        head.truncate(length as usize);
        Ok(head)
    }
}

pub(super) fn read(memory: &Memory, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    memory
        .disk
        .read(offset, &mut bytes)
        .map_err(|_| Fault::Disk(offset))?;
    Ok(bytes)
}

/// The disk's numbers are little-endian.
fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

//! `struct files_struct`: what a task has open.

use std::fmt;

use reprise_base::limit;
use reprise_pc::VirtAddr;

use super::socket::Sock;
use super::{File, Socket, Structure, TaskStruct};
use crate::Result;

limit!(
    /// Sixteen times what the kernel allows, unless it is told otherwise.
    static SLOTS = "descriptor-slots",
    1 << 24,
    "slots in one process's table of descriptors",
    "its open files are not listed",
);

/// File systems, by what `statfs` calls them.
const PIPES: u64 = 0x5049_5045;
pub(super) const SOCKETS: u64 = 0x534f_434b;
const ANONYMOUS: u64 = 0x0904_1934;
const PROCESSES: u64 = 0x5049_4446;

structure! {
    struct Owner = "task_struct" {
        files: Option<Files<'a>> = "files",
    }
}

structure! {
    struct Files = "files_struct" {
        table: Table<'a> = "fdt",
    }
}

structure! {
    struct Table = "fdtable" {
        length: u32 = "max_fds",
        slots: VirtAddr = "fd",
    }
}

/// What a descriptor stands for. Its text is the guest's, and may hold anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opened {
    Path(String),
    /// Both ends have the same inode number.
    Pipe(u64),
    Socket(u64, Socket),
    /// Such as `[eventpoll]`.
    Anonymous(String),
}

impl fmt::Display for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Pipe(inode) => write!(f, "pipe:[{inode}]"),
            Self::Socket(inode, socket) => write!(f, "socket:[{inode}] {socket}"),
            Self::Anonymous(name) => write!(f, "anon_inode:{name}"),
        }
    }
}

impl<'a> TaskStruct<'a> {
    fn descriptor_table(self) -> Result<Option<Table<'a>>> {
        let files = Owner::at(self.memory, self.address).files()?;
        files.map(Files::table).transpose()
    }

    /// The file that it has open under this descriptor.
    pub fn file(self, descriptor: u32) -> Result<Option<File<'a>>> {
        match self.descriptor_table()? {
            Some(table) if descriptor < table.length()? => table.slot(descriptor),
            _ => Ok(None),
        }
    }

    /// The first `limit` of its open files, by descriptor.
    pub fn open_files(self, limit: usize) -> Result<Vec<(u32, File<'a>)>> {
        let Some(table) = self.descriptor_table()? else {
            return Ok(Vec::new());
        };
        let length = table.length()?;
        SLOTS.check(length)?;
        (0..length)
            .filter_map(|descriptor| {
                Some(
                    table
                        .slot(descriptor)
                        .transpose()?
                        .map(|file| (descriptor, file)),
                )
            })
            .take(limit)
            .collect()
    }

    /// What a file is, with its path as this task sees it.
    pub fn opened(self, file: File) -> Result<Opened> {
        let inode = file.own_inode()?;
        Ok(match inode.file_system_kind()? {
            PIPES => Opened::Pipe(inode.number()?),
            SOCKETS => Opened::Socket(inode.number()?, Sock::of(inode)?.describe()?),
            ANONYMOUS => Opened::Anonymous(file.name()?),
            PROCESSES => Opened::Anonymous("[pidfd]".into()),
            _ => Opened::Path(self.path_of(file)?),
        })
    }
}

impl<'a> Table<'a> {
    fn slot(self, descriptor: u32) -> Result<Option<File<'a>>> {
        self.memory.get(self.slots()? + 8 * u64::from(descriptor))
    }
}

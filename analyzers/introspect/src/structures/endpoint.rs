//! Pipes, sockets and eventfds: the files through which one thread hands data to another.

use std::ops::Range;

use reprise_pc::{PAGE_SIZE, PhysAddr, VirtAddr};

use super::descriptors::SOCKETS;
use super::folio::Folio;
use super::inode::S_IFMT;
use super::socket::{INET, INET6, UNIX};
use super::{File, Sock, Structure};
use crate::{Fault, Result};

const S_IFIFO: u16 = 0o010_000;
const S_IFSOCK: u16 = 0o140_000;
/// Linux makes no larger pipe.
const LARGEST_PIPE: u64 = 1 << 31;

/// What a descriptor leads to.
#[derive(Clone, Copy)]
pub(crate) enum Endpoint<'a> {
    Pipe(Pipe<'a>),
    Unix(UnixEnd<'a>),
    Internet(Sock<'a>),
    /// By the address of its file.
    EventFd(VirtAddr),
}

structure! {
    struct Operations = "file" {
        table: VirtAddr = "f_op",
    }
}

structure! {
    struct PipeInode = "inode" {
        pipe: Option<Pipe<'a>> = "i_pipe",
    }
}

structure! {
    pub(crate) struct Pipe = "pipe_inode_info" {
        head: u32 = "head",
        tail: u32 = "tail",
        slots: u32 = "ring_size",
        buffers: VirtAddr = "bufs",
    }
}

structure! {
    struct PipeBuffer = "pipe_buffer" {
        page: Folio<'a> = "page",
        offset: u32 = "offset",
        length: u32 = "len",
    }
}

structure! {
    pub(crate) struct UnixEnd = "unix_sock" {
        pub peer: Option<UnixEnd<'a>> = "peer",
        name: u64 = "addr",
        waiting: u32 = "sk.sk_receive_queue.qlen",
    }
}

impl Pipe<'_> {
    pub fn is_empty(self) -> Result<bool> {
        Ok(self.head()? == self.tail()?)
    }

    fn contents(self) -> Result<Vec<Range<PhysAddr>>> {
        const CORRUPT: Fault = Fault::Corrupt("a pipe");
        let size = self.memory.linux.find_once("struct pipe_buffer", |linux| {
            linux.types().size_of("pipe_buffer")
        })?;
        let tail = self.tail()?;
        let slots = self.slots()?;
        let used = self.head()?.wrapping_sub(tail);
        if used > slots || u64::from(slots) > LARGEST_PIPE / PAGE_SIZE as u64 {
            return Err(CORRUPT);
        }
        let mut room = LARGEST_PIPE;
        let part = |index| {
            let slot = u64::from(tail.wrapping_add(index) % slots);
            let buffer = PipeBuffer::at(self.memory, self.buffers()? + size.wrapping_mul(slot));
            let start = buffer.page()?.start()? + u64::from(buffer.offset()?);
            let length = u64::from(buffer.length()?);
            room = room.checked_sub(length).ok_or(CORRUPT)?;
            Ok(start..start + length)
        };
        (0..used).map(part).collect()
    }
}

impl UnixEnd<'_> {
    /// Whether nothing waits to be read at this end.
    pub fn is_empty(self) -> Result<bool> {
        Ok(self.waiting()? == 0)
    }

    /// An accepted socket has its listener's name. A client and a `socketpair` usually have none.
    pub fn is_server(self) -> Result<bool> {
        Ok(self.name()? != 0)
    }

    pub fn is_stream(self) -> Result<bool> {
        Sock::at(self.memory, self.address).is_stream()
    }
}

impl<'a> File<'a> {
    /// If it is a pipe, where the bytes are that wait in it, from the oldest.
    pub fn pipe_contents(self) -> Result<Option<Vec<Range<PhysAddr>>>> {
        match self.endpoint()? {
            Some(Endpoint::Pipe(pipe)) => pipe.contents().map(Some),
            _ => Ok(None),
        }
    }

    pub(crate) fn endpoint(self) -> Result<Option<Endpoint<'a>>> {
        let memory = self.memory;
        let inode = self.own_inode()?;
        Ok(match inode.mode()? & S_IFMT {
            S_IFIFO => PipeInode::at(memory, inode.address)
                .pipe()?
                .map(Endpoint::Pipe),
            S_IFSOCK if inode.file_system_kind()? == SOCKETS => {
                let sock = Sock::of(inode)?;
                match sock.family()? {
                    UNIX => Some(Endpoint::Unix(UnixEnd::at(memory, sock.address))),
                    INET | INET6 => Some(Endpoint::Internet(sock)),
                    _ => None,
                }
            }
            // An anonymous inode has no type.
            0 => {
                let table = Operations::at(memory, self.address).table()?;
                (memory.linux.variable("eventfd_fops") == Ok(table))
                    .then_some(Endpoint::EventFd(self.address))
            }
            _ => None,
        })
    }
}

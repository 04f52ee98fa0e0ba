//! The plain text of connections that OpenSSL serves.
//!
//! A process is searched for OpenSSL's functions when it first reads from an encrypted connection,
//! which a handshake does before any plain text passes. So it does not matter when the library was
//! loaded, and other processes cost nothing.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::{RAX, RSP};
use rustc_hash::FxHashMap;

use super::requests::Recent;
use crate::structures::{Socket, Version, VmArea};
use crate::{Guest, Memory, Result, Task};

/// Each change of the hooked addresses slows the emulator. So those of processes that have ended
/// stay hooked until this many have gathered.
const STALE_CACHED: usize = 1024;
/// Of one process: the places that its reads return to.
const RETURNS_CACHED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Function {
    /// It returns how many bytes it read.
    Read,
    /// It stores that number through its fourth argument.
    ReadEx,
    Write,
    WriteEx,
    Free,
}

const FUNCTIONS: [(&str, Function); 5] = [
    ("SSL_read", Function::Read),
    ("SSL_read_ex", Function::ReadEx),
    ("SSL_write", Function::Write),
    ("SSL_write_ex", Function::WriteEx),
    ("SSL_free", Function::Free),
];

/// A buffer of the running thread that OpenSSL has filled, or is about to encrypt.
#[non_exhaustive]
pub struct PlainText {
    pub task: Task,
    pub session: u64,
    /// The thread's side of the connection: 0 if it is the client, and 1 if it is the server.
    pub side: usize,
    pub range: Range<VirtAddr>,
    pub(super) is_outgoing: bool,
    pub(super) socket: Socket,
}

/// One end of an encrypted connection.
#[derive(Clone)]
pub(super) struct End {
    pub socket: Socket,
    pub session: u64,
    pub side: usize,
}

#[derive(Clone, Default)]
struct Process {
    functions: Vec<(VirtAddr, Function)>,
    returns: Vec<VirtAddr>,
}

/// A read that has begun and not returned.
struct Reading {
    object: u64,
    buffer: VirtAddr,
    room: u64,
    /// Where the length will be stored, unless it is returned.
    length: Option<VirtAddr>,
    returns_to: VirtAddr,
    stack: u64,
}

#[derive(Default)]
struct Thread {
    reading: Option<Reading>,
    /// The last encrypted connection that it read from outside OpenSSL. A program that feeds
    /// OpenSSL from memory asks for the plain text next.
    last_read: Option<End>,
}

/// Those of one file, by their offsets in it.
type Functions = Rc<[(u64, Function)]>;

#[derive(Default)]
pub(super) struct OpenSsl {
    /// Of each file that has been searched.
    files: Recent<Version, Option<Functions>>,
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, Thread>,
    /// The connection of each `SSL`, by its process and its address.
    objects: Recent<(u32, u64), Option<End>>,
    hooked: BTreeSet<VirtAddr>,
    /// How many addresses were in use when the stale ones were last dropped.
    live: usize,
    has_changed: bool,
}

impl OpenSsl {
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.hooked.iter().copied()
    }

    /// Whether the addresses have changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn fork(&mut self, parent: &Task, child: &Task) {
        if let Some(process) = self.processes.get(&parent.pid).cloned() {
            self.processes.insert(child.pid, process);
        }
    }

    /// A thread has ended or run another program. If it `is_last`, so has its process.
    pub fn forget(&mut self, task: &Task, is_last: bool) {
        self.threads.remove(&task.tid);
        if is_last {
            self.processes.remove(&task.pid);
        }
    }

    /// The running thread has read from an encrypted connection.
    pub fn note_read(&mut self, task: &Task, end: End, memory: &Memory) -> Result<()> {
        if !self.processes.contains_key(&task.pid) {
            let functions = self.search(memory)?;
            let addresses = Vec::from_iter(functions.iter().map(|&(address, _)| address));
            self.processes.entry(task.pid).or_default().functions = functions;
            self.hook(addresses);
        }
        let thread = self.threads.entry(task.tid).or_default();
        match &thread.reading {
            Some(reading) => *self.objects.entry((task.pid, reading.object)) = Some(end),
            None => thread.last_read = Some(end),
        }
        Ok(())
    }

    /// Takes any address that is about to run.
    pub fn reach(&mut self, address: VirtAddr, guest: &Guest) -> Option<PlainText> {
        if address.is_kernel() || !self.hooked.contains(&address) {
            return None;
        }
        let task = guest.task()?;
        let process = self.processes.get(&task.pid)?;
        let Some(&(_, function)) = process.functions.iter().find(|it| it.0 == address) else {
            return self.end_read(address, task, guest);
        };
        let object = guest.argument(0);
        let size = match function {
            Function::Read | Function::Write => (guest.argument(2) as i32).max(0) as u64,
            _ => guest.argument(2),
        };
        match function {
            Function::Free => self.objects.remove((task.pid, object)),
            Function::Read | Function::ReadEx => self.begin_read(function, size, &task, guest),
            Function::Write | Function::WriteEx => {
                let text = self.plain_text(task, object, VirtAddr(guest.argument(1)), size)?;
                return Some(PlainText {
                    is_outgoing: true,
                    ..text
                });
            }
        }
        None
    }

    fn begin_read(&mut self, function: Function, room: u64, task: &Task, guest: &Guest) {
        let stack = guest.cpu.gpr[RSP];
        let reading = Reading {
            object: guest.argument(0),
            buffer: VirtAddr(guest.argument(1)),
            room,
            length: (function == Function::ReadEx).then(|| VirtAddr(guest.argument(3))),
            returns_to: VirtAddr(guest.user_word(VirtAddr(stack), 8)),
            stack: stack.wrapping_add(8),
        };
        let returns_to = reading.returns_to;
        let thread = self.threads.entry(task.tid).or_default();
        let end = self.objects.entry((task.pid, reading.object));
        *end = end.take().or(thread.last_read.take());
        thread.reading = Some(reading);

        let returns = &mut self.processes.entry(task.pid).or_default().returns;
        if !returns.contains(&returns_to) && !returns_to.is_kernel() {
            if returns.len() >= RETURNS_CACHED {
                returns.remove(0);
            }
            returns.push(returns_to);
            self.hook([returns_to]);
        }
    }

    fn end_read(&mut self, address: VirtAddr, task: Task, guest: &Guest) -> Option<PlainText> {
        let reading = self
            .threads
            .get_mut(&task.tid)?
            .reading
            .take_if(|it| it.returns_to == address && it.stack == guest.cpu.gpr[RSP])?;
        let result = u64::try_from(guest.cpu.gpr[RAX] as i32).ok()?;
        let length = match reading.length {
            Some(stored) if result == 1 => guest.user_word(stored, 8),
            Some(_) => 0,
            None => result,
        };
        let length = length.min(reading.room);
        self.plain_text(task, reading.object, reading.buffer, length)
    }

    fn plain_text(
        &self,
        task: Task,
        object: u64,
        start: VirtAddr,
        length: u64,
    ) -> Option<PlainText> {
        let end = self.objects.get((task.pid, object))?.clone()?;
        let last = VirtAddr(start.0.checked_add(length.checked_sub(1)?)?);
        (last.is_canonical() && !last.is_kernel()).then(|| PlainText {
            task,
            session: end.session,
            side: end.side,
            range: start..start + length,
            is_outgoing: false,
            socket: end.socket,
        })
    }

    fn hook(&mut self, addresses: impl IntoIterator<Item = VirtAddr>) {
        for address in addresses {
            self.has_changed |= self.hooked.insert(address);
        }
        if self.hooked.len() > 2 * self.live + STALE_CACHED {
            let in_use = self.processes.values().flat_map(|process| {
                let functions = process.functions.iter().map(|(address, _)| address);
                functions.chain(&process.returns)
            });
            self.hooked = in_use.copied().collect();
            self.live = self.hooked.len();
        }
    }

    /// The functions in the running process. Symbols take time to read, so other files are searched
    /// for a static copy only if libssl has none.
    fn search(&mut self, memory: &Memory) -> Result<Vec<(VirtAddr, Function)>> {
        let Some(mm) = memory.current()?.mm()? else {
            return Ok(Vec::new());
        };
        let mut code = Vec::new();
        for mapping in mm.mappings()? {
            if mapping.permissions()?.execute
                && let Some(file) = mapping.file()?
            {
                let is_libssl = file.name()?.starts_with("libssl");
                code.push((!is_libssl, mapping, file.inode()?.version()?));
            }
        }
        code.sort_by_key(|&(is_other, ..)| is_other);
        for (_, mapping, version) in code {
            let functions = self.functions_in(mapping, version, memory)?;
            if !functions.is_empty() {
                return Ok(functions);
            }
        }
        Ok(Vec::new())
    }

    fn functions_in(
        &mut self,
        mapping: VmArea,
        version: Version,
        memory: &Memory,
    ) -> Result<Vec<(VirtAddr, Function)>> {
        let in_file = self.files.entry(version).get_or_insert_with(|| {
            // Where there are no symbols, requests stay encrypted and say so.
            let program = memory.program(mapping).unwrap_or_default();
            let named = program.symbols().filter_map(|(name, linked)| {
                let &(_, function) = FUNCTIONS.iter().find(|it| it.0.as_bytes() == name)?;
                Some((program.offset_of(linked.start)?, function))
            });
            named.take(FUNCTIONS.len()).collect()
        });
        let start = mapping.start()?;
        let size = mapping.end()?.0.wrapping_sub(start.0);
        let offset = mapping.offset()?;
        let mapped = in_file.iter().filter_map(|&(in_file, function)| {
            let into = in_file.checked_sub(offset).filter(|&into| into < size)?;
            Some((start + into, function))
        });
        Ok(mapped.collect())
    }
}

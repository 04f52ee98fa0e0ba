//! What each read and write means for flags: it may bring a new one, or be a hop of a known one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use reprise_flow::pieces::{self, Piece};
use reprise_pass::files::FileUse;
use reprise_pass::structures::{File, Opened, TaskStruct};
use reprise_pass::syscalls::{Io, Move};
use reprise_pass::{Fault, Guest, Memory, SystemCall};

use super::Services;
use super::exposure::BLOCK;
use super::flags::{self, FlagId};
use super::journey::{Hop, JourneyId};
use super::labels::{Labelled, read};
use super::send::address_in;
use crate::site::Site;
use crate::traffic::{Peer, Transfer, filled_before_fault};

const EFAULT: i64 = -14;
/// So much of a write is looked at as it begins. A long buffer may be offered again and again.
/// Labels go with the rest too, and its reader looks at all that it gets.
const WRITE_BUDGET: u64 = 256 << 10;

impl Services {
    /// Takes a call that has just been made.
    pub(super) fn note_made(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &Memory,
    ) -> Result<(), Fault> {
        match Io::of(call, guest) {
            Some(Io::Move(moved)) if !moved.inward => self.note_write(call, guest, memory, &moved),
            Some(Io::Relay { from, to, end, .. }) => {
                self.note_relay(call, memory.current()?, [from, to], end)
            }
            _ => Ok(()),
        }
    }

    fn note_write(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &Memory,
        moved: &Move,
    ) -> Result<(), Fault> {
        let buffer = pieces::in_buffers(guest, &moved.buffers, WRITE_BUDGET);
        self.labels
            .label_matches(guest, &buffer, &mut self.search, false);
        self.label_compressed(call, guest, moved.fd, &buffer);
        let travellers = travellers(&self.labels.labelled(&buffer));
        let task = memory.current()?;
        if !travellers.is_empty()
            && let Some(file) = task.file(moved.fd)?
        {
            let hop = self.hop(Site::of(call), task, file, true)?;
            for ((flag, journey), offset) in travellers {
                self.journeys
                    .write(flag, journey, &hop, address_in(&moved.buffers, offset));
            }
        }
        Ok(())
    }

    /// A relay from a file is both a read and a write, though no flag enters the process.
    ///
    /// It is noted as it begins, since the reader of a pipe may run before it returns. A flag that
    /// it fetches from the disk has labels only by then, and so has a copy in another file.
    fn note_relay(
        &mut self,
        call: &SystemCall,
        task: TaskStruct,
        [from, to]: [u32; 2],
        offset: Option<u64>,
    ) -> Result<(), Fault> {
        let (Some(source), Some(target)) = (task.file(from)?, task.file(to)?) else {
            return Ok(());
        };
        let inode = source.inode()?;
        if !self.labels.is_live() || !inode.is_regular()? {
            return Ok(());
        }
        let in_file = |file: File, offsets| {
            let cached = pieces::in_file(file.inode()?, offsets)?;
            Ok::<_, Fault>(travellers(&self.labels.labelled(&cached)))
        };
        let position = offset.map_or_else(|| source.position(), Ok)?;
        let before = |end: u64, length: i64| end.saturating_sub(length as u64)..end;
        let travellers = match (call.result, target.inode()?.is_regular()?) {
            (None, true) => return Ok(()),
            // The kernel's read of a flag's own file is about to begin a new journey.
            (None, false) if self.files.contains(inode.id()?) => return Ok(()),
            (Some(length), true) => in_file(target, before(target.position()?, length))?,
            (None, false) => {
                let end = position.saturating_add(WRITE_BUDGET);
                in_file(source, position..end.min(inode.size()?))?
            }
            (Some(length), false) => {
                let mut fetched = in_file(source, before(position, length))?;
                fetched.retain(|&(_, journey), _| journey == 0);
                fetched
            }
        };
        if !travellers.is_empty() {
            let read = self.hop(Site::of(call), task, source, false)?;
            let write = self.hop(Site::of(call), task, target, true)?;
            for (flag, journey) in travellers.into_keys() {
                self.journeys.relay(flag, journey, &read, &write);
            }
        }
        Ok(())
    }

    /// If a write completes a flag in bzip2 or xz, its bytes get the labels that the compressor dropped.
    fn label_compressed(&mut self, call: &SystemCall, guest: &Guest, fd: u32, buffer: &[Piece]) {
        let pid = call.task.as_ref().map(|task| task.pid);
        let Some((&pid, &journey)) = pid.and_then(|pid| self.readers.get_key_value(&pid)) else {
            return;
        };
        let (start, flags) =
            self.compressed
                .write((pid, fd), &read(guest, buffer), &mut self.search);
        let labels = flags.into_iter().flat_map(|flag| {
            let offsets = self.search.flags.get(flag).offsets();
            (0..offsets).map(move |offset| flags::label(flag, offset, offsets, journey))
        });
        for labelled in (start as u64..).zip(labels) {
            self.labels.set(guest, buffer, labelled);
        }
    }

    /// Takes a call that is over.
    pub(super) fn note_returned(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &Memory,
    ) -> Result<(), Fault> {
        let (Some(result), Some(_)) = (call.result, &call.task) else {
            return Ok(());
        };
        let task = memory.current()?;
        if let Some(mut messages) = Io::batch(call, guest) {
            return messages
                .try_for_each(|(moved, length)| self.note_move(call, guest, task, moved, length));
        }
        match (Io::of(call, guest), result) {
            (Some(Io::Move(moved)), 1..) => {
                self.note_move(call, guest, task, moved, result as u64)?;
            }
            (Some(Io::Move(mut moved)), EFAULT) if moved.inward => {
                let first = moved.buffers.first();
                let filled = first.map_or(0..0, |buffer| filled_before_fault(buffer, guest));
                moved.peeks = true;
                self.note_move(call, guest, task, moved, filled.end - filled.start)?;
            }
            (Some(Io::Relay { from, to, end, .. }), 1..) => {
                self.note_relay(call, task, [from, to], end)?;
                self.note_used(task, to, Some(result as u64))?;
            }
            (Some(Io::Open { .. }), 0..) => self.note_used(task, result as u32, None)?,
            (None, 0) => self
                .files
                .follow_names(call, guest, memory, &mut self.search.values),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn note_file_use(
        &mut self,
        used: FileUse,
        guest: &Guest,
        memory: &Memory,
    ) -> Result<(), Fault> {
        match used {
            FileUse::Read(file) => self.note_reading(file, false, memory.current()?, guest),
            FileUse::Map(file) => self.note_reading(file, true, memory.current()?, guest),
            FileUse::Name(inode, paths) => {
                self.files.renamed(inode, paths, &mut self.search.values)
            }
        }
    }

    /// If a file that is about to be read or mapped holds flags, their journeys begin here.
    fn note_reading(
        &mut self,
        file: File,
        is_mapped: bool,
        task: TaskStruct,
        guest: &Guest,
    ) -> Result<(), Fault> {
        if !self.files.used(file, task, None, &mut self.search.values)? {
            return Ok(());
        }
        let inode = file.inode()?;
        if is_mapped {
            self.files.note_mapped(inode)?;
        }
        let hop = self.hop(self.site(task, guest), task, file, false)?;
        let journey = self.journeys.extend(0, &hop, None);
        self.files
            .get(inode.id()?)
            .label(inode, journey, guest, &mut self.labels, &mut self.search)
    }

    fn note_used(&mut self, task: TaskStruct, fd: u32, written: Option<u64>) -> Result<(), Fault> {
        if !self.files.is_empty()
            && let Some(file) = task.file(fd)?
        {
            self.files
                .used(file, task, written, &mut self.search.values)?;
        }
        Ok(())
    }

    fn note_move(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        task: TaskStruct,
        moved: Move,
        length: u64,
    ) -> Result<(), Fault> {
        let Some(file) = task.file(moved.fd)? else {
            return Ok(());
        };
        let is_regular = file.inode()?.is_regular()?;
        if moved.inward {
            let buffer = pieces::in_buffers(guest, &moved.buffers, length);
            self.labels.label_matches(
                guest,
                &buffer,
                &mut self.search,
                !is_regular && is_socket(task, file)?,
            );
            self.note_arrivals(call, guest, (task, file), &moved, &buffer)?;
        } else {
            self.files
                .used(file, task, Some(length), &mut self.search.values)?;
        }
        let mut peer = Peer::Local;
        if !is_regular
            && let Opened::Socket(_, socket) = task.opened(file)?
            && let Some(state) = self.sockets.get(file.inode()?, &socket)?
        {
            peer = Peer::Connection(Rc::clone(&state.identity.name), state.received);
            if moved.inward && !moved.peeks {
                state.received += length;
            }
        }
        self.log_transfers(call, guest, &moved, length, peer);
        Ok(())
    }

    /// Gives the flags that a read has brought their new journeys.
    fn note_arrivals(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        (task, file): (TaskStruct, File),
        moved: &Move,
        buffer: &[Piece],
    ) -> Result<(), Fault> {
        let labelled = self.labels.labelled(buffer);
        let travellers = travellers(&labelled);
        if travellers.is_empty() {
            return Ok(());
        }
        let hop = self.hop(Site::of(call), task, file, false)?;
        let go_on = |((flag, journey), offset)| {
            let address = address_in(&moved.buffers, offset);
            (
                (flag, journey),
                self.journeys.read(flag, journey, &hop, address),
            )
        };
        let next = BTreeMap::from_iter(travellers.into_iter().map(go_on));
        if let (Some(pid), Some(&journey)) = (hop.site.pid(), next.values().max()) {
            self.readers.insert(pid, journey);
        }
        for (offset, label) in labelled {
            if let Some(&journey) = next.get(&(label.flag(), label.journey())) {
                self.labels
                    .set(guest, buffer, (offset, label.with_journey(journey)));
            }
        }
        Ok(())
    }

    fn hop(
        &self,
        site: Site,
        task: TaskStruct,
        file: File,
        is_write: bool,
    ) -> Result<Rc<Hop>, Fault> {
        let thread = task.describe()?;
        let inode = file.inode()?;
        let id = inode.is_regular()?.then(|| inode.id()).transpose()?;
        Ok(Rc::new(Hop {
            site,
            program: task.leader()?.describe()?.comm,
            is_write,
            channel: match task.opened(file)? {
                Opened::Socket(_, socket) => socket.to_string(),
                other => other.to_string(),
            },
            file: id,
            is_flag_file: id.is_some() && !is_write,
            address: None,
            born: self.born_at(thread.pid),
            request: self.requests.of_thread(thread.tid).cloned(),
        }))
    }

    /// Logs the bytes that a call has moved, so that an explanation can follow them.
    fn log_transfers(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        moved: &Move,
        length: u64,
        mut peer: Peer,
    ) {
        for (buffer, room) in filled(&moved.buffers, length)
            .into_iter()
            .zip(&moved.buffers)
        {
            let length = buffer.end - buffer.start;
            if length > 0 {
                let asked = room.end - room.start;
                let transfer =
                    Transfer::new(call, guest, moved.inward, buffer, asked, peer.clone());
                self.incidents.traffic.log(transfer);
            }
            if let Peer::Connection(_, offset) = &mut peer {
                *offset += length;
            }
        }
    }
}

fn is_socket(task: TaskStruct, file: File) -> Result<bool, Fault> {
    Ok(matches!(task.opened(file)?, Opened::Socket(..)))
}

/// The flags among labelled bytes, each with its journey and the offset where it begins. A
/// checksum is none.
fn travellers(labelled: &[Labelled]) -> BTreeMap<(FlagId, JourneyId), u64> {
    let mut travellers = BTreeMap::new();
    for &(offset, label) in labelled {
        if label.offsets().len() <= BLOCK {
            travellers
                .entry((label.flag(), label.journey()))
                .or_insert(offset);
        }
    }
    travellers
}

/// The part of each buffer that the first `length` bytes take.
fn filled(buffers: &[Range<u64>], mut length: u64) -> Vec<Range<u64>> {
    let fill = |buffer: &Range<u64>| {
        let part = length.min(buffer.end - buffer.start);
        length -= part;
        buffer.start..buffer.start + part
    };
    buffers.iter().map(fill).collect()
}

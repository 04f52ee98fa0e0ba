//! What each system call means for files and sockets.

use std::ops::Range;
use std::rc::Rc;

use reprise_pass::structures::{Inode, Opened, Sock, Socket, TaskStruct};
use reprise_pass::syscalls::{Io, Move};
use reprise_pass::{Fault, Finding, Findings, Guest, SystemCall, VirtAddr};

use super::Services;
use super::files::RegularFile;
use super::send::SendRequest;
use super::sockets::{OpenSocket, REQUEST_SAMPLE};
use crate::explain::Opening;
use crate::site::Site;
use crate::traffic::{Peer, Transfer, filled_before_fault, pieces};

const EFAULT: i64 = -14;

/// Where the bytes of a send come from.
struct Source {
    buffers: Vec<Range<u64>>,
    opening: Option<Opening>,
    is_flag_file: bool,
}

impl Services {
    /// The kernel's socket layer has been asked to send.
    pub(super) fn begin_send(
        &mut self,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(());
        };
        if let Some(flag) = &mut self.files.flag {
            flag.refresh(&memory, &mut self.search.values);
        }
        let task = memory.current()?;
        let inode = Inode::of_socket(&memory, VirtAddr(guest.argument(0)))?;
        let sock = Sock::of(inode)?;
        let socket = sock.describe()?;
        let open = self.sends.call_of(task.address);
        let io = open.and_then(|open| {
            let message = Io::message(&open.call, guest, open.count);
            message.map(Io::Move).or_else(|| Io::of(&open.call, guest))
        });
        // The kernel sends a file a few pages at a time.
        if matches!(io, Some(Io::Relay { .. })) && open.is_some_and(|open| open.send.is_some()) {
            return Ok(());
        }
        let site = match open {
            Some(open) => Site::of(&open.call),
            None => Site::new(guest.at, VirtAddr(guest.cpu.rip), guest),
        };
        if let Some(interface) = sock.virtual_interface()?
            && self.warned.insert("send-unseen")
        {
            let message = format!(
                "bytes that are sent through the interface {interface} are not searched for flags, \
                 unless they go on to the card as they are"
            );
            let finding = Finding::unchecked("send-unseen", site.at, message);
            findings.report(finding.of(site.task.as_ref()));
        }

        let placement = match socket {
            Socket::Internet {
                protocol: Socket::TCP,
                ..
            } if sock.is_stream()? => self.tracker.place(&socket, sock.next_sequence()?),
            _ => None,
        };
        let pid = task.describe()?.pid;
        let source = self.source_of(io, task, pid, inode)?;
        let Some(state) = self.sockets.get(inode, &socket)? else {
            return Ok(());
        };
        state.is_answered = true;
        let send = Rc::new(SendRequest {
            site,
            born: self.files.process(pid).born,
            socket: Rc::clone(&state.identity),
            request: state.request.clone(),
            buffers: source.buffers,
            opening: source.opening,
            is_of_flag_file: source.is_flag_file,
            placement,
            is_placed: placement.is_some().into(),
            has_leaked: false.into(),
        });
        self.sends.add(task.address, &send);
        self.outgoing.queue(send);
        Ok(())
    }

    /// `io` is what the thread's call does. A send on another socket than that names is io_uring's.
    fn source_of(
        &mut self,
        io: Option<Io>,
        task: TaskStruct,
        pid: u32,
        socket: Inode,
    ) -> Result<Source, Fault> {
        let is_socket = |fd| match task.file(fd)? {
            Some(file) => Ok::<_, Fault>(file.inode()?.address == socket.address),
            None => Ok(false),
        };
        let mut source = Source {
            buffers: Vec::new(),
            opening: self.files.process(pid).opening.clone(),
            is_flag_file: false,
        };
        match io {
            Some(Io::Move(moved)) if !moved.inward && is_socket(moved.fd)? => {
                source.buffers = moved.buffers;
            }
            Some(Io::Relay { from, to, .. }) if is_socket(to)? => {
                if let Some(file) = RegularFile::of(from, task)? {
                    source.is_flag_file = self.files.is_flag(file, None, &mut self.search)?;
                    let earlier = source.opening.filter(|_| source.is_flag_file);
                    source.opening = self.files.opening_of(file)?.or(earlier);
                }
            }
            _ => {}
        }
        Ok(source)
    }

    /// Takes a call that is over.
    pub(super) fn note_returned(&mut self, call: &SystemCall, guest: &Guest) -> Result<(), Fault> {
        let (Some(result), Some(_), Some(memory)) = (call.result, &call.task, guest.memory())
        else {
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
            (Some(Io::Relay { from, to, .. }), 1..) => {
                for (fd, written) in [(to, Some(result as u64)), (from, None)] {
                    if let Some(file) = RegularFile::of(fd, task)? {
                        self.files.is_flag(file, written, &mut self.search)?;
                    }
                }
            }
            (Some(Io::Open { path }), 0..) => {
                if let Some(file) = RegularFile::of(result as u32, task)? {
                    self.files
                        .open(file, call, path, guest, &memory, &mut self.search)?;
                }
            }
            (Some(Io::Map { fd }), 0..) => {
                if let Some(file) = RegularFile::of(fd, task)? {
                    self.files.map(file, &mut self.search)?;
                }
            }
            (None, 0) if let Some(flag) = &mut self.files.flag => {
                flag.follow_names(call, guest, &memory, &mut self.search.values);
            }
            _ => {}
        }
        Ok(())
    }

    /// Logs the bytes that a call has moved, so that an explanation can follow them.
    fn note_move(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        task: TaskStruct,
        moved: Move,
        length: u64,
    ) -> Result<(), Fault> {
        let filled = filled(&moved.buffers, length);
        let mut peer = Peer::Local;
        if let Some(file) = RegularFile::of(moved.fd, task)? {
            match moved.inward {
                true => self.files.read(file, &filled, guest, &mut self.search)?,
                false => _ = self.files.is_flag(file, Some(length), &mut self.search)?,
            }
        } else if let Some(file) = task.file(moved.fd)?
            && let Opened::Socket(_, socket) = task.opened(file)?
            && let Some(state) = self.sockets.get(file.inode()?, &socket)?
        {
            peer = Peer::Connection(Rc::clone(&state.identity.name), state.received);
            if moved.inward && !moved.peeks {
                note_read(state, &filled, guest);
            }
        }
        for (buffer, room) in filled.into_iter().zip(&moved.buffers) {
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
        Ok(())
    }
}

fn note_read(socket: &mut OpenSocket, buffers: &[Range<u64>], guest: &Guest) {
    if std::mem::take(&mut socket.is_answered) {
        socket.request.clear();
        socket.has_relayed = false;
    }
    for buffer in buffers {
        let length = buffer.end - buffer.start;
        let sample = length.min((REQUEST_SAMPLE - socket.request.len()) as u64);
        let sample = buffer.start..buffer.start + sample;
        socket.request.extend(pieces(&sample, guest).flatten());
        socket.received += length;
    }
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

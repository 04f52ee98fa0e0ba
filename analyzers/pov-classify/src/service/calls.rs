//! What each system call that has returned means for files and connections.

use std::ops::Range;

use reprise_pass::structures::{Inode, TaskStruct};
use reprise_pass::syscalls::{Io, Move};
use reprise_pass::{Fault, Findings, Guest, Memory, SystemCall};

use super::Services;
use super::connections::{Connection, REQUEST_SAMPLE};
use super::files::Used;
use super::send::Sending;
use crate::control::callers;
use crate::site::Site;
use crate::traffic::{PIECE, Peer, Transfer, filled_before_fault, pieces};

const EFAULT: i64 = -14;

/// A call that has just returned, and its task.
#[derive(Clone, Copy)]
pub struct Returned<'a> {
    pub call: &'a SystemCall,
    pub pid: u32,
    pub task: TaskStruct<'a>,
    pub guest: &'a Guest<'a>,
    pub memory: &'a Memory<'a>,
}

impl Services {
    /// Says whether all that the call may have sent on an Internet socket has been dealt with.
    pub(super) fn returned(
        &mut self,
        returned: Returned,
        result: i64,
        findings: &mut Findings,
    ) -> Result<bool, Fault> {
        let Returned {
            call,
            task,
            guest,
            memory,
            ..
        } = returned;
        if let Some(messages) = Io::batch(call, guest) {
            let mut is_read = true;
            for (moved, length) in messages {
                is_read &= self.moved(returned, moved, length, findings)?;
            }
            return Ok(is_read);
        }
        match (Io::of(call, guest), result) {
            (Some(Io::Move(moved)), 1..) => {
                return self.moved(returned, moved, result as u64, findings);
            }
            (Some(Io::Move(moved)), EFAULT) if moved.inward => {
                let filled = moved
                    .buffers
                    .first()
                    .map_or(0..0, |buffer| filled_before_fault(buffer, guest));
                self.moved(
                    returned,
                    Move {
                        peeks: true,
                        ..moved
                    },
                    filled.end - filled.start,
                    findings,
                )?;
            }
            (Some(Io::Relay { from, to, end }), 1..) => {
                return self.relayed(returned, [from, to], end, result as u64, findings);
            }
            (Some(Io::Move(_) | Io::Relay { .. }), _) => return Ok(true),
            (Some(Io::Open { path }), 0..) => {
                if let Some(used) = Used::of(result as u32, task)? {
                    self.files.open(used, path, returned, &mut self.search)?;
                }
            }
            (Some(Io::Map { fd }), 0..) => {
                Used::of(fd, task)?
                    .map_or(Ok(()), |used| self.files.map(used, &mut self.search))?;
            }
            (None, 0) if let Some(flag) = &mut self.files.flag => {
                flag.follow_names(call, guest, memory, &mut self.search.values);
            }
            _ => {}
        }
        Ok(false)
    }

    /// Logs the bytes that a call has moved, and looks for flags in them. Says whether they were a
    /// connection's.
    fn moved(
        &mut self,
        returned: Returned,
        moved: Move,
        length: u64,
        findings: &mut Findings,
    ) -> Result<bool, Fault> {
        let Returned {
            call, task, guest, ..
        } = returned;
        let filled = filled(&moved.buffers, length);
        let mut received = None;
        if let Some(used) = Used::of(moved.fd, task)? {
            match moved.inward {
                true => self.files.read(used, &filled, guest, &mut self.search)?,
                false => _ = self.files.is_flag(used, Some(length), &mut self.search)?,
            }
        } else if let Some((address, mut connection)) = self.connection(moved.fd, task)? {
            received = Some((connection.name.clone(), connection.received));
            if !moved.inward {
                self.send(returned, &filled, &mut connection, findings);
            } else if !moved.peeks {
                self.receive(&filled, &mut connection, guest, findings);
            }
            self.connections.put(address, connection);
        }
        for (buffer, room) in filled
            .into_iter()
            .zip(&moved.buffers)
            .filter(|(buffer, _)| !buffer.is_empty())
        {
            let peer = received
                .clone()
                .map_or(Peer::Local, |(name, offset)| Peer::Connection(name, offset));
            received
                .iter_mut()
                .for_each(|(_, offset)| *offset += buffer.end - buffer.start);
            self.incidents.traffic.log(Transfer::new(
                call,
                guest,
                moved.inward,
                buffer,
                room.end - room.start,
                peer,
            ));
        }
        Ok(received.is_some())
    }

    fn receive(
        &mut self,
        buffers: &[Range<u64>],
        connection: &mut Connection,
        guest: &Guest,
        findings: &mut Findings,
    ) {
        if std::mem::take(&mut connection.is_answered) {
            self.detector(findings).end_message(connection);
            connection.request.clear();
            connection.has_relayed = false;
        }
        for buffer in buffers {
            let length = buffer.end - buffer.start;
            let sample = length.min((REQUEST_SAMPLE - connection.request.len()) as u64);
            connection
                .request
                .extend(pieces(&(buffer.start..buffer.start + sample), guest).flatten());
            connection.received += length;
        }
    }

    fn send(
        &mut self,
        returned: Returned,
        buffers: &[Range<u64>],
        connection: &mut Connection,
        findings: &mut Findings,
    ) {
        let Returned { call, guest, .. } = returned;
        let mut send = Sending {
            buffers: buffers.into(),
            ..self.begin_send(returned, connection)
        };
        let mut detector = self.detector(findings);
        for piece in buffers.iter().flat_map(|buffer| pieces(buffer, guest)) {
            detector.piece(&mut send, connection, &piece, guest);
        }
        let is_whole = send.span.end - send.span.start
            == buffers.iter().map(|it| it.end - it.start).sum::<u64>();
        detector.end(send, connection, guest);
        if !is_whole {
            self.report_unsearched(
                "from memory that could no longer be read",
                call.at,
                call.task.as_ref(),
                findings,
            );
        }
    }

    fn relayed(
        &mut self,
        returned: Returned,
        [from, to]: [u32; 2],
        end: Option<u64>,
        length: u64,
        findings: &mut Findings,
    ) -> Result<bool, Fault> {
        let Returned { call, task, .. } = returned;
        if let Some(target) = Used::of(to, task)? {
            self.files.is_flag(target, Some(length), &mut self.search)?;
        }
        let source = Used::of(from, task)?;
        let is_flag = source.map_or(Ok(false), |source| {
            self.files.is_flag(source, None, &mut self.search)
        })?;
        let Some((address, mut connection)) = self.connection(to, task)? else {
            return Ok(false);
        };
        let outcome = match source {
            Some(source) => end
                .map_or_else(|| source.file.position(), Ok)
                .and_then(|end| {
                    self.send_file(
                        returned,
                        source,
                        end.saturating_sub(length)..end,
                        is_flag,
                        &mut connection,
                        findings,
                    )
                }),
            None => {
                self.report_unsearched(
                    "by a splice from a pipe or a device",
                    call.at,
                    call.task.as_ref(),
                    findings,
                );
                Ok(())
            }
        };
        self.connections.put(address, connection);
        outcome.map(|()| true)
    }

    fn send_file(
        &mut self,
        returned: Returned,
        source: Used,
        part: Range<u64>,
        is_flag: bool,
        connection: &mut Connection,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let guest = returned.guest;
        let inode = source.file.inode()?;
        let mut send = self.begin_send(returned, connection);
        send.opening = self
            .files
            .opening_of(source)?
            .or(send.opening.filter(|_| is_flag));
        let mut detector = self.detector(findings);
        let outcome = file_pieces(inode, part).try_for_each(|piece| {
            piece.map(|piece| detector.piece(&mut send, connection, &piece, guest))
        });
        // Any part of the flag's file is a leak, though it holds no whole value.
        let mut partial = is_flag.then(|| Sending {
            callers: Some(callers(guest)),
            ..send.clone()
        });
        let has_leaked = detector.end(send, connection, guest);
        if let Some(send) = partial
            .as_mut()
            .filter(|_| !has_leaked && !connection.has_relayed)
        {
            detector.leak(None, send, connection);
        }
        connection.has_relayed |= is_flag;
        outcome
    }

    fn begin_send(&mut self, returned: Returned, connection: &Connection) -> Sending {
        if let Some(flag) = &mut self.files.flag {
            flag.refresh(returned.memory, &mut self.search.values);
        }
        let process = self.files.process(returned.pid);
        Sending {
            site: Site::of(returned.call),
            born: process.born,
            span: connection.stream.sent()..connection.stream.sent(),
            buffers: Vec::new(),
            opening: process.opening.clone(),
            callers: None,
            has_leaked: false,
        }
    }
}

/// The part of each buffer that the first `length` bytes take.
pub fn filled(buffers: &[Range<u64>], mut length: u64) -> Vec<Range<u64>> {
    let fill = |buffer: &Range<u64>| {
        let part = length.min(buffer.end - buffer.start);
        length -= part;
        buffer.start..buffer.start + part
    };
    buffers.iter().map(fill).collect()
}

pub fn file_pieces(inode: Inode, part: Range<u64>) -> impl Iterator<Item = Result<Vec<u8>, Fault>> {
    part.clone().step_by(PIECE as usize).map(move |start| {
        let mut piece = vec![0; PIECE.min(part.end - start) as usize];
        inode.read(start, &mut piece).map(|()| piece)
    })
}

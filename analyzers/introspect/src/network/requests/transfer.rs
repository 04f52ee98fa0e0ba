//! Carrying work through one call that reads, writes or accepts.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use reprise_pc::VirtAddr;

use super::action::{Read, Sender};
use super::queues::Queues;
use super::recent::Recent;
use super::request::Work;
use super::sessions::{CLIENT, SERVER, Sessions, Start};
use super::text::{Arrival, TEXT_SHOWN};
use super::worker::{Worker, Writing};
use crate::network::openssl::End;
use crate::network::{Connection, Protocol, Tracker};
use crate::structures::{Endpoint, Sock, Socket};
use crate::syscalls::Io;
use crate::{Abi, Guest, Memory, Result, SystemCall};

/// All that work can pass through.
#[derive(Default)]
pub struct Channels {
    pub sessions: Sessions,
    queues: Queues,
    /// Whom each eventfd was last written for.
    events: Recent<VirtAddr, Work>,
}

/// One call of the running thread.
pub struct Transfer<'a> {
    pub channels: &'a mut Channels,
    pub worker: Worker<'a>,
    pub call: &'a SystemCall,
    pub guest: &'a Guest<'a>,
    pub memory: &'a Memory<'a>,
    pub tracker: &'a Tracker,
    /// The encrypted connection that it has read from.
    pub encrypted: Option<End>,
}

impl<'a> Transfer<'a> {
    fn endpoint(&self, fd: u32) -> Result<Option<Endpoint<'a>>> {
        match self.memory.current()?.file(fd)? {
            Some(file) => file.endpoint(),
            None => Ok(None),
        }
    }

    /// The connection of a socket that has a peer, and the side that the socket is.
    fn connection(
        &mut self,
        sock: Sock,
        socket: &Socket,
    ) -> Result<Option<(Cow<'a, Connection>, usize)>> {
        let Some((connection, side)) = self.tracker.of_socket(socket) else {
            return Ok(None);
        };
        let is_server = connection.is_partial.then(|| sock.is_accepted());
        let sessions = &mut self.channels.sessions;
        Ok(Some(sessions.orient(
            connection,
            side,
            is_server.transpose()?,
        )))
    }

    /// Whether a descriptor is a socket.
    pub fn is_socket(&self, fd: u32) -> Result<bool> {
        let endpoint = self.endpoint(fd)?;
        Ok(matches!(
            endpoint,
            Some(Endpoint::Unix(_) | Endpoint::Internet(_))
        ))
    }

    pub fn accepted(&mut self, fd: u32) -> Result<()> {
        let work = match self.endpoint(fd)? {
            Some(Endpoint::Internet(sock)) => match self.tracker.of_socket(&sock.describe()?) {
                Some((connection, _)) => self.channels.sessions.question(connection.session),
                None => Work::None,
            },
            Some(Endpoint::Unix(end)) => {
                self.channels.queues.accept(end.address);
                Work::None
            }
            _ => return Ok(()),
        };
        self.worker.read(work, true);
        Ok(())
    }

    /// The thread has read `length` bytes. If `is_ahead`, it is only about to.
    pub fn read(&mut self, read: Read, length: u64, is_ahead: bool) -> Result<()> {
        let peeks = read.peeks || is_ahead;
        match self.endpoint(read.fd)? {
            Some(Endpoint::Pipe(pipe)) if !(is_ahead && pipe.is_empty()?) => {
                self.read_queue(pipe.address, length, peeks, false);
            }
            Some(Endpoint::Unix(end)) if !(is_ahead && end.is_empty()?) => {
                self.read_queue(end.address, length, peeks, end.is_server()?);
                if end.is_server()? && end.is_stream()? {
                    let question = self.channels.queues.await_reply(end.address);
                    self.worker.process.note_unanswered(question);
                }
            }
            Some(Endpoint::Internet(sock)) => self.receive(sock, read.sender, length, peeks)?,
            Some(Endpoint::EventFd(file)) => {
                let waker = std::mem::take(self.channels.events.entry(file));
                self.worker.woken(waker);
            }
            _ => {}
        }
        Ok(())
    }

    fn read_queue(&mut self, queue: VirtAddr, length: u64, peeks: bool, is_server: bool) {
        let queues = &mut self.channels.queues;
        let work = queues.read(queue, length, peeks);
        // What a process writes to itself is a wake-up or a lock's token, which may be old.
        if !is_server && queues.was_written_by(queue, self.worker.thread.pid) {
            self.worker.woken(work);
        } else {
            self.worker.read(work, is_server);
        }
    }

    fn receive(&mut self, sock: Sock, sender: Sender, length: u64, peeks: bool) -> Result<()> {
        let socket = sock.describe()?;
        let Some((connection, side)) = self.connection(sock, &socket)? else {
            if let Some(session) = self.session_of_datagram(&socket, sender) {
                let work = self.channels.sessions.question(session);
                self.note_arrival(&work, session, &socket, length);
                self.worker.read(work, true);
            }
            return Ok(());
        };
        let sessions = &mut self.channels.sessions;
        let work = match connection.protocol {
            Protocol::Tcp => {
                let next = self.tracker.received_offset(&socket, sock.next_unread()?);
                let next = next.unwrap_or(0).max(0) as u64;
                let start = if peeks {
                    next
                } else {
                    next.saturating_sub(length)
                };
                sessions.read(&connection, side, start..start.saturating_add(length))
            }
            _ if side == SERVER => sessions.question(connection.session),
            _ => Work::None,
        };
        if let Some(request) = work.request().filter(|it| it.session == connection.session) {
            request.reader.set(Some(self.worker.thread.pid));
        }
        if side == SERVER && connection.protocol == Protocol::Tcp {
            let question = sessions.await_reply(connection.session);
            self.worker.process.note_unanswered(question);
        }
        let is_encrypted = sessions.is_encrypted(connection.session);
        self.note_arrival(&work, connection.session, &socket, length);
        self.worker.read(work, side == SERVER);
        self.encrypted = is_encrypted.then_some(End {
            socket,
            session: connection.session,
            side,
        });
        Ok(())
    }

    /// The call has read `length` bytes of a session, which are for `work`.
    fn note_arrival(&self, work: &Work, session: u64, socket: &Socket, length: u64) {
        // What OpenSSL decrypts arrives when that returns.
        if let Some(request) = work.request().filter(|it| it.session == session)
            && request.is_encrypted() == self.channels.sessions.is_encrypted(session)
            && let Some(task) = &self.call.task
            && let Some(Io::Move(moved)) = Io::of(self.call, self.guest)
        {
            request.text.arrive(Arrival {
                at: self.guest.at,
                task: task.clone(),
                socket: Some(socket.clone()),
                is_decrypted: false,
                buffers: moved.buffers,
                length,
                peeks: moved.peeks,
            });
        }
    }

    /// The session of the datagram that a socket without a peer has just received.
    fn session_of_datagram(&self, socket: &Socket, sender: Sender) -> Option<u64> {
        use linux_raw_sys::net::{AF_INET, AF_INET6};
        let &Socket::Internet {
            protocol: Socket::UDP,
            local,
            ..
        } = socket
        else {
            return None;
        };
        let width = if self.call.abi == Abi::I386 { 4 } else { 8 };
        let address = match sender {
            Sender::Nowhere => return None,
            Sender::At(address) => address,
            Sender::InMessage(header) => VirtAddr(self.guest.user_word(header, width)),
        };
        let mut name = [0; 24];
        self.guest.read_user(address, &mut name);
        let ip = match u16::from_le_bytes([name[0], name[1]]).into() {
            AF_INET => IpAddr::from(*name[4..].first_chunk::<4>()?),
            AF_INET6 => IpAddr::from(*name.last_chunk::<16>()?).to_canonical(),
            _ => return None,
        };
        let client = SocketAddr::new(ip, u16::from_be_bytes([name[2], name[3]]));
        self.channels.sessions.of_datagram(client, local.port())
    }

    pub fn begin_write(&mut self, fd: u32) -> Result<()> {
        let mut writing = Writing::default();
        let mut client_socket = None;
        let pid = self.worker.thread.pid;
        match self.endpoint(fd)? {
            Some(Endpoint::Pipe(pipe)) => {
                let work = self.worker.work().clone();
                let queues = &mut self.channels.queues;
                queues.begin_write(pipe.address, pipe.is_empty()?, pid, work);
                writing.queue = Some(pipe.address);
            }
            Some(Endpoint::Unix(end)) => {
                let Some(peer) = end.peer()? else {
                    return Ok(());
                };
                if end.is_server()? {
                    self.worker.reply(self.channels.queues.answer(end.address));
                } else if peer.is_server()? && end.is_stream()? {
                    client_socket = Some(end.address);
                    self.worker.catch_up(&self.channels.sessions);
                }
                self.channels.queues.begin_write(
                    peer.address,
                    peer.is_empty()?,
                    pid,
                    self.worker.work().clone(),
                );
                writing.queue = Some(peer.address);
            }
            Some(Endpoint::Internet(sock)) => {
                client_socket = self.begin_send(sock)?.then_some(sock.address);
            }
            Some(Endpoint::EventFd(file)) => {
                *self.channels.events.entry(file) = self.worker.work().clone();
            }
            None => {}
        }
        // The servers behind the one that read a request forward nothing of the client's.
        if client_socket.is_some()
            && let Some(request) = self.worker.work().request()
            && request.reader.get() == Some(pid)
        {
            request.awaits_server.set(true);
            writing.forwarding_socket = client_socket.filter(|_| request.is_encrypted());
        }
        self.worker.thread.writing = writing;
        Ok(())
    }

    /// Says whether it is a client's, on a TCP connection of the loopback.
    fn begin_send(&mut self, sock: Sock) -> Result<bool> {
        let socket = sock.describe()?;
        let Some((connection, side)) = self.connection(sock, &socket)? else {
            return Ok(false);
        };
        let sessions = &mut self.channels.sessions;
        if side == SERVER {
            if !sessions.awaits_plain_reply(connection.session) {
                self.worker.reply(sessions.answer(connection.session));
            }
        } else if let Some(work) = sessions.connected_for(&connection) {
            self.worker.use_new_connection(work);
        }
        if connection.protocol != Protocol::Tcp || !connection.is_local && side == SERVER {
            return Ok(false);
        }
        let is_local_client = connection.is_local && side == CLIENT;
        if is_local_client {
            self.worker.catch_up(sessions);
        }
        let place = self.tracker.place(&socket, sock.next_sequence()?);
        let start = Start {
            at: self.call.at,
            time: self.guest.time(),
            // Without a place, the trace has yet to show a byte of this stream.
            offset: place.map_or(0, |it| it.offset.max(0) as u64),
        };
        sessions.write(&connection, side, start, self.worker.work().clone());
        Ok(is_local_client)
    }

    pub fn end_write(&mut self, length: u64) {
        let writing = std::mem::take(&mut self.worker.thread.writing);
        if let Some(queue) = writing.queue {
            self.channels.queues.end_write(queue, length);
        }
        if let Some(socket) = writing.forwarding_socket.filter(|_| length > 0)
            && let Some(request) = self.worker.thread.assignment.work.request()
            && let Some(Io::Move(moved)) = Io::of(self.call, self.guest)
        {
            let mut text = Vec::new();
            for buffer in &moved.buffers {
                let done = text.len();
                let room = length.min(TEXT_SHOWN as u64) - done as u64;
                text.resize(done + room.min(buffer.end - buffer.start) as usize, 0);
                self.guest
                    .read_user(VirtAddr(buffer.start), &mut text[done..]);
            }
            let Some(task) = self.call.task.clone() else {
                return;
            };
            let sent = Arrival {
                at: self.call.at,
                task,
                socket: None,
                is_decrypted: false,
                buffers: moved.buffers,
                length,
                peeks: false,
            };
            self.channels.sessions.forward(request, socket, &text, sent);
        }
    }
}

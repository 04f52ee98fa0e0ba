//! Dividing connections into requests, and following work through those of the loopback.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;

use reprise_pc::VirtAddr;

use super::marks::Marks;
use super::recent::Recent;
use super::request::{Job, Request, Stage, Work};
use super::text::{Arrival, Spent, Text};
use crate::network::{Connection, Delivery, Protocol};

/// The side of a connection that began it, and the other.
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

/// Where a request begins.
#[derive(Clone, Copy)]
pub struct Start {
    pub at: u64,
    pub time: u64,
    pub offset: u64,
}

/// Where the server of an encrypted connection last sent something on.
struct Forwarding {
    /// The `at` of the request that it worked for.
    request: u64,
    socket: VirtAddr,
    text: Rc<Text>,
}

#[derive(Default)]
struct Session {
    has_begun: bool,
    /// Whether the tracker has its sides the other way round.
    is_reversed: bool,
    /// Its latest request, unless its client now works for another.
    latest: Option<Rc<Request>>,
    /// Whom the bytes of each side are for.
    marks: [Marks; 2],
    /// How many bytes of each side have been delivered.
    delivered: [u64; 2],
    /// Whom a reply is for: the work that the server last read, or that the guest last wrote for on
    /// an outward connection.
    question: Work,
    /// The question of a local client, until the server replies. See [`Work::as_unanswered`].
    unanswered: Option<Rc<Work>>,
    /// Whether OpenSSL has given the server plain text, and been given none since.
    awaits_plain_reply: bool,
    /// Whether the calls of a local client have been seen, which then divide its requests.
    has_writer: bool,
    is_encrypted: bool,
    /// Whether OpenSSL has given its server plain text, which then divides its requests.
    is_decrypted: bool,
    /// Where the cipher text begins that has come since the server last read or wrote plain text.
    cipher_start: Option<Start>,
    is_opaque: Rc<Cell<bool>>,
    forwarding: Option<Forwarding>,
}

#[derive(Default)]
pub struct Sessions {
    sessions: Recent<u64, Session>,
    /// Those of UDP, by the client as the guest sees it and by the server's port.
    datagrams: Recent<(SocketAddr, u16), u64>,
    spent: Spent,
}

impl Session {
    fn begin_request(
        &mut self,
        connection: &Connection,
        start: Start,
        job: Option<Job>,
        spent: &Spent,
    ) -> Rc<Request> {
        let request = Rc::new(Request {
            session: connection.session,
            client: connection.client,
            server: connection.ends[SERVER],
            is_local: connection.is_local,
            job,
            at: start.at,
            time: start.time,
            offset: start.offset,
            text: Text::new(spent),
            is_encrypted: Cell::new(self.is_encrypted && !self.is_decrypted),
            forwarded: RefCell::default(),
            awaits_server: Cell::new(false),
            reader: Cell::new(None),
            stage: Cell::new(Stage::Unanswered),
            is_opaque: self.is_opaque.clone(),
        });
        self.replace_latest(Some(request.clone()));
        request
    }

    fn replace_latest(&mut self, request: Option<Rc<Request>>) {
        if let Some(earlier) = std::mem::replace(&mut self.latest, request) {
            earlier.advance(Stage::Over);
        }
    }

    /// The request that more bytes of the client belong to, unless they begin another.
    fn continued(&self) -> Option<Rc<Request>> {
        let latest = self.latest.clone().filter(|it| it.length() > 0)?;
        // Over HTTP/2, acknowledgments pass both ways between a request and its reply.
        let is_awaited = self.is_opaque.get() && latest.awaits_server.get();
        (latest.stage.get() == Stage::Unanswered || is_awaited).then_some(latest)
    }

    /// Finds or begins the request of the client's bytes from `start` on, and marks them.
    fn own_request(
        &mut self,
        connection: &Connection,
        start: Start,
        job: Option<Job>,
        spent: &Spent,
    ) -> Option<Rc<Request>> {
        let request = match self.is_decrypted {
            true => self.latest.clone(),
            false => self
                .continued()
                .or_else(|| Some(self.begin_request(connection, start, job, spent))),
        };
        let work = request.clone().map_or(Work::Unknown, Work::Request);
        self.marks[CLIENT].put(start.offset, work);
        request
    }

    fn note_encryption(&mut self, connection: &Connection, first_bytes: &[u8]) {
        if connection.protocol == Protocol::Tcp && begins_encryption(first_bytes) {
            self.is_encrypted = true;
            self.is_opaque.set(!takes_turns(first_bytes));
        }
    }
}

/// Whether these bytes begin a record of TLS, or a session of SSH.
fn begins_encryption(bytes: &[u8]) -> bool {
    matches!(bytes, [0x16 | 0x17, 3, 0..=4, ..]) || bytes.starts_with(b"SSH-2.0-")
}

/// Whether these bytes are a whole ClientHello that does not offer HTTP/2. Client and server are
/// then taken to speak in turn.
fn takes_turns(bytes: &[u8]) -> bool {
    let &[0x16, _, _, high, low, ref hello @ ..] = bytes else {
        return false;
    };
    hello.len() >= u16::from_be_bytes([high, low]).into()
        && !hello.windows(3).any(|name| name == b"\x02h2")
}

impl Sessions {
    pub fn latest(&self, session: u64) -> Option<&Rc<Request>> {
        self.sessions.get(session)?.latest.as_ref()
    }

    pub fn question(&self, session: u64) -> Work {
        let session = self.sessions.get(session);
        session.map(|it| it.question.clone()).unwrap_or_default()
    }

    pub fn is_encrypted(&self, session: u64) -> bool {
        self.sessions.get(session).is_some_and(|it| it.is_encrypted)
    }

    /// Whether OpenSSL has given the server a request, and been given no reply yet. What the server
    /// sends meanwhile is TLS's own, such as session tickets.
    pub fn awaits_plain_reply(&self, session: u64) -> bool {
        let session = self.sessions.get(session);
        session.is_some_and(|it| it.awaits_plain_reply)
    }

    /// The server has read a question. If that was asked for another connection's request, and must
    /// be kept until the reply, it is returned.
    pub fn await_reply(&mut self, session: u64) -> Option<&Rc<Work>> {
        let session = self.sessions.entry(session);
        let is_for_other = session.latest.is_none();
        session.unanswered = session.question.as_unanswered().filter(|_| is_for_other);
        session.unanswered.as_ref()
    }

    /// The server replies. Returns whom that is for.
    pub fn answer(&mut self, session: u64) -> Work {
        let session = self.sessions.entry(session);
        session.unanswered = None;
        session.question.clone()
    }

    /// The session of a datagram from this client to this port of the guest.
    pub fn of_datagram(&self, client: SocketAddr, port: u16) -> Option<u64> {
        self.datagrams.get((client, port)).copied()
    }

    /// Puts the client first. `is_server` says what the given side is, if that is known.
    pub fn orient<'c>(
        &mut self,
        connection: &'c Connection,
        side: usize,
        is_server: Option<bool>,
    ) -> (Cow<'c, Connection>, usize) {
        if connection.is_partial {
            let session = self.sessions.entry(connection.session);
            // Only the client of a published port has a true address beside the one that is seen.
            let is_reversed = match connection.client != connection.ends[0] {
                true => connection.is_outward,
                false => is_server == Some(side == CLIENT),
            };
            if is_reversed && !session.is_reversed {
                session.replace_latest(None);
                *session = Session {
                    has_begun: true,
                    is_reversed: true,
                    delivered: [session.delivered[1], session.delivered[0]],
                    ..Session::default()
                };
            }
            if session.is_reversed {
                return (Cow::Owned(connection.reversed()), 1 - side);
            }
        }
        (Cow::Borrowed(connection), side)
    }

    /// `sender` is the work of the thread that is connecting or sending. A SYN or a datagram of the
    /// guest's leaves within that call.
    pub fn deliver(&mut self, delivery: &Delivery, sender: &Work) {
        let (connection, side) = self.orient(delivery.connection, delivery.side, None);
        let connection = &*connection;
        if delivery.is_late || !matches!(connection.protocol, Protocol::Tcp | Protocol::Udp) {
            return;
        }
        let session = self.sessions.entry(connection.session);
        // A tracker that reads only headers counts the bytes and delivers none.
        let end = match delivery.data.len() {
            0 => connection.bytes[side],
            length => delivery.offset + length as u64,
        };
        let delivered = &mut session.delivered[side];
        let offset = match delivery.data {
            [] => *delivered,
            _ => delivery.offset,
        };
        let length = end.saturating_sub(offset);
        *delivered = end.max(*delivered);
        let start = Start {
            at: connection.at[1],
            time: connection.time[1],
            offset,
        };

        let is_first = !std::mem::replace(&mut session.has_begun, true);
        let is_datagram = connection.protocol == Protocol::Udp;
        let is_for_other = connection.is_outward || connection.is_local && sender.is_service();
        let job = sender.job().filter(|_| connection.is_local);
        if side == CLIENT && (is_first || is_datagram) && is_for_other {
            session.replace_latest(None);
            session.question = sender.clone();
        } else if side == CLIENT && length == 0 && is_first {
            let opening = session.begin_request(connection, start, job, &self.spent);
            session.question = Work::Request(opening);
        } else if side == CLIENT && length > 0 {
            if !session.is_encrypted && session.continued().is_none() {
                session.note_encryption(connection, delivery.data);
            }
            let request = if connection.is_outward {
                None
            } else if session.has_writer {
                let marked = session.marks[CLIENT].at(offset).and_then(Work::request);
                marked
                    .filter(|it| it.session == connection.session)
                    .cloned()
            } else {
                session.own_request(connection, start, job, &self.spent)
            };
            if session.is_decrypted {
                session.cipher_start.get_or_insert(start);
            } else if let Some(request) = request {
                request.is_encrypted.set(session.is_encrypted);
                request.text.append(delivery.data, length);
                if is_datagram {
                    session.question = Work::Request(request);
                }
            }
        } else if length > 0
            && !session.is_decrypted
            && let Some(latest) = &session.latest
        {
            latest.advance(Stage::Answered);
        }

        if is_datagram && side == CLIENT {
            let [client, server] = connection.ends;
            *self.datagrams.entry((client, server.port())) = connection.session;
        }
        if connection.has_ended() {
            session.unanswered = None;
            session.is_opaque.set(false);
            if let Some(latest) = &session.latest {
                latest.advance(Stage::Over);
            }
        }
    }

    /// The request in progress that a connection was made for, if its client has yet to write.
    pub fn connected_for(&self, connection: &Connection) -> Option<Work> {
        let session = self.sessions.get(connection.session)?;
        let request = session.question.request()?;
        (connection.bytes[CLIENT] == 0
            && request.session != connection.session
            && request.is_in_progress())
        .then(|| session.question.clone())
    }

    /// One side of a TCP connection begins to write for `work`.
    pub fn write(&mut self, connection: &Connection, side: usize, start: Start, work: Work) {
        let session = self.sessions.entry(connection.session);
        if connection.is_outward {
            session.question = work;
        } else if connection.is_local && side == SERVER {
            session.marks[SERVER].put(start.offset, work);
        } else if connection.is_local {
            session.has_begun = true;
            session.has_writer = true;
            if work.is_service() {
                session.replace_latest(None);
                session.marks[CLIENT].put(start.offset, work);
            } else {
                session.own_request(connection, start, work.job(), &self.spent);
            }
        }
    }

    /// Whom the side that reads these bytes of a TCP connection then works for.
    pub fn read(&mut self, connection: &Connection, side: usize, bytes: Range<u64>) -> Work {
        let session = self.sessions.entry(connection.session);
        if connection.is_outward {
            return session.question.clone();
        }
        match session.marks[1 - side].read(bytes) {
            work if side == SERVER => {
                session.question = work.clone();
                work
            }
            // A client does not work for its own request.
            Work::Request(own) if own.session == connection.session => Work::None,
            work => work,
        }
    }

    /// OpenSSL has given the server `length` bytes of plain text, which begin with `text`. Returns
    /// their request, unless the client works for another.
    pub fn decrypt(
        &mut self,
        connection: &Connection,
        text: &[u8],
        length: u64,
    ) -> Option<Rc<Request>> {
        let session = self.sessions.entry(connection.session);
        session.awaits_plain_reply = true;
        let latest = session.latest.clone()?;
        let is_first = !std::mem::replace(&mut session.is_decrypted, true);
        session.is_opaque.set(false);
        let start = session.cipher_start.take().unwrap_or(Start {
            at: latest.at,
            time: latest.time,
            offset: latest.offset,
        });
        let request = match session.continued() {
            Some(request) if !is_first => request,
            _ => session.begin_request(connection, start, latest.job, &self.spent),
        };
        request.text.append(text, length);
        session.question = Work::Request(request.clone());
        session.marks[CLIENT].put(0, session.question.clone());
        Some(request)
    }

    /// The server has given OpenSSL plain text to send.
    pub fn encrypt(&mut self, session: u64) {
        let session = self.sessions.entry(session);
        session.awaits_plain_reply = false;
        if let Some(latest) = session.latest.as_ref().filter(|_| session.is_decrypted) {
            latest.advance(Stage::Answered);
        }
    }

    /// Work for an encrypted request has sent bytes to a server, which begin with `text`.
    pub fn forward(&mut self, request: &Request, socket: VirtAddr, text: &[u8], sent: Arrival) {
        let session = self.sessions.entry(request.session);
        session.forwarding.take_if(|it| it.request != request.at);
        let forwarding = session.forwarding.get_or_insert_with(|| Forwarding {
            request: request.at,
            socket,
            text: Rc::new(Text::new(&self.spent)),
        });
        if forwarding.socket == socket {
            forwarding.text.append(text, sent.length);
            forwarding.text.arrive(sent);
            request.forwarded.replace(Some(forwarding.text.clone()));
        }
    }
}

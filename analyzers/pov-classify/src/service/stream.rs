//! One direction of a session: its search for flags, and the queue of the sends that make it up.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;

use reprise_pass::network::{Connection, Protocol, Segment};
use reprise_pass::{Guest, limit};

use super::labels::Labelled;
use super::scanner::{Flag, Scanner, Search};
use super::send::{SendRequest, Sends};
use super::sighting::{Reply, Sender, Sighting};
use super::sockets::Kind;

limit!(
    static QUEUED = "queued-sends",
    1 << 19,
    "sends whose data has not yet left the guest",
    "some leaks do not name the process that sent them, and are not explained",
);

/// A send is kept until the stream is this far past it, since a greedy match is reported late.
const SEND_HISTORY: u64 = 128;

/// Where a stream goes.
#[derive(Clone, Copy)]
pub struct Path {
    pub session: u64,
    pub protocol: Protocol,
    /// From and to, as the guest sees them.
    pub ends: [SocketAddr; 2],
    /// The true address of the side that began the session.
    pub client: SocketAddr,
    /// Whether it goes to that side.
    pub is_reply: bool,
}

impl Path {
    pub fn new(connection: &Connection, side: usize) -> Self {
        Self {
            session: connection.session,
            protocol: connection.protocol,
            ends: [connection.ends[side], connection.ends[1 - side]],
            client: connection.client,
            is_reply: side == 1,
        }
    }

    /// The true address that it goes to.
    pub fn destination(&self) -> SocketAddr {
        if self.is_reply {
            self.client
        } else {
            self.ends[1]
        }
    }
}

/// Something that has left on a stream.
pub struct Departure {
    pub content: Content,
    /// There is none for a packet of no session.
    pub path: Option<Path>,
    /// Whether it only crossed the loopback.
    pub is_local: bool,
}

pub enum Content {
    Flag(Sighting),
    /// A line of a flag's file that may not be a flag.
    Line(String, Option<Sender>),
}

/// What a stream works with, and where it puts what it finds.
pub struct Scan<'a> {
    pub search: &'a mut Search,
    pub sends: &'a Sends,
    pub guest: &'a Guest<'a>,
    pub departures: Vec<Departure>,
}

/// The next bytes of a stream.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
    /// By their offsets among `bytes`.
    pub labelled: &'a [Labelled],
    pub ends_write: bool,
}

#[derive(Default)]
pub struct Stream {
    scanner: Scanner,
    reply: Reply,
    /// By their offsets. Each has the bytes up to the next.
    sends: VecDeque<Queued>,
    pub path: Option<Path>,
    pub is_local: bool,
    /// Whether the last bytes ended a write.
    pub is_paused: bool,
    /// Whether its sender has closed it.
    pub is_closed: bool,
}

struct Queued {
    start: u64,
    /// There is none where the sender is not known.
    send: Option<Rc<SendRequest>>,
    _ticket: Rc<()>,
}

impl Stream {
    pub fn queue(&mut self, start: u64, send: Option<Rc<SendRequest>>, ticket: Rc<()>) {
        // Those sends queued nothing.
        while self.sends.back().is_some_and(|last| last.start >= start) {
            self.sends.pop_back();
        }
        if QUEUED.allows(Rc::strong_count(&ticket) - 1) {
            self.sends.push_back(Queued {
                start,
                send,
                _ticket: ticket,
            });
        } else {
            self.sends.clear();
        }
    }

    /// Queues the send of a segment that is leaving, unless that had its place already.
    pub fn find_sender(&mut self, segment: &Segment, offset: u64, ticket: Rc<()>, scan: &Scan) {
        let port = segment.ends[0].port();
        let may_have_sent = |send: &&Rc<SendRequest>| {
            port == 0 || send.socket.port == 0 || send.socket.port == port
        };
        if segment.tcp.is_none() {
            let send = scan.sends.of_datagram(scan.guest);
            let length = segment.payload.len();
            self.begin_datagram(send.filter(may_have_sent), offset, length, ticket);
        } else if let Some(send) = scan.sends.running(scan.guest).filter(may_have_sent)
            && send.socket.kind == Kind::Stream
            && !send.is_placed.replace(true)
        {
            // Its connection is new to the tracker, or is one of those that carry MPTCP.
            self.queue(offset, Some(Rc::clone(send)), ticket);
        }
    }

    /// A datagram that is longer than its send has headers or earlier sends before that.
    pub fn begin_datagram(
        &mut self,
        send: Option<&Rc<SendRequest>>,
        offset: u64,
        length: usize,
        ticket: Rc<()>,
    ) {
        let last = self.sends.back().and_then(|last| last.send.as_ref());
        if send.zip(last).is_some_and(|(a, b)| Rc::ptr_eq(a, b)) {
            return;
        }
        let mut start = offset;
        if let Some(send) = send {
            send.is_placed.set(true);
            if (1..length as u64).contains(&send.length()) {
                self.queue(offset, None, Rc::clone(&ticket));
                start += length as u64 - send.length();
            }
        }
        self.queue(start, send.cloned(), ticket);
    }

    /// The offset of the next byte.
    pub fn position(&self) -> u64 {
        self.scanner.position()
    }

    /// Whether a part of a flag has left, and has yet to be judged.
    pub fn has_open_reply(&self) -> bool {
        !self.reply.is_empty()
    }

    pub fn search(&mut self, payload: Payload, scan: &mut Scan) {
        if payload.offset != self.scanner.position() {
            self.end(scan);
            self.scanner.restart_at(payload.offset);
        }
        for &(index, label) in payload.labelled {
            let sender = |span: &Range<u64>| sender_of(&self.sends, span);
            self.reply
                .add(payload.offset + index, label, &scan.search.flags, sender);
        }
        let mut flags = self.scanner.feed(payload.bytes, scan.search);
        if payload.ends_write {
            flags.extend(self.scanner.pause(scan.search));
        }
        self.is_paused = payload.ends_write;
        self.take_literals(flags, scan);
        let whole = self.reply.take_whole(&scan.search.flags);
        self.depart(whole, scan);
        let passed = self.scanner.position().saturating_sub(SEND_HISTORY);
        while self.sends.get(1).is_some_and(|next| next.start <= passed) {
            self.sends.pop_front();
        }
    }

    /// Searches bytes that are out of order by themselves.
    pub fn search_apart(&mut self, offset: u64, bytes: &[u8], scan: &mut Scan) {
        let flags = self.scanner.search_apart(offset, bytes, scan.search);
        self.take_literals(flags, scan);
    }

    /// Nothing has been sent for a while.
    pub fn idle(&mut self, scan: &mut Scan) {
        let most = self.reply.take_most(&scan.search.flags);
        self.depart(most, scan);
    }

    /// A datagram has ended, or the peer has sent something. In the middle of a write, that ends no
    /// message.
    pub fn end_message(&mut self, scan: &mut Scan) {
        if self.is_paused {
            let flags = self.scanner.end_message(scan.search);
            self.take_literals(flags, scan);
            let rest = self.reply.end(&scan.search.flags);
            self.depart(rest, scan);
        }
    }

    /// No more is expected.
    pub fn end(&mut self, scan: &mut Scan) {
        if !std::mem::replace(&mut self.is_paused, true) {
            let flags = self.scanner.pause(scan.search);
            self.take_literals(flags, scan);
        }
        self.end_message(scan);
    }

    fn take_literals(&mut self, flags: Vec<Flag>, scan: &mut Scan) {
        for flag in flags {
            let sender = sender_of(&self.sends, &flag.span);
            if !flag.is_certain {
                scan.departures
                    .push(self.departure(Content::Line(flag.text, sender)));
            } else if let Some(id) = scan.search.id_of(&flag) {
                let sighting = self
                    .reply
                    .literal(id, &flag.span, sender, &scan.search.flags);
                self.depart(sighting, scan);
            }
        }
    }

    fn depart(&self, sightings: impl IntoIterator<Item = Sighting>, scan: &mut Scan) {
        let departures = sightings
            .into_iter()
            .map(|it| self.departure(Content::Flag(it)));
        scan.departures.extend(departures);
    }

    fn departure(&self, content: Content) -> Departure {
        Departure {
            content,
            path: self.path,
            is_local: self.is_local,
        }
    }
}

/// A flag belongs to the send that completed it.
fn sender_of(sends: &VecDeque<Queued>, span: &Range<u64>) -> Option<Sender> {
    let after = sends.partition_point(|it| it.start < span.end);
    let queued = &sends[after.checked_sub(1)?];
    Some(Sender {
        send: queued.send.clone()?,
        offset: span.start.saturating_sub(queued.start),
    })
}

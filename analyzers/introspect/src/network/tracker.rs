//! Telling which connection each packet and socket belongs to.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use reprise_base::limit;
use reprise_pc::VirtAddr;
use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::{Connection, Ending};
use super::frame::{Frame, Link};
use super::reassembly::Piece;
use super::segment::{Contents, Protocol, Segment};
use super::tcp::{Outcome, TcpState};
use crate::structures::{Opened, SkBuff, Socket, Structure, TaskStruct};
use crate::{Event, Fault, Guest, Linux, Memory, Subscriptions};

/// What the guest sends to itself passes through this function, and never reaches its card.
const LOOPBACK: &str = "loopback_xmit";
/// Sessions are numbered in four series that begin this far apart: IPv4 at the card, IPv4 on the
/// loopback, and the same two for IPv6. A capture cannot count those of the loopback.
const SERIES_LENGTH: u64 = 1_000_000_000;
limit!(
    static OPEN = "open-sessions",
    1 << 18,
    "sessions that are open at once",
    "the session that has been idle longest is treated as ended",
);
/// How many sessions that have ended are kept, and how many that have been silent for [`IDLE`].
pub(super) const ENDED_CACHED: usize = 1 << 16;
/// After so many nanoseconds of silence, the same addresses make a new session unless it is TCP.
const IDLE: u64 = 60_000_000_000;

/// The next bytes that one side of a connection has sent. Each packet makes at least one delivery
/// for its own side, which may be empty.
pub struct Delivery<'a> {
    pub connection: &'a Connection,
    /// 0 for the side that began, and 1 for the other.
    pub side: usize,
    /// Where the data is in that side's stream. It follows the last delivery's, unless bytes in
    /// between were never seen.
    pub offset: u64,
    pub data: &'a [u8],
    /// Whether the connection had ended before this packet.
    pub is_late: bool,
    /// The thread that was running as the guest sent this packet.
    pub tid: Option<u32>,
}

/// Where a segment or a sequence number belongs.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub session: u64,
    pub side: usize,
    /// In that side's stream. It is negative for a byte from before the trace began.
    pub offset: i64,
    /// Whether the connection has ended by now.
    pub has_ended: bool,
}

/// A connection's protocol, and its ends in sorted order.
type Key = (Protocol, [SocketAddr; 2]);

fn key(protocol: Protocol, [a, b]: [SocketAddr; 2]) -> Key {
    (protocol, [a.min(b), a.max(b)])
}

fn udp_client(connection: &Connection) -> Option<(SocketAddr, u16)> {
    let [client, server] = connection.ends;
    (connection.protocol == Protocol::Udp).then_some((client, server.port()))
}

/// The time of each connection's last packet, and its ID.
type Queue = BTreeSet<(u64, u64)>;

struct Entry {
    connection: Connection,
    /// Unused by other protocols.
    tcp: TcpState,
}

/// Follows all of a guest's connections. One that has ended is kept for a while, for its last
/// packets and calls.
#[derive(Default)]
pub struct Tracker {
    loopback: Option<VirtAddr>,
    /// By IDs, which count all connections in the order of their beginnings.
    entries: BTreeMap<u64, Entry>,
    ids: FxHashMap<Key, u64>,
    /// The end that began each UDP session, with the port that it sent to.
    udp_clients: FxHashSet<(SocketAddr, u16)>,
    /// Each entry is in one of these: open TCP, open UDP or ICMP, or ended.
    streams: Queue,
    datagrams: Queue,
    closed: Queue,
    /// How many sessions of each series have begun.
    counts: [u64; 4],
    /// The memory that all streams hold for segments that came early.
    held: usize,
    ended: Vec<Connection>,
    /// The first fault that kept a packet or a socket from being read, and its position.
    fault: Cell<Option<(u64, Fault)>>,
}

impl Entry {
    /// Whether this segment begins another connection with the same addresses.
    fn is_replaced_by(&self, segment: &Segment, time: u64) -> bool {
        match segment.tcp {
            Some(tcp) => tcp.syn && tcp.acknowledgment.is_none() && self.tcp.may_be_over(),
            None => time.saturating_sub(self.connection.time[1]) > IDLE,
        }
    }

    /// Takes a segment from one side. `held` is kept up to date.
    fn take<'a>(
        &mut self,
        side: usize,
        link: Link,
        segment: &Segment<'a>,
        held: &mut usize,
    ) -> Outcome<'a> {
        let mut outcome = Outcome::default();
        match &segment.tcp {
            None => outcome.pieces[side].push(Piece {
                offset: self.connection.bytes[side],
                bytes: segment.payload.into(),
            }),
            // The card checks nothing for the guest, which drops such a segment.
            Some(_) if link == Link::Incoming && !segment.has_valid_checksum() => {}
            Some(header) => {
                let held_elsewhere = *held - self.tcp.held_size();
                outcome = self.tcp.take(side, link, header, segment.payload, *held);
                *held = held_elsewhere + self.tcp.held_size();
            }
        }
        outcome
    }

    /// Brings the connection's times, counts and ending up to date.
    fn update(&mut self, side: usize, frame: &Frame, segment: &Segment, outcome: &Outcome) {
        let connection = &mut self.connection;
        connection.at[1] = frame.at;
        connection.time[1] = frame.time;
        connection.client = frame.peer.unwrap_or(connection.client);
        for (count, pieces) in connection.bytes.iter_mut().zip(&outcome.pieces) {
            *count += pieces.iter().map(|it| it.bytes.len() as u64).sum::<u64>();
        }
        let is_answer = side == 1 && !segment.tcp.is_some_and(|tcp| tcp.reset);
        connection.ending = match connection.ending {
            Ending::Unanswered if outcome.is_reset && side == 1 => Ending::Refused,
            _ if outcome.is_reset => Ending::Reset,
            _ if self.tcp.is_closed() => Ending::Closed,
            _ if is_answer => Ending::Open,
            unchanged => unchanged,
        };
    }
}

impl Tracker {
    /// Without `linux`, it knows only the card.
    pub fn new(linux: Option<&Linux>) -> Self {
        let loopback = linux.and_then(|linux| linux.symbol(LOOPBACK));
        let fault =
            (linux.is_some() && loopback.is_none()).then_some((0, Fault::Unknown(LOOPBACK)));
        Self {
            loopback,
            fault: fault.into(),
            ..Self::default()
        }
    }

    /// The first read of the kernel's memory that failed since the last call, and when it did.
    pub fn take_fault(&mut self) -> Option<(u64, Fault)> {
        self.fault.take()
    }

    pub(super) fn note_fault<T>(&self, at: u64, read: Result<T, Fault>) -> Option<T> {
        read.inspect_err(|&fault| self.fault.update(|first| first.or(Some((at, fault)))))
            .ok()
    }

    /// What [`Tracker::observe`] or [`Tracker::frame`] must be shown.
    pub fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            packets: true,
            addresses: self.loopback.into_iter().collect(),
            ..Subscriptions::default()
        }
    }

    /// Takes any event, and shows `look` what a packet delivers to a connection that had not ended.
    ///
    /// On the loopback it reads only headers, so bytes are counted there and each `data` is empty.
    /// A pass that needs those bytes calls [`Tracker::frame`] and [`Tracker::carry`] instead.
    pub fn observe(&mut self, event: &Event, guest: &Guest, mut look: impl FnMut(Delivery)) {
        let Some(frame) = self.read_frame(event, guest, |buffer| buffer.headers()) else {
            return;
        };
        if let Contents::Segment(segment) = Contents::of(&frame.bytes) {
            self.carry(&frame, &segment, |mut delivery| {
                if frame.link == Link::Loopback {
                    delivery.data = &[];
                }
                if !delivery.is_late {
                    look(delivery);
                }
            });
        }
    }

    /// The whole frame that passes at this event, if one does.
    pub fn frame<'e>(&self, event: &Event<'e>, guest: &Guest) -> Option<Frame<'e>> {
        self.read_frame(event, guest, |buffer| buffer.contents())
    }

    fn read_frame<'e>(
        &self,
        event: &Event<'e>,
        guest: &Guest,
        read: fn(SkBuff) -> Result<Vec<u8>, Fault>,
    ) -> Option<Frame<'e>> {
        let running = || guest.memory()?.current().and_then(TaskStruct::tid).ok();
        match *event {
            Event::Packet(packet) => Some(Frame {
                tid: (!packet.incoming).then(running).flatten(),
                ..Frame::of_packet(packet, guest.at)
            }),
            Event::Address(address) if Some(address) == self.loopback => {
                let bytes = read(SkBuff::at(&guest.memory()?, VirtAddr(guest.argument(0))));
                Some(Frame {
                    bytes: self.note_fault(guest.at, bytes)?.into(),
                    link: Link::Loopback,
                    at: guest.at,
                    time: guest.time(),
                    peer: None,
                    tid: running(),
                })
            }
            _ => None,
        }
    }

    /// Takes the segment of a frame, and shows `look` what it delivers. Returns where its payload
    /// belongs, whether or not that was delivered.
    pub fn carry(
        &mut self,
        frame: &Frame,
        segment: &Segment,
        mut look: impl FnMut(Delivery),
    ) -> Placement {
        let id = self.id_for(frame, segment);
        self.dequeue(id);
        let entry = self.entries.get_mut(&id).expect("each ID has an entry");
        let side = usize::from(segment.ends != entry.connection.ends);
        let is_late = entry.connection.has_ended();
        let counted = entry.connection.bytes[side] as i64;
        let outcome = entry.take(side, frame.link, segment, &mut self.held);
        if !is_late {
            entry.update(side, frame, segment, &outcome);
        }

        let connection = &entry.connection;
        let stream = &entry.tcp.directions[side].stream;
        let mut deliver = |side, offset, data: &[u8]| {
            look(Delivery {
                connection,
                side,
                offset,
                data,
                is_late,
                tid: frame.tid,
            })
        };
        for side in [1 - side, side] {
            for piece in &outcome.pieces[side] {
                deliver(side, piece.offset, &piece.bytes);
            }
        }
        if outcome.pieces[side].is_empty() {
            deliver(side, stream.next(), &[]);
        }

        if connection.has_ended() && !is_late {
            self.ended.push(connection.clone());
        }
        let queue = match connection.protocol {
            _ if connection.has_ended() => &mut self.closed,
            Protocol::Tcp => &mut self.streams,
            _ => &mut self.datagrams,
        };
        queue.insert((connection.time[1], id));
        let offset = segment
            .tcp
            .and_then(|tcp| stream.offset_of(tcp.first_byte()));
        Placement {
            session: connection.session,
            side,
            offset: offset.unwrap_or(counted),
            has_ended: connection.has_ended(),
        }
    }

    /// Finds the connection of a segment, or begins one.
    fn id_for(&mut self, frame: &Frame, segment: &Segment) -> u64 {
        match self.ids.get(&key(segment.protocol, segment.ends)) {
            Some(&id) if !self.entries[&id].is_replaced_by(segment, frame.time) => return id,
            Some(&id) => self.forget(id),
            None => self.make_room(frame.time),
        }
        let id = self.counts.iter().sum();
        let series =
            usize::from(frame.link == Link::Loopback) + 2 * usize::from(segment.ends[0].is_ipv6());
        self.counts[series] += 1;
        let connection = Connection {
            session: series as u64 * SERIES_LENGTH + self.counts[series],
            protocol: segment.protocol,
            ends: segment.ends,
            client: segment.ends[0],
            is_local: frame.link == Link::Loopback,
            is_outward: frame.link == Link::Outgoing,
            at: [frame.at; 2],
            time: [frame.time; 2],
            bytes: [0; 2],
            ending: Ending::Unanswered,
            is_partial: segment
                .tcp
                .is_some_and(|tcp| !tcp.syn || tcp.acknowledgment.is_some()),
        };
        self.udp_clients.extend(udp_client(&connection));
        let tcp = TcpState::default();
        self.entries.insert(id, Entry { connection, tcp });
        self.ids.insert(key(segment.protocol, segment.ends), id);
        id
    }

    /// Sessions that are over are forgotten first, since that loses nothing.
    fn make_room(&mut self, now: u64) {
        while self.closed.len() >= ENDED_CACHED
            && let Some(&(_, id)) = self.closed.first()
        {
            self.forget(id);
        }
        while self.datagrams.len() >= ENDED_CACHED
            && let Some(&(last, id)) = self.datagrams.first()
            && now.saturating_sub(last) > IDLE
        {
            self.forget(id);
        }
        let oldest = [self.streams.first(), self.datagrams.first()];
        if !OPEN.allows(self.streams.len() + self.datagrams.len() + 1)
            && let Some(&(_, id)) = oldest.into_iter().flatten().min()
        {
            self.forget(id);
        }
    }

    fn dequeue(&mut self, id: u64) {
        if let Some(entry) = self.entries.get(&id) {
            for queue in [&mut self.streams, &mut self.datagrams, &mut self.closed] {
                queue.remove(&(entry.connection.time[1], id));
            }
        }
    }

    fn forget(&mut self, id: u64) {
        self.dequeue(id);
        if let Some(Entry { connection, tcp }) = self.entries.remove(&id) {
            self.held -= tcp.held_size();
            self.ids.remove(&key(connection.protocol, connection.ends));
            if let Some(client) = udp_client(&connection) {
                self.udp_clients.remove(&client);
            }
            if !connection.has_ended() {
                self.ended.push(connection);
            }
        }
    }

    /// The entry of a socket that has a peer, and the side that the socket is.
    fn entry_of(&self, socket: &Socket) -> Option<(&Entry, usize)> {
        let &Socket::Internet {
            protocol,
            local,
            peer,
        } = socket
        else {
            return None;
        };
        let protocol = match protocol {
            Socket::TCP => Protocol::Tcp,
            Socket::UDP => Protocol::Udp,
            _ => return None,
        };
        // An IPv6 socket may talk IPv4, under a mapped address.
        let ends = [local, peer?].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
        let entry = &self.entries[self.ids.get(&key(protocol, ends))?];
        Some((entry, usize::from(ends != entry.connection.ends)))
    }

    /// Where the byte belongs that a TCP socket sends with this sequence number.
    pub fn place(&self, socket: &Socket, sequence: u32) -> Option<Placement> {
        let (entry, side) = self.entry_of(socket)?;
        Some(Placement {
            session: entry.connection.session,
            side,
            offset: entry.tcp.directions[side].stream.offset_of(sequence)?,
            has_ended: entry.connection.has_ended(),
        })
    }

    /// The connection of a socket that has a peer, and the side that the socket is.
    pub fn of_socket(&self, socket: &Socket) -> Option<(&Connection, usize)> {
        let (entry, side) = self.entry_of(socket)?;
        Some((&entry.connection, side))
    }

    /// Where the byte that a TCP socket receives with this sequence number is in its peer's stream.
    pub fn received_offset(&self, socket: &Socket, sequence: u32) -> Option<i64> {
        let (entry, side) = self.entry_of(socket)?;
        entry.tcp.directions[1 - side].stream.offset_of(sequence)
    }

    /// The connection of a descriptor of the running process, if that is a socket with a peer.
    pub fn of_descriptor(&self, descriptor: u32, guest: &Guest) -> Option<&Connection> {
        let opened = |memory: &Memory| {
            let task = memory.current()?;
            task.file(descriptor)?
                .map(|file| task.opened(file))
                .transpose()
        };
        match self.note_fault(guest.at, opened(&guest.memory()?))?? {
            Opened::Socket(_, socket) => Some(&self.entry_of(&socket)?.0.connection),
            _ => None,
        }
    }

    /// Whether a UDP datagram from this port to `peer` would answer a session that the peer began.
    pub fn is_udp_reply(&self, port: u16, peer: SocketAddr) -> bool {
        self.udp_clients.contains(&(peer, port))
    }

    /// Ends every connection, since the replay is over or has come to a gap.
    pub fn end_all(&mut self) {
        while let Some((&id, _)) = self.entries.first_key_value() {
            self.forget(id);
        }
    }

    /// The connections that have ended since the last call. Each comes once.
    pub fn take_ended(&mut self) -> impl Iterator<Item = Connection> + use<> {
        std::mem::take(&mut self.ended).into_iter()
    }

    /// How many connections it keeps, and how much memory for early segments.
    #[cfg(test)]
    pub(super) fn size(&self) -> (usize, usize) {
        (self.entries.len(), self.held)
    }
}

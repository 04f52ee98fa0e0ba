//! Telling which connection each packet and socket belongs to.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr, SocketAddrV4};

use crate::structures::{Opened, SkBuff, Socket, Structure};
use crate::{Event, Fault, Guest, Linux, Memory, Subscriptions};
use reprise_base::limit;
use reprise_pc::VirtAddr;
use rustc_hash::FxHashMap;

use super::{Protocol, Segment};

/// What the guest says to itself passes through this, and never reaches its card.
const LOOPBACK: &str = "loopback_xmit";
/// Its sessions are numbered apart, since a capture cannot count them.
const FIRST_OF_LOOPBACK: u64 = 1_000_000_001;
limit!(
    static OPEN = "open-sessions",
    1 << 18,
    "sessions that are open at once",
    "the one that has been silent longest is taken to have ended",
);
/// Of the sessions that have ended, and likewise of those that have been silent for [`IDLE`].
const OVER_CACHED: usize = 1 << 16;
/// After so many nanoseconds of silence, the same addresses make a new session unless it is TCP.
const IDLE: u64 = 60_000_000_000;

/// Of each pair, the first is about the side that began it, or about its first packet.
#[derive(Clone, Debug)]
pub struct Connection {
    pub session: u64,
    pub protocol: Protocol,
    pub ends: [SocketAddrV4; 2],
    /// Whether the guest began it, with another host.
    pub is_outward: bool,
    /// Of its first and last packets: the position, and the nanoseconds since the run began.
    pub at: [u64; 2],
    pub time: [u64; 2],
    /// Without those that were sent again.
    pub bytes: [u64; 2],
    next: [Option<u32>; 2],
    fins: [bool; 2],
    reset_by: Option<usize>,
    is_answered: bool,
    has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Unanswered,
    Refused,
    Open,
    Reset,
    Closed,
}

impl Ending {
    pub fn name(self) -> &'static str {
        ["unanswered", "refused", "open", "reset", "closed"][self as usize]
    }
}

/// A packet on its way.
pub struct Passage<'a> {
    pub connection: &'a Connection,
    /// 0 if it is from the side that began.
    pub side: usize,
    /// What is new in it. Nothing, on the guest's loopback.
    pub data: &'a [u8],
}

type Key = (Protocol, [SocketAddrV4; 2]);

/// The time of each connection's last packet, and its place.
type Queue = BTreeSet<(u64, u64)>;

fn key(protocol: Protocol, [a, b]: [SocketAddrV4; 2]) -> Key {
    (protocol, [a.min(b), a.max(b)])
}

/// A connection that has ended is kept for a while, for its last packets and calls.
#[derive(Default)]
pub struct Tracker {
    loopback: Option<VirtAddr>,
    /// In the order of their beginnings.
    kept: BTreeMap<u64, Connection>,
    places: FxHashMap<Key, u64>,
    /// Each that is kept is in one of these: open TCP, open UDP or ICMP, or ended.
    streams: Queue,
    datagrams: Queue,
    closed: Queue,
    /// How many have begun: at the card, and on the loopback.
    counts: [u64; 2],
    ended: Vec<Connection>,
    /// The first that kept a packet or a socket from being read, and its position.
    fault: Cell<Option<(u64, Fault)>>,
}

impl Connection {
    pub fn ending(&self) -> Ending {
        match (self.reset_by, self.is_answered) {
            (Some(1), false) => Ending::Refused,
            (Some(_), _) => Ending::Reset,
            _ if self.fins == [true; 2] => Ending::Closed,
            (None, true) => Ending::Open,
            (None, false) => Ending::Unanswered,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether this begins another with the same addresses.
    fn gives_way_to(&self, segment: &Segment, time: u64) -> bool {
        match self.protocol {
            Protocol::Tcp => self.has_ended && segment.syn && !segment.ack,
            _ => self.has_ended || time.saturating_sub(self.time[1]) > IDLE,
        }
    }

    /// Returns the part of the payload that has not come before.
    fn take<'a>(&mut self, side: usize, segment: &Segment<'a>) -> &'a [u8] {
        let start = segment
            .sequence
            .map(|it| it.wrapping_add(segment.syn.into()));
        let length = segment.payload.len();
        let old = start.zip(self.next[side]).map_or(0, |(start, next)| {
            (next.wrapping_sub(start) as i32).max(0) as usize
        });
        if old <= length {
            self.next[side] = start.map(|start| start.wrapping_add(length as u32));
        }
        self.bytes[side] += length.saturating_sub(old) as u64;
        self.fins[side] |= segment.fin;
        self.is_answered |= side == 1 && !segment.reset;
        self.reset_by = segment.reset.then_some(side);
        self.has_ended = segment.reset || self.fins == [true; 2];
        &segment.payload[old.min(length)..]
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

    fn note_fault<T>(&self, at: u64, read: Result<T, Fault>) -> Option<T> {
        read.inspect_err(|&fault| self.fault.update(|first| first.or(Some((at, fault)))))
            .ok()
    }

    /// What [`Tracker::observe`] must be shown.
    pub fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            packets: true,
            addresses: self.loopback.into_iter().collect(),
            ..Subscriptions::default()
        }
    }

    /// `look` has the packet, if this is one and its connection had not ended.
    pub fn observe(&mut self, event: &Event, guest: &Guest, look: impl FnOnce(Passage)) {
        match (*event, guest.memory()) {
            (Event::Packet(packet), _) => {
                _ = self.carry(
                    &packet.bytes,
                    Some(packet.incoming),
                    (guest.at, packet.time),
                    look,
                )
            }
            (Event::Address(address), Some(memory)) if Some(address) == self.loopback => {
                let frame = SkBuff::at(&memory, VirtAddr(guest.argument(0))).headers();
                let Some(frame) = self.note_fault(guest.at, frame) else {
                    return;
                };
                self.carry(&frame, None, (guest.at, guest.time()), |passage| {
                    look(Passage {
                        data: &[],
                        ..passage
                    })
                });
            }
            _ => {}
        }
    }

    /// Takes a frame that comes in or goes out at the card, or else crosses the loopback. Returns
    /// its session.
    pub fn carry(
        &mut self,
        frame: &[u8],
        incoming: Option<bool>,
        (at, time): (u64, u64),
        look: impl FnOnce(Passage),
    ) -> Option<u64> {
        let segment = Segment::parse(frame)?;
        let key = key(segment.protocol, segment.ends);
        let place = match self.places.get(&key).copied() {
            Some(place) if !self.kept[&place].gives_way_to(&segment, time) => place,
            old => {
                match old {
                    Some(place) => self.forget(place),
                    None => self.make_room(time),
                }
                self.begin(&segment, incoming, (at, time))
            }
        };
        self.dequeue(place);
        let connection = self.kept.get_mut(&place)?;
        if !connection.has_ended {
            let side = usize::from(segment.ends != connection.ends);
            connection.at[1] = at;
            connection.time[1] = time;
            let data = connection.take(side, &segment);
            look(Passage {
                connection,
                side,
                data,
            });
            self.ended
                .extend(connection.has_ended.then(|| connection.clone()));
        }
        let queue = match connection.protocol {
            _ if connection.has_ended => &mut self.closed,
            Protocol::Tcp => &mut self.streams,
            _ => &mut self.datagrams,
        };
        queue.insert((connection.time[1], place));
        Some(connection.session)
    }

    /// Sessions that are over are forgotten first, since that loses nothing.
    fn make_room(&mut self, now: u64) {
        while self.closed.len() >= OVER_CACHED
            && let Some(&(_, place)) = self.closed.first()
        {
            self.forget(place);
        }
        while self.datagrams.len() >= OVER_CACHED
            && let Some(&(last, place)) = self.datagrams.first()
            && now.saturating_sub(last) > IDLE
        {
            self.forget(place);
        }
        if !OPEN.allows(self.streams.len() + self.datagrams.len() + 1)
            && let Some(&(_, place)) = self
                .streams
                .first()
                .into_iter()
                .chain(self.datagrams.first())
                .min()
        {
            self.forget(place);
        }
    }

    fn dequeue(&mut self, place: u64) {
        if let Some(connection) = self.kept.get(&place) {
            for queue in [&mut self.streams, &mut self.datagrams, &mut self.closed] {
                queue.remove(&(connection.time[1], place));
            }
        }
    }

    fn begin(&mut self, segment: &Segment, incoming: Option<bool>, (at, time): (u64, u64)) -> u64 {
        let place = self.counts.iter().sum();
        let &Segment { protocol, ends, .. } = segment;
        let (count, first) = if incoming.is_some() {
            (&mut self.counts[0], 1)
        } else {
            (&mut self.counts[1], FIRST_OF_LOOPBACK)
        };
        let (bytes, next, fins, reset_by, is_answered, has_ended) = Default::default();
        let session = first + *count;
        let is_outward = incoming == Some(false);
        let at = [at; 2];
        let time = [time; 2];
        *count += 1;
        let connection = Connection {
            session,
            protocol,
            ends,
            is_outward,
            at,
            time,
            bytes,
            next,
            fins,
            reset_by,
            is_answered,
            has_ended,
        };
        self.kept.insert(place, connection);
        self.places.insert(key(protocol, ends), place);
        place
    }

    fn forget(&mut self, place: u64) {
        self.dequeue(place);
        if let Some(connection) = self.kept.remove(&place) {
            self.places
                .remove(&key(connection.protocol, connection.ends));
            self.ended
                .extend(Some(connection).filter(|connection| !connection.has_ended));
        }
    }

    /// That of a descriptor of the running process, if it is a socket with a peer.
    pub fn of_descriptor(&self, descriptor: u32, guest: &Guest) -> Option<&Connection> {
        let opened = |memory: &Memory| {
            let task = memory.current()?;
            task.file(descriptor)?
                .map(|file| task.opened(file))
                .transpose()
        };
        let Opened::Socket(
            _,
            Socket::Internet {
                protocol,
                local,
                peer,
            },
        ) = self.note_fault(guest.at, opened(&guest.memory()?))??
        else {
            return None;
        };
        let plain = |address: SocketAddr| match address.ip().to_canonical() {
            IpAddr::V4(ip) => Some(SocketAddrV4::new(ip, address.port())),
            IpAddr::V6(_) => None,
        };
        let protocol = [(6, Protocol::Tcp), (17, Protocol::Udp)]
            .into_iter()
            .find(|it| it.0 == protocol)?
            .1;
        self.kept.get(
            self.places
                .get(&key(protocol, [plain(local)?, plain(peer?)?]))?,
        )
    }

    /// The replay is over, or has come to a gap.
    pub fn end_all(&mut self) {
        Vec::from_iter(self.kept.keys().copied())
            .into_iter()
            .for_each(|place| self.forget(place));
    }

    /// Those that have ended since the last time. Each comes once.
    pub fn take_ended(&mut self) -> impl Iterator<Item = Connection> + use<> {
        std::mem::take(&mut self.ended).into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYN: u8 = 2;
    const ACK: u8 = 16;
    const FIN: u8 = 1;
    const RESET: u8 = 4;

    fn frame(side: u8, sequence: u32, flags: u8, data: &[u8]) -> Vec<u8> {
        let from = 1 + side;
        let to = 2 - side;
        let length = 40 + data.len() as u8;
        let ip = [
            8, 0, 0x45, 0, 0, length, 0, 0, 0, 0, 64, 6, 0, 0, 10, 0, 0, from, 10, 0, 0, to,
        ];
        [
            &[0; 12][..],
            &ip,
            &[0, from, 0, to],
            &sequence.to_be_bytes(),
            &[0, 0, 0, 0, 0x50, flags],
            &[0; 6],
            data,
        ]
        .concat()
    }

    #[test]
    fn data_counts_once_and_addresses_can_serve_again() {
        let mut tracker = Tracker::default();
        let mut heard = Vec::new();
        let frames = [
            frame(0, u32::MAX - 1, SYN, b""),
            frame(1, 7, SYN | ACK, b""),
            frame(0, u32::MAX, ACK, b"abc"),
            frame(0, u32::MAX, ACK, b"a"),
            frame(0, 0, ACK | FIN, b"bcd"),
            frame(1, 8, ACK | FIN, b""),
            frame(0, 4, ACK, b""),
            frame(0, 99, SYN, b""),
            frame(1, 0, RESET | ACK, b""),
        ];
        let sessions = frames.map(|frame| {
            tracker
                .carry(&frame, Some(true), (0, 0), |it| heard.extend(it.data))
                .unwrap()
        });
        assert_eq!(
            (sessions, &heard[..]),
            ([1, 1, 1, 1, 1, 1, 1, 2, 2], &b"abcd"[..])
        );
        let ended = Vec::from_iter(tracker.take_ended().map(|it| (it.ending(), it.bytes)));
        assert_eq!(ended, [(Ending::Closed, [4, 0]), (Ending::Refused, [0, 0])]);
    }

    #[test]
    fn sessions_that_have_ended_do_not_push_out_an_open_one() {
        let mut tracker = Tracker::default();
        let mut carry = |frame: &[u8]| tracker.carry(frame, Some(true), (0, 0), |_| {}).unwrap();
        let open = carry(&frame(0, 0, SYN, b""));
        for client in 0..300_000u32 {
            let mut refused = frame(1, 0, RESET | ACK, b"");
            refused[26..30].copy_from_slice(&client.to_be_bytes());
            carry(&refused);
        }
        assert_eq!(carry(&frame(0, 1, ACK, b"late")), open);
        assert!(
            reprise_base::Limit::take_reached().is_empty() && tracker.kept.len() <= OVER_CACHED + 1
        );
    }

    #[test]
    fn what_belongs_to_no_session_is_named() {
        let whole = frame(0, 0, SYN, b"");
        let mut fragment = whole.clone();
        fragment[20] = 0x20;
        let ipv6 = |next_header| {
            [
                &[0; 12][..],
                &[0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, next_header],
                &[0; 33],
            ]
            .concat()
        };
        let named = [whole, fragment, ipv6(6), ipv6(58)].map(|frame| Segment::unsupported(&frame));
        assert_eq!(
            named,
            [None, Some("IPv4 fragments"), Some("IPv6 packets"), None]
        );
    }

    #[test]
    fn whatever_comes_each_session_ends_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut tracker = Tracker::default();
        let mut ended = Vec::new();
        for time in 0..200_000 {
            let mut frame = frame(random.u8(..2), random.u32(..), random.u8(..), b"data");
            (0..4).for_each(|_| {
                frame[random.usize(14..54)] = [1, 17, random.u8(..)][random.usize(..3)]
            });
            frame.truncate(random.usize(40..200));
            tracker.carry(&frame, Some(true), (time, time << 24), |_| {});
        }
        tracker.end_all();
        ended.extend(tracker.take_ended().map(|it| it.session));
        ended.sort_unstable();
        assert!(ended.len() > 10_000 && ended.into_iter().eq(1..=tracker.counts[0]));
    }
}

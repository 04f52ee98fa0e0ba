//! Searching all that the guest sends, and matching each flag with the send that queued it.
//!
//! Each direction of a session is one stream, with a queue of the sends that make it up. A TCP send
//! takes its place there by its sequence number, so its bytes may leave at any later time. A
//! datagram belongs to the send that is running as it leaves. Frames of no session, and those of
//! raw sockets, share one more stream.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;

use reprise_pass::limit;
use reprise_pass::network::{Contents, Delivery, Frame, Link, Protocol, Segment, Tracker};
use rustc_hash::FxHashMap;

use super::leak::Reporter;
use super::scanner::{Flag, Scanner, Search};
use super::send::SendRequest;
use super::sockets::Kind;

limit!(
    static QUEUED = "queued-sends",
    1 << 19,
    "sends that are kept until their bytes have left",
    "some leaks name no sender, and are not explained",
);

/// The streams of so many sessions that have ended are kept, since a guest may go on sending until
/// it has seen a RST.
const ENDED_CACHED: usize = 1 << 10;
/// A send is kept until the stream is this far past it, since a greedy match is reported late.
const SEND_HISTORY: u64 = 128;
const ARP: [u8; 2] = [8, 6];

/// A session, and one of its sides.
type Key = (u64, usize);

/// The streams that the guest sends.
#[derive(Default)]
pub struct Outgoing {
    streams: FxHashMap<Key, Stream>,
    /// The latest sessions to end, oldest first.
    ended: VecDeque<u64>,
    sessionless: Stream,
    /// Each queued send holds a clone, so the count of those is the count of sends.
    tickets: Rc<()>,
}

#[derive(Default)]
struct Stream {
    scanner: Scanner,
    /// By their offsets. Each has the bytes up to the next.
    sends: VecDeque<Queued>,
    /// Names the connection when no sender is known.
    ends: Option<(Protocol, [SocketAddr; 2])>,
    /// Whether the last bytes ended a write.
    is_paused: bool,
    /// A part of the flag's file that is on its way, and its offsets.
    flag_file: Option<(Range<u64>, Rc<SendRequest>)>,
}

struct Queued {
    start: u64,
    /// There is none where the sender is not known.
    send: Option<Rc<SendRequest>>,
    _ticket: Rc<()>,
}

impl Outgoing {
    /// Takes a send that has just been made.
    pub fn queue(&mut self, send: Rc<SendRequest>) {
        if let Some(place) = send.placement {
            let tickets = Rc::clone(&self.tickets);
            let stream = self.stream((place.session, place.side), place.has_ended);
            stream.queue(place.offset.max(0) as u64, Some(send), tickets);
        }
    }

    /// Takes a send of this many bytes of the flag's file. That is a leak once they have left,
    /// though they hold no whole value.
    pub fn expect_flag_file(
        &mut self,
        send: Rc<SendRequest>,
        length: u64,
        reporter: &mut Reporter,
    ) {
        let Some(place) = send.placement else {
            if !send.has_leaked.get() {
                reporter.leak(None, &send, 0);
            }
            return;
        };
        let start = place.offset.max(0) as u64;
        let stream = self.stream((place.session, place.side), place.has_ended);
        stream
            .flag_file
            .get_or_insert((start..start + length, send));
        stream.report_flag_file(false, reporter);
    }

    /// Takes any frame.
    pub fn carry(
        &mut self,
        frame: &Frame,
        tracker: &mut Tracker,
        search: &mut Search,
        reporter: &mut Reporter,
    ) {
        let contents = Contents::of(&frame.bytes);
        let is_searched = frame.link != Link::Incoming
            && self.search_sessionless(frame, &contents, search, reporter);
        if let Contents::Segment(segment) = contents {
            let is_wanted = frame.link != Link::Incoming && !is_searched;
            self.carry_segment(frame, &segment, is_wanted, tracker, search, reporter);
        }
        for connection in tracker.take_ended() {
            for side in 0..2 {
                if let Some(stream) = self.streams.get_mut(&(connection.session, side)) {
                    stream.end(search, reporter);
                }
            }
            self.note_ended(connection.session);
        }
    }

    /// Searches a frame of the guest's, unless it is part of a session's stream. Says whether it
    /// has been dealt with.
    fn search_sessionless(
        &mut self,
        frame: &Frame,
        contents: &Contents,
        search: &mut Search,
        reporter: &mut Reporter,
    ) -> bool {
        let sends = reporter.sends;
        let awaits_raw = sends.awaits_raw_packet();
        let is_raw = || {
            let running = sends.running(reporter.guest);
            running.is_some_and(|send| send.socket.kind == Kind::Raw && !send.is_placed.get())
        };
        let (bytes, is_last) = match *contents {
            Contents::Fragment {
                payload, is_last, ..
            } => (payload, is_last),
            _ if awaits_raw && is_raw() => (&frame.bytes[..], true),
            // The kernel's own reply repeats bytes that have been searched, or that came from
            // outside.
            Contents::Icmpv6 { is_reply: true }
            | Contents::Segment(Segment {
                is_icmp_reply: true,
                ..
            }) if !awaits_raw => return true,
            Contents::Segment(_) => return false,
            Contents::Icmpv6 { .. } | Contents::Other => (&frame.bytes[..], true),
        };
        let stream = &mut self.sessionless;
        let offset = stream.scanner.position();
        let send = sends.of_datagram(reporter.guest);
        let was_placed = send.is_some_and(|send| send.is_placed.get());
        if stream.is_paused || offset == 0 {
            stream.begin_datagram(send, offset, bytes.len(), Rc::clone(&self.tickets));
        }
        // The kernel asks for the peer's address first, and the send's own packet comes later.
        if let Some(send) = send.filter(|_| frame.bytes.get(12..14) == Some(&ARP)) {
            send.is_placed.set(was_placed);
        }
        stream.search(offset, bytes, is_last, search, reporter);
        stream.end_message(search, reporter);
        true
    }

    /// `is_wanted` says whether the segment's own payload is to be searched.
    fn carry_segment(
        &mut self,
        frame: &Frame,
        segment: &Segment,
        is_wanted: bool,
        tracker: &mut Tracker,
        search: &mut Search,
        reporter: &mut Reporter,
    ) {
        let mut first_delivered = None;
        let place = tracker.carry(frame, segment, |delivery| {
            let Delivery {
                connection,
                side,
                offset,
                data,
                ..
            } = delivery;
            if data.is_empty() {
                return;
            }
            if let Some(other) = self.streams.get_mut(&(connection.session, 1 - side)) {
                other.end_message(search, reporter);
            }
            // A segment's acknowledgment may release bytes of the other side.
            let is_own = connection.ends[side] == segment.ends[0];
            match is_own {
                true if is_wanted => _ = first_delivered.get_or_insert(offset as i64),
                false if frame.link != Link::Outgoing => {}
                _ => return,
            }
            let tickets = Rc::clone(&self.tickets);
            let stream = self.stream((connection.session, side), connection.has_ended());
            let ends = [connection.ends[side], connection.ends[1 - side]];
            stream.ends = Some((connection.protocol, ends));
            if is_own {
                stream.find_sender(segment, offset, tickets, reporter);
            }
            let ends_write = !is_own || segment.tcp.is_none_or(|tcp| tcp.push || tcp.fin);
            stream.search(offset, data, ends_write, search, reporter);
            if segment.tcp.is_none() {
                stream.end_message(search, reporter);
            }
        });
        let key = (place.session, place.side);
        // Bytes that are sent again may differ, as when `sendfile`'s pages have been written to.
        if is_wanted && !segment.payload.is_empty() && first_delivered != Some(place.offset) {
            let stream = self.stream(key, place.has_ended);
            stream.ends = Some((segment.protocol, segment.ends));
            let offset = place.offset.max(0) as u64;
            let flags = stream.scanner.search_apart(offset, segment.payload, search);
            stream.report(flags, reporter);
        }
        if segment.tcp.is_some_and(|tcp| tcp.fin)
            && let Some(stream) = self.streams.get_mut(&key)
        {
            stream.end(search, reporter);
        }
    }

    fn stream(&mut self, key: Key, has_ended: bool) -> &mut Stream {
        if has_ended && !self.streams.contains_key(&key) {
            self.note_ended(key.0);
        }
        self.streams.entry(key).or_default()
    }

    fn note_ended(&mut self, session: u64) {
        self.ended.push_back(session);
        if self.ended.len() > ENDED_CACHED
            && let Some(oldest) = self.ended.pop_front()
        {
            self.streams.remove(&(oldest, 0));
            self.streams.remove(&(oldest, 1));
        }
    }

    /// The replay is over, or has come to a gap.
    pub fn finish(&mut self, search: &mut Search, reporter: &mut Reporter) {
        let mut streams = Vec::from_iter(std::mem::take(self).streams);
        streams.sort_by_key(|&(key, _)| key);
        for (_, mut stream) in streams {
            stream.end(search, reporter);
        }
    }
}

impl Stream {
    fn queue(&mut self, start: u64, send: Option<Rc<SendRequest>>, ticket: Rc<()>) {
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
    fn find_sender(&mut self, segment: &Segment, offset: u64, ticket: Rc<()>, reporter: &Reporter) {
        let port = segment.ends[0].port();
        let may_have_sent = |send: &&Rc<SendRequest>| {
            port == 0 || send.socket.port == 0 || send.socket.port == port
        };
        if segment.tcp.is_none() {
            let send = reporter.sends.of_datagram(reporter.guest);
            let length = segment.payload.len();
            self.begin_datagram(send.filter(may_have_sent), offset, length, ticket);
        } else if let Some(send) = reporter.sends.running(reporter.guest).filter(may_have_sent)
            && send.socket.kind == Kind::Stream
            && !send.is_placed.replace(true)
        {
            // Its connection is new to the tracker, or is one of those that carry MPTCP.
            self.queue(offset, Some(Rc::clone(send)), ticket);
        }
    }

    /// A datagram that is longer than its send has headers or earlier sends before that.
    fn begin_datagram(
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

    fn search(
        &mut self,
        offset: u64,
        bytes: &[u8],
        ends_write: bool,
        search: &mut Search,
        reporter: &mut Reporter,
    ) {
        if offset != self.scanner.position() {
            self.end(search, reporter);
            self.scanner.restart_at(offset);
        }
        let mut flags = self.scanner.feed(bytes, search);
        if ends_write {
            flags.extend(self.scanner.pause(search));
        }
        self.is_paused = ends_write;
        self.report(flags, reporter);
        self.report_flag_file(false, reporter);
        let passed = self.scanner.position().saturating_sub(SEND_HISTORY);
        while self.sends.get(1).is_some_and(|next| next.start <= passed) {
            self.sends.pop_front();
        }
    }

    /// A datagram has ended, or the peer has sent something. In the middle of a write, that ends no
    /// message.
    fn end_message(&mut self, search: &mut Search, reporter: &mut Reporter) {
        if self.is_paused {
            let flags = self.scanner.end_message(search);
            self.report(flags, reporter);
        }
    }

    /// No more is expected.
    fn end(&mut self, search: &mut Search, reporter: &mut Reporter) {
        if !std::mem::replace(&mut self.is_paused, true) {
            let flags = self.scanner.pause(search);
            self.report(flags, reporter);
        }
        self.end_message(search, reporter);
        self.report_flag_file(true, reporter);
    }

    /// A flag belongs to the send that completed it.
    fn report(&self, flags: Vec<Flag>, reporter: &mut Reporter) {
        for flag in flags {
            let after = self.sends.partition_point(|it| it.start < flag.span.end);
            match after.checked_sub(1).map(|index| &self.sends[index]) {
                Some(Queued {
                    start,
                    send: Some(send),
                    ..
                }) => reporter.leak(Some(&flag), send, flag.span.start.saturating_sub(*start)),
                _ => reporter.leak_of_unknown_sender(&flag, &self.name()),
            }
        }
    }

    /// Waits until all of that part has left, or at the stream's end until any has.
    fn report_flag_file(&mut self, is_end: bool, reporter: &mut Reporter) {
        let position = self.scanner.position();
        let has_left = |(part, _): &mut (Range<u64>, _)| {
            position >= part.end || is_end && position > part.start
        };
        if let Some((_, send)) = self.flag_file.take_if(has_left)
            && !send.has_leaked.get()
        {
            reporter.leak(None, &send, 0);
        }
    }

    fn name(&self) -> String {
        match self.ends {
            Some((protocol, [from, to])) => format!("{} {from} to {to}", protocol.name()),
            None => "a packet of no session".into(),
        }
    }
}

//! Searching all that the guest sends, and matching each flag with the send that queued it.
//!
//! Each direction of a session is one stream, with a queue of the sends that make it up. A TCP send
//! takes its place there by its sequence number, so its bytes may leave at any later time. A
//! datagram belongs to the send that is running as it leaves. Frames of no session, and those of
//! raw sockets, share one more stream.

use std::collections::VecDeque;
use std::rc::Rc;

use reprise_pass::network::{
    Contents, Delivery, Frame, Link, Protocol, Requests, Segment, Tracker,
};
use rustc_hash::FxHashMap;

use super::labels::Labelled;
use super::send::SendRequest;
use super::sockets::Kind;
use super::stream::{Path, Payload, Scan, Stream};

/// The streams of so many sessions that have ended are kept, since a guest may go on sending until
/// it has seen a RST.
const ENDED_CACHED: usize = 1 << 10;
/// After so many nanoseconds, a reply that holds most of a flag is not waited for.
const IDLE: u64 = 1_000_000_000;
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
    /// Whether a client has connected from another host.
    pub has_outside_client: bool,
    /// The streams on which a part of a flag has left, and when it did.
    waiting: VecDeque<(u64, Key)>,
    /// Each queued send holds a clone, so the count of those is the count of sends.
    tickets: Rc<()>,
}

/// A frame, and those of its bytes that have labels.
pub struct LabelledFrame<'a> {
    pub frame: Frame<'a>,
    pub labelled: Vec<Labelled>,
}

impl LabelledFrame<'_> {
    /// The labels of `part`, by their offsets in that. It has none unless it is a slice of the frame.
    fn labels_of(&self, part: &[u8]) -> Vec<Labelled> {
        let start = part
            .as_ptr()
            .addr()
            .wrapping_sub(self.frame.bytes.as_ptr().addr()) as u64;
        let within = |&(offset, label): &Labelled| {
            let index = offset.checked_sub(start)?;
            (index < part.len() as u64).then_some((index, label))
        };
        self.labelled.iter().filter_map(within).collect()
    }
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

    /// Whether the server of a session may still reply on it.
    pub fn may_reply(&self, session: u64) -> bool {
        self.streams
            .get(&(session, 1))
            .is_none_or(|it| !it.is_closed)
    }

    /// Takes any frame.
    pub fn carry(
        &mut self,
        labelled: &LabelledFrame,
        tracker: &mut Tracker,
        requests: &mut Requests,
        scan: &mut Scan,
    ) {
        let frame = &labelled.frame;
        while let Some((_, key)) = self
            .waiting
            .pop_front_if(|(time, _)| *time + IDLE < frame.time)
        {
            self.streams
                .get_mut(&key)
                .into_iter()
                .for_each(|it| it.idle(scan));
        }
        let contents = Contents::of(&frame.bytes);
        let is_searched =
            frame.link != Link::Incoming && self.search_sessionless(labelled, &contents, scan);
        if let Contents::Segment(segment) = contents {
            let is_wanted = frame.link != Link::Incoming && !is_searched;
            self.carry_segment(labelled, &segment, is_wanted, tracker, requests, scan);
        }
        for connection in tracker.take_ended() {
            for side in 0..2 {
                if let Some(stream) = self.streams.get_mut(&(connection.session, side)) {
                    stream.end(scan);
                    stream.is_closed = true;
                }
            }
            self.note_ended(connection.session);
        }
    }

    /// Searches a frame of the guest's, unless it is part of a session's stream. Says whether it
    /// has been dealt with.
    fn search_sessionless(
        &mut self,
        labelled: &LabelledFrame,
        contents: &Contents,
        scan: &mut Scan,
    ) -> bool {
        let frame = &labelled.frame;
        let sends = scan.sends;
        let awaits_raw = sends.awaits_raw_packet();
        let is_raw = || {
            let running = sends.running(scan.guest);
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
        let offset = stream.position();
        let send = sends.of_datagram(scan.guest);
        let was_placed = send.is_some_and(|send| send.is_placed.get());
        if stream.is_paused || offset == 0 {
            stream.begin_datagram(send, offset, bytes.len(), Rc::clone(&self.tickets));
        }
        // The kernel asks for the peer's address first, and the send's own packet comes later.
        if let Some(send) = send.filter(|_| frame.bytes.get(12..14) == Some(&ARP)) {
            send.is_placed.set(was_placed);
        }
        stream.is_local = frame.link == Link::Loopback;
        let payload = Payload {
            offset,
            bytes,
            labelled: &labelled.labels_of(bytes),
            ends_write: is_last,
        };
        stream.search(payload, scan);
        stream.end_message(scan);
        true
    }

    /// `is_wanted` says whether the segment's own payload is to be searched.
    fn carry_segment(
        &mut self,
        labelled: &LabelledFrame,
        segment: &Segment,
        is_wanted: bool,
        tracker: &mut Tracker,
        requests: &mut Requests,
        scan: &mut Scan,
    ) {
        let frame = &labelled.frame;
        let mut first_delivered = None;
        let mut path = None;
        let place = tracker.carry(frame, segment, |delivery| {
            requests.deliver(&delivery);
            let Delivery {
                connection,
                side,
                offset,
                data,
                ..
            } = delivery;
            if connection.ends[side] == segment.ends[0] {
                path = Some(Path::new(connection, side));
            }
            if data.is_empty() {
                return;
            }
            self.has_outside_client |= connection.protocol == Protocol::Tcp
                && !connection.is_local
                && !connection.is_outward;
            if let Some(other) = self.streams.get_mut(&(connection.session, 1 - side)) {
                other.end_message(scan);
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
            stream.path = Some(Path::new(connection, side));
            stream.is_local = connection.is_local;
            if is_own {
                stream.find_sender(segment, offset, tickets, scan);
            }
            let payload = Payload {
                offset,
                bytes: data,
                labelled: &labelled.labels_of(data),
                ends_write: !is_own || segment.tcp.is_none_or(|tcp| tcp.push || tcp.fin),
            };
            stream.search(payload, scan);
            if segment.tcp.is_none() {
                stream.end_message(scan);
            }
            let waits = (frame.time, (connection.session, side));
            let is_new = !payload.labelled.is_empty() && stream.has_open_reply();
            if is_new && self.waiting.back().is_none_or(|last| last.1 != waits.1) {
                self.waiting.push_back(waits);
            }
        });
        let key = (place.session, place.side);
        // Bytes that are sent again may differ, as when `sendfile`'s pages have been written to.
        if is_wanted && !segment.payload.is_empty() && first_delivered != Some(place.offset) {
            let stream = self.stream(key, place.has_ended);
            stream.path = path;
            stream.is_local = frame.link == Link::Loopback;
            stream.search_apart(place.offset.max(0) as u64, segment.payload, scan);
        }
        if segment.tcp.is_some_and(|tcp| tcp.fin) {
            let stream = self.stream(key, place.has_ended);
            stream.end(scan);
            stream.is_closed = true;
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
    pub fn finish(&mut self, scan: &mut Scan) {
        let mut streams = Vec::from_iter(std::mem::take(self).streams);
        streams.sort_by_key(|&(key, _)| key);
        for (_, mut stream) in streams {
            stream.end(scan);
        }
    }
}

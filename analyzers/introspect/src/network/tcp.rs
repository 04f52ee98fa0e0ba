//! Deciding which TCP segments count, as the guest's kernel does.
//!
//! Another host can send segments that the guest ignores, to end a session early or to put bytes
//! into a stream that no program will read. So what comes in at the card is checked by the rules of
//! Linux's `tcp_validate_incoming`: it must be within the window that the guest has offered, and a
//! RST must have exactly the sequence number that the guest expects (RFC 5961, section 3.2).
//! Timestamps and acknowledgment numbers are not checked.
//!
//! What the guest sends is believed, and its acknowledgments correct what is known of the other
//! host's stream.

use super::frame::Link;
use super::reassembly::{Piece, Reassembler};
use super::segment::TcpHeader;

/// RFC 7323 allows no larger shift of a window.
const LARGEST_SCALE: u8 = 14;

/// What one side of a connection has sent.
#[derive(Default)]
pub struct Direction {
    pub stream: Reassembler,
    /// The sequence number of its SYN, unless the trace began after that.
    initial: Option<u32>,
    /// The shift of the windows that this side offers, from its SYN.
    window_scale: Option<u8>,
    /// If the guest receives this stream: the greatest offset that it has acknowledged.
    acknowledged: Option<i64>,
    /// And the offset at which its window ends.
    window_end: Option<i64>,
    /// Whether a FIN has come, in any place.
    has_sent_fin: bool,
}

/// Both directions. Index 0 is the side that began.
#[derive(Default)]
pub struct TcpState {
    pub directions: [Direction; 2],
    /// Whether a RST has come, valid or not.
    has_seen_reset: bool,
}

/// What a segment has brought about.
#[derive(Default)]
pub struct Outcome<'a> {
    /// The bytes of each side that are now in order.
    pub pieces: [Vec<Piece<'a>>; 2],
    /// Whether it is a RST that ends the connection.
    pub is_reset: bool,
}

impl TcpState {
    pub fn is_closed(&self) -> bool {
        self.directions.iter().all(|it| it.stream.is_closed())
    }

    /// Whether a side has tried to end it, so that a new SYN begins another connection.
    pub fn may_be_over(&self) -> bool {
        self.has_seen_reset || self.directions.iter().all(|it| it.has_sent_fin)
    }

    pub fn held_size(&self) -> usize {
        self.directions.iter().map(|it| it.stream.held_size()).sum()
    }

    /// Takes a segment from one side. `held` is the memory that all streams hold, these included.
    pub fn take<'a>(
        &mut self,
        side: usize,
        link: Link,
        header: &TcpHeader,
        payload: &'a [u8],
        held: usize,
    ) -> Outcome<'a> {
        let mut outcome = Outcome::default();
        let [own, other] = self
            .directions
            .get_disjoint_mut([side, 1 - side])
            .expect("there are two sides");
        let held_elsewhere = held - own.stream.held_size();
        let is_incoming = link == Link::Incoming;
        self.has_seen_reset |= header.reset;
        own.has_sent_fin |= header.fin;
        if header.reset {
            outcome.is_reset = match is_incoming {
                true => own.accepts_incoming_reset(header, other),
                false => own.is_own_reset(header),
            };
            return outcome;
        }

        if header.syn && own.initial != Some(header.sequence) {
            // Once the guest has answered one SYN, it only challenges another.
            if is_incoming && own.acknowledged.is_some() {
                return outcome;
            }
            if !is_incoming && own.initial.is_some() {
                other.acknowledged = None;
            }
            own.synchronize(header);
        } else if is_incoming && !header.syn && header.acknowledgment.is_none() {
            return outcome;
        }
        if let Some(number) = header.acknowledgment {
            if link == Link::Outgoing {
                other.note_guests_acknowledgment(number, own.offered_window(header));
            }
            // Another host is believed only about gaps from before the trace began.
            if (!is_incoming || other.initial.is_none())
                && let Some(offset) = other.stream.offset_of(number)
            {
                let pieces = &mut outcome.pieces[1 - side];
                other.stream.skip_gaps_before(offset, pieces);
            }
        }

        if payload.is_empty() && !header.fin {
            return outcome;
        }
        if !own.stream.has_begun() {
            own.stream.begin_at(header.first_byte());
        }
        if let Some(start) = own.stream.offset_of(header.first_byte())
            && own.is_in_window(start)
        {
            let pieces = &mut outcome.pieces[side];
            own.stream
                .insert(start, payload, header.fin, held_elsewhere, pieces);
        }
        outcome
    }
}

impl Direction {
    fn synchronize(&mut self, syn: &TcpHeader) {
        self.stream.begin_at(syn.first_byte());
        self.initial = Some(syn.sequence);
        self.window_scale = Some(syn.window_scale.unwrap_or(0).min(LARGEST_SCALE));
        self.window_end = None;
    }

    /// In bytes. If the SYN was not seen, it is the most that the header can mean.
    fn offered_window(&self, header: &TcpHeader) -> i64 {
        let scale = match header.syn {
            true => 0,
            false => self.window_scale.unwrap_or(LARGEST_SCALE),
        };
        i64::from(header.window) << scale
    }

    /// The guest's first acknowledgment says where the stream really is.
    fn note_guests_acknowledgment(&mut self, number: u32, window: i64) {
        let is_plausible = self
            .stream
            .offset_of(number)
            .is_some_and(|offset| (0..=self.after_fin()).contains(&offset));
        if self.acknowledged.is_none() && !is_plausible {
            self.stream.begin_at(number);
            self.window_end = None;
        }
        let offset = self.stream.offset_of(number);
        self.acknowledged = self.acknowledged.max(offset);
        self.window_end = self.window_end.max(offset.map(|offset| offset + window));
    }

    fn is_in_window(&self, start: i64) -> bool {
        self.window_end
            .is_none_or(|end| start <= end.max(self.stream.next() as i64))
    }

    /// The greatest offset that this side can have reached. A FIN takes up one.
    fn after_fin(&self) -> i64 {
        self.stream.furthest() as i64 + 1
    }

    /// Besides the number that it expects, Linux takes that of a FIN which it has received, and the
    /// end of the furthest segment that came early. While it waits for the answer to its SYN, the
    /// RST must acknowledge that.
    fn accepts_incoming_reset(&self, header: &TcpHeader, guest: &Self) -> bool {
        let Some(offset) = self.stream.offset_of(header.sequence) else {
            let acknowledged = header
                .acknowledgment
                .and_then(|number| guest.stream.offset_of(number));
            return guest.initial.is_none()
                || acknowledged.is_some_and(|it| (0..guest.after_fin()).contains(&it));
        };
        let next = self.stream.next() as i64;
        offset == next.max(self.acknowledged.unwrap_or(0))
            || offset == self.stream.furthest() as i64
            || self.stream.is_closed() && offset == next + 1
    }

    /// The guest also answers a stray ACK with a RST that has the ACK's number, and that ends
    /// nothing.
    fn is_own_reset(&self, header: &TcpHeader) -> bool {
        let offset = self.stream.offset_of(header.sequence);
        self.initial.is_none() || offset.is_some_and(|it| (0..=self.after_fin()).contains(&it))
    }
}

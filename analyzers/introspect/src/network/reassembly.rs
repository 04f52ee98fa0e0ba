//! Putting the bytes of one direction of a TCP connection in order.
//!
//! Sequence numbers wrap, so bytes are placed by their 64-bit *offset* in the stream. Bytes that
//! come in order are delivered at once, and are not copied. A segment that comes early is held
//! until the gap before it is filled.
//!
//! Where segments overlap and differ, bytes that have been delivered stand. Among those that are
//! held, the one that starts first wins, and one that another covers completely is dropped. That
//! follows Linux's `tcp_data_queue_ofo`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use reprise_base::limit;

limit!(
    static HELD = "early-segments",
    256 << 20,
    "bytes of TCP segments that wait for earlier ones",
    "further segments are left out of their streams",
);

/// What a held segment counts as, besides its bytes.
const OVERHEAD: usize = 64;

/// Bytes that are now in order.
pub struct Piece<'a> {
    pub offset: u64,
    pub bytes: Cow<'a, [u8]>,
}

#[derive(Default)]
pub struct Reassembler {
    /// The sequence number of offset 0, once that is known.
    origin: Option<u32>,
    /// The offset of the first byte that has not been delivered.
    next: u64,
    /// The segments that came early, by their offsets. None covers another.
    held: BTreeMap<u64, Vec<u8>>,
    held_size: usize,
    /// The offset at which a FIN says that the stream ends.
    end: Option<u64>,
}

impl Reassembler {
    pub fn next(&self) -> u64 {
        self.next
    }

    /// The offset after the last byte that has come, in order or not.
    pub fn furthest(&self) -> u64 {
        let last = self.held.last_key_value();
        last.map_or(self.next, |(start, bytes)| start + bytes.len() as u64)
    }

    /// The memory that its held segments count as.
    pub fn held_size(&self) -> usize {
        self.held_size
    }

    pub fn has_begun(&self) -> bool {
        self.origin.is_some()
    }

    /// Whether a FIN has come, and all the bytes before it.
    pub fn is_closed(&self) -> bool {
        self.end == Some(self.next)
    }

    /// The offset nearest to [`next`](Self::next) that has this sequence number. It is negative for
    /// a byte from before the first that was seen.
    pub fn offset_of(&self, sequence: u32) -> Option<i64> {
        let expected = self.origin?.wrapping_add(self.next as u32);
        Some(self.next as i64 + i64::from(sequence.wrapping_sub(expected) as i32))
    }

    /// Makes this the sequence number of the next byte, and drops all that was held.
    pub fn begin_at(&mut self, sequence: u32) {
        *self = Self {
            origin: Some(sequence.wrapping_sub(self.next as u32)),
            next: self.next,
            ..Self::default()
        };
    }

    /// Takes a segment's payload, and adds what is now in order to `pieces`. `held_elsewhere` is
    /// the memory that other streams hold, which counts against the same limit.
    pub fn insert<'a>(
        &mut self,
        start: i64,
        payload: &'a [u8],
        fin: bool,
        held_elsewhere: usize,
        pieces: &mut Vec<Piece<'a>>,
    ) {
        let end = start + payload.len() as i64;
        if self.is_closed() || end < self.next as i64 {
            return;
        }
        if fin {
            self.end = Some(end as u64);
        }
        match usize::try_from(self.next as i64 - start) {
            Ok(repeated) => {
                self.deliver(payload[repeated..].into(), pieces);
                self.release(pieces);
            }
            Err(_) => self.hold(start as u64, payload, held_elsewhere),
        }
    }

    /// The receiver has everything before this offset, so a gap there will never be filled.
    /// Delivers the segments that were waiting behind one.
    pub fn skip_gaps_before(&mut self, offset: i64, pieces: &mut Vec<Piece>) {
        while let Some((&start, _)) = self.held.first_key_value()
            && start as i64 <= offset
        {
            self.next = start;
            self.release(pieces);
        }
    }

    fn deliver<'a>(&mut self, bytes: Cow<'a, [u8]>, pieces: &mut Vec<Piece<'a>>) {
        if !bytes.is_empty() {
            let offset = self.next;
            self.next += bytes.len() as u64;
            pieces.push(Piece { offset, bytes });
        }
    }

    /// Delivers the held segments that no gap now comes before.
    fn release(&mut self, pieces: &mut Vec<Piece>) {
        while let Some((&start, _)) = self.held.first_key_value()
            && start <= self.next
        {
            let mut bytes = self.unhold(start);
            bytes.drain(..bytes.len().min((self.next - start) as usize));
            self.deliver(bytes.into(), pieces);
        }
    }

    fn hold(&mut self, start: u64, payload: &[u8], held_elsewhere: usize) {
        let end = start + payload.len() as u64;
        let end_of = |(start, bytes): (&u64, &Vec<u8>)| start + bytes.len() as u64;
        let before = self.held.range(..=start).next_back();
        let size = payload.len() + OVERHEAD;
        if payload.is_empty()
            || before.is_some_and(|segment| end_of(segment) >= end)
            || !HELD.allows(held_elsewhere + self.held_size + size)
        {
            return;
        }
        while let Some(segment @ (&covered, _)) = self.held.range(start..).next()
            && end_of(segment) <= end
        {
            self.unhold(covered);
        }
        self.held.insert(start, payload.into());
        self.held_size += size;
    }

    fn unhold(&mut self, start: u64) -> Vec<u8> {
        let bytes = self.held.remove(&start).expect("the caller found it");
        self.held_size -= bytes.len() + OVERHEAD;
        bytes
    }
}

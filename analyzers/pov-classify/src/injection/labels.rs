//! The request's bytes, and their labels wherever they have gone.

use std::ops::Range;
use std::sync::Arc;

use reprise_flow::pieces::{by_page, in_buffers};
use reprise_flow::{Engine, How, Lookups, OffsetLabel, Reach};
use reprise_pass::network::Arrival;
use reprise_pass::{Event, Guest, TrailFilter, VirtAddr};

use super::decoded::Decoded;
use super::text::{Origin, Text};

/// So many bytes of a request are labelled, and so many of one text are examined.
const REQUEST_BUDGET: usize = 64 << 10;
pub const TEXT_BUDGET: usize = 64 << 10;
/// The bytes of all the texts with labels that are examined. A short one counts as `LEAST_COST`.
const TEXTS_BUDGET: usize = 1 << 20;
const LEAST_COST: usize = 512;

const REACH: Reach = Reach {
    lookups: Lookups::Tables,
    comparisons: false,
    pointer_tables: true,
};

/// A label's number is one more than its byte's offset in the request.
#[derive(Default)]
pub struct Labels {
    /// There is none until the first byte is read, and none after [`Labels::stop`].
    engine: Option<Engine<OffsetLabel>>,
    is_stopped: bool,
    request: Vec<u8>,
    /// How much of it has been read, and not just peeked at.
    consumed: usize,
    /// It is made when it is first needed.
    decoded: Vec<Decoded>,
    spent: usize,
    /// Whether a budget has been spent.
    pub is_cut: bool,
}

impl Labels {
    /// Whether they need the trail and the stores of devices.
    pub fn are_live(&self) -> bool {
        self.engine.is_some()
    }

    pub fn trail_filter(&self) -> Option<Arc<TrailFilter>> {
        self.engine.as_ref().map(Engine::trail_filter)
    }

    pub fn stop(&mut self) {
        self.engine = None;
        self.is_stopped = true;
    }

    /// The request as it was when the last text was examined.
    pub fn decoded(&self) -> &[Decoded] {
        &self.decoded
    }

    pub fn observe(&mut self, event: &Event) {
        match (event, &mut self.engine) {
            (Event::Trail(trail), Some(engine)) => engine.walk(trail, &mut |_, _| {}),
            (Event::Access(None, store), Some(engine)) => {
                for part in by_page(store.physical.0..store.span().end.0) {
                    let length = (part.end - part.start) as usize;
                    engine.state.shadow.clear(part.start, length);
                }
            }
            _ => {}
        }
    }

    pub fn add(&mut self, arrival: &Arrival, guest: &Guest) {
        if self.is_stopped {
            return;
        }
        let buffers = &arrival.buffers;
        let length = arrival.length;
        let start = self.consumed;
        let room = (REQUEST_BUDGET - start) as u64;
        self.is_cut |= length > room;
        let bytes = read(guest, buffers, length.min(room) as usize);
        if bytes.is_empty() {
            return;
        }
        let engine = self
            .engine
            .get_or_insert_with(|| Engine::new(guest.ram, REACH));
        for piece in in_buffers(guest, buffers, bytes.len() as u64) {
            let first = start + piece.offset as usize + 1;
            let numbers = first..first + piece.length;
            let labels = Vec::from_iter(numbers.map(|number| OffsetLabel::of(number as u32)));
            engine.state.shadow.set(piece.start.0, &labels);
        }
        let known = self.request.len() - start;
        self.request.extend(bytes.iter().skip(known));
        self.consumed += if arrival.peeks { 0 } else { bytes.len() };
        self.decoded.clear();
    }

    /// The C string at this address of the running process, if some of it is the request's.
    pub fn string(&mut self, guest: &Guest, address: u64, longest: usize) -> Option<Text> {
        self.engine.as_ref()?;
        let bytes = guest.user_string(VirtAddr(address), longest.min(TEXT_BUDGET));
        let buffer = address..address.saturating_add(bytes.len() as u64);
        self.text(guest, &[buffer], &bytes)
    }

    /// `bytes` are those at the start of these buffers of the running process.
    pub fn text(&mut self, guest: &Guest, buffers: &[Range<u64>], bytes: &[u8]) -> Option<Text> {
        let state = &self.engine.as_ref()?.state;
        let mut pieces = in_buffers(guest, buffers, bytes.len() as u64);
        pieces.retain(|piece| state.shadow.any(piece.start.0, piece.length));
        if pieces.is_empty() {
            return None;
        }
        self.spent += bytes.len().max(LEAST_COST);
        self.is_cut |= bytes.len() == TEXT_BUDGET || state.shadow.overflowed;
        if self.spent > TEXTS_BUDGET {
            self.is_cut = true;
            self.stop();
            return None;
        }
        let origin = |label: OffsetLabel| {
            let runs = state.table.runs(label);
            let runs = runs.map(|run| run.start as usize - 1..run.end as usize - 1);
            Origin {
                runs: runs.filter(|_| label.how() != How::Compared).collect(),
                is_direct: label.how() == How::Direct,
            }
        };
        let mut origins = vec![Origin::default(); bytes.len()];
        for piece in pieces {
            let labels = state.shadow.get(piece.start.0, piece.length);
            for (slot, label) in origins[piece.offset as usize..].iter_mut().zip(labels) {
                *slot = origin(label);
            }
        }
        if self.decoded.is_empty() {
            self.decoded = Decoded::all(&self.request);
        }
        Text::new(bytes, &origins, &self.decoded)
    }
}

/// Up to `longest` bytes from the start of these buffers of the running process.
pub fn read(guest: &Guest, buffers: &[Range<u64>], longest: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for buffer in buffers {
        let start = bytes.len();
        let wanted = (buffer.end - buffer.start).min((longest - start) as u64) as usize;
        bytes.resize(start + wanted, 0);
        let length = guest.read_user(VirtAddr(buffer.start), &mut bytes[start..]);
        if length < wanted {
            bytes.truncate(start + length);
            break;
        }
    }
    bytes
}

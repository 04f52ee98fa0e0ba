//! The loads and stores by which one byte came into the buffer of a call.

use std::collections::BTreeMap;

use reprise_pass::{Byte, Effect, Place, SeekError};

use super::history::{Access, History};
use super::record::Record;
use super::space::Space;

/// A trail is followed through this many accesses by pointer, and this many operations other than
/// copies, one behind the other.
const ACCESS_BUDGET: usize = 24;
const DEPTH_BUDGET: u32 = 16;
/// So many bytes are followed at once.
const BYTE_BUDGET: usize = 64;
/// A byte that is made from more than this is a length, a hash or a cipher's state. An encoding of
/// the flag takes fewer.
const ENCODING_SOURCES: usize = 4;

/// Where a byte is. Memory goes by the process's addresses, since a page may move.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spot {
    Register(Place),
    Memory(u64),
}

impl Spot {
    fn of(byte: &Byte) -> Self {
        byte.address.map_or(Self::Register(byte.place), |address| {
            Self::Memory(address.0)
        })
    }

    fn may_be_written_by(self, record: &Record) -> bool {
        match self {
            Self::Register(place) => record.may_write(place),
            Self::Memory(address) => record.spans(true).any(|span| span.contains(&address)),
        }
    }
}

/// A byte whose last writer is sought.
struct Wanted {
    /// For memory, what was loaded. If the thread stored another value, someone else stored this.
    value: Option<u8>,
    depth: u32,
}

struct Trail<'s> {
    space: &'s Space,
    wanted: BTreeMap<Spot, Wanted>,
    accesses: Vec<Access>,
}

/// Follows the byte that the newest step sends from this address. The result is newest first.
pub fn follow(
    history: &mut History,
    space: &Space,
    address: u64,
) -> Result<Vec<Access>, SeekError> {
    let sent = Wanted {
        value: None,
        depth: 0,
    };
    let mut trail = Trail {
        space,
        wanted: [(Spot::Memory(address), sent)].into(),
        accesses: Vec::new(),
    };
    if let Some(call) = history.reach(0)? {
        trail.note(0, call, false, address);
    }
    let mut index = 1;
    while !trail.wanted.is_empty()
        && trail.accesses.len() < ACCESS_BUDGET
        && let Some(record) = history.reach(index)?
    {
        let mut spots = trail.wanted.keys();
        if spots.any(|spot| spot.may_be_written_by(record)) {
            trail.undo(index, history);
        }
        index += 1;
    }
    Ok(trail.accesses)
}

impl Trail<'_> {
    fn undo(&mut self, index: usize, history: &History) {
        let record = history.record(index);
        let mut found = Vec::new();
        for effect in history.effects(index) {
            if let Some(wanted) = self.wanted.remove(&Spot::of(&effect.to))
                && wanted.value.is_none_or(|value| value == effect.to.value)
            {
                found.push((effect, wanted.depth));
            }
        }
        // What the kernel stored came from outside the process, so its trail ends.
        for span in record.spans(true) {
            let spots = Spot::Memory(span.start)..Spot::Memory(span.end);
            let stored = self.wanted.extract_if(spots, |_, _| true).last();
            if let Some((Spot::Memory(address), _)) = stored {
                self.note(index, record, true, address);
            }
        }
        for (effect, depth) in found {
            self.want_sources(index, record, &effect, depth);
        }
    }

    fn want_sources(&mut self, index: usize, record: &Record, effect: &Effect, depth: u32) {
        if let Spot::Memory(address) = Spot::of(&effect.to) {
            self.note(index, record, true, address);
        }
        let is_copy = matches!(effect.from[..], [only] if only.value == effect.to.value);
        let depth = depth + u32::from(!is_copy);
        if effect.from.len() > ENCODING_SOURCES || depth > DEPTH_BUDGET {
            return;
        }
        for source in &effect.from {
            match Spot::of(source) {
                // An entry of a constant table stands for its index.
                Spot::Memory(address) if self.space.is_constant(address) => {
                    for byte in &effect.index {
                        self.want(byte, depth + 1);
                    }
                }
                Spot::Memory(address) => {
                    self.note(index, record, false, address);
                    self.want(source, depth);
                }
                Spot::Register(_) => self.want(source, depth),
            }
        }
    }

    fn want(&mut self, byte: &Byte, depth: u32) {
        let can_be_followed = !matches!(byte.place, Place::Float(..) | Place::Pc(_));
        if can_be_followed && self.wanted.len() < BYTE_BUDGET {
            let value = byte.address.map(|_| byte.value);
            self.wanted
                .entry(Spot::of(byte))
                .or_insert(Wanted { value, depth });
        }
    }

    fn note(&mut self, index: usize, record: &Record, write: bool, address: u64) {
        if !record.is_by_pointer(address) {
            return;
        }
        // A byte that is put back where it was has only been saved, as with a coroutine's stack.
        let is_put_back = |later: &Access| later.write && later.address == address;
        if write || !self.accesses.iter().any(is_put_back) {
            self.accesses.push(Access {
                index,
                write,
                address,
            });
        }
    }
}

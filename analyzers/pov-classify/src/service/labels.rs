//! Giving flags their labels, wherever they are first seen.
//!
//! A flag is sought in RAM as the trace begins, in all that a device stores, and in the buffers of
//! each read and write. So it has labels before a program can encode it, whichever way it came.

use std::ops::Range;
use std::sync::Arc;

use reprise_flow::pieces::{self, Piece};
use reprise_flow::{Engine, FlagLabel, Label, Lookups, Reach};
use reprise_pass::{Event, Guest, PAGE_SIZE, PhysAddr, TrailFilter};

use super::flags::{self, FlagId};
use super::scanner::Search;
use super::values::SHORTEST;

const REACH: Reach = Reach {
    lookups: Lookups::Tables,
    comparisons: false,
    pointer_tables: true,
};
/// A long buffer is searched this many pages at a time.
const PAGES_AT_ONCE: usize = 64;

/// A byte that has a label, and its offset in a buffer.
pub type Labelled = (u64, FlagLabel);

/// The labels of the whole machine.
#[derive(Default)]
pub struct Labels {
    /// There is none until the first flag is seen, and until then the replay is at full speed.
    engine: Option<Engine<FlagLabel>>,
}

impl Labels {
    pub fn is_live(&self) -> bool {
        self.engine.is_some()
    }

    pub fn trail_filter(&self) -> Option<Arc<TrailFilter>> {
        self.engine.as_ref().map(Engine::trail_filter)
    }

    /// Labels the flags that are in RAM as a stretch of the replay begins.
    pub fn start(&mut self, guest: &Guest, search: &mut Search) {
        self.engine = None;
        let pages = guest.ram.ranges().flat_map(|it| it.step_by(PAGE_SIZE));
        let may_hold_data = |page: &PhysAddr| {
            guest.ram.snapshot_holds(page.frame()) || !guest.ram.is_original(page.frame())
        };
        let pages = pages.map(PhysAddr).filter(may_hold_data);
        let pages = Vec::from_iter(pages.map(|page| page..page + PAGE_SIZE as u64));
        self.label_matches(guest, &pieces::in_ram(&pages), search, false);
    }

    /// Takes the events that move labels.
    pub fn observe(&mut self, event: &Event, guest: &Guest, search: &mut Search) {
        match (event, &mut self.engine) {
            (Event::Trail(trail), Some(engine)) => engine.walk(trail),
            (Event::Disk(transfer), Some(engine)) => engine.disk_transfer(transfer),
            (Event::Access(None, store), engine) => {
                engine.iter_mut().for_each(|it| it.device_store(store));
                if store.data.len() >= SHORTEST {
                    self.label_matches(guest, &pieces::in_ram(&[store.span()]), search, false);
                }
            }
            _ => {}
        }
    }

    /// Labels each flag that a buffer holds. With `decodes`, also one that is encoded for a URL.
    pub fn label_matches(
        &mut self,
        guest: &Guest,
        buffer: &[Piece],
        search: &mut Search,
        decodes: bool,
    ) {
        let runs = buffer.chunk_by(|last, next| last.offset + last.length as u64 == next.offset);
        for part in runs.flat_map(overlapping_parts) {
            let start = part[0].offset;
            for found in search.find_all(&read(guest, part), decodes) {
                let places = found.places.iter();
                let places = places.map(|it| start + it.start as u64..start + it.end as u64);
                self.label_match(guest, part, found.flag, &Vec::from_iter(places));
            }
        }
    }

    /// `places` has the offsets of each of the flag's bytes. A copy that was made partly by
    /// branches keeps its journey.
    fn label_match(
        &mut self,
        guest: &Guest,
        buffer: &[Piece],
        flag: FlagId,
        places: &[Range<u64>],
    ) {
        let offsets = places.iter().flat_map(Range::clone);
        let mut old = offsets.map(|offset| self.get(buffer, offset));
        let journey = match old.find(|label| label.is_exact()) {
            Some(label) if label.flag() != flag => return,
            label => label.map_or(0, FlagLabel::journey),
        };
        for (index, place) in places.iter().enumerate() {
            let label = flags::label(flag, index, places.len(), journey);
            for offset in place.clone() {
                self.set(guest, buffer, (offset, label));
            }
        }
    }

    fn get(&self, buffer: &[Piece], offset: u64) -> FlagLabel {
        match (&self.engine, locate(buffer, offset)) {
            (Some(engine), Some(address)) => engine.state.shadow.at(address.0),
            _ => FlagLabel::NONE,
        }
    }

    pub fn set(&mut self, guest: &Guest, buffer: &[Piece], (offset, label): Labelled) {
        if let Some(address) = locate(buffer, offset) {
            let engine = self
                .engine
                .get_or_insert_with(|| Engine::new(guest.ram, REACH));
            engine.state.shadow.set(address.0, &[label]);
        }
    }

    /// The bytes of a buffer that have labels, in order.
    pub fn labelled(&self, buffer: &[Piece]) -> Vec<Labelled> {
        let Some(engine) = &self.engine else {
            return Vec::new();
        };
        let shadow = &engine.state.shadow;
        let pieces = buffer.iter().filter(|it| shadow.any(it.start.0, it.length));
        let bytes = pieces.flat_map(|it| (it.offset..).zip(shadow.get(it.start.0, it.length)));
        bytes.filter(|(_, label)| !label.is_none()).collect()
    }
}

/// Each part has the first page of the next too, since a flag may run on into that.
fn overlapping_parts(run: &[Piece]) -> impl Iterator<Item = &[Piece]> {
    let firsts = (0..run.len()).step_by(PAGES_AT_ONCE);
    firsts.map(|first| &run[first..run.len().min(first + PAGES_AT_ONCE + 1)])
}

fn locate(buffer: &[Piece], offset: u64) -> Option<PhysAddr> {
    let piece = buffer[..buffer.partition_point(|it| it.offset <= offset)].last()?;
    let within = offset - piece.offset;
    (within < piece.length as u64).then(|| piece.start + within)
}

/// The pieces follow each other. A page that a pack lacks reads as zeros.
pub fn read(guest: &Guest, pieces: &[Piece]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for piece in pieces.iter().filter(|it| guest.ram.holds(it.start)) {
        bytes.resize((piece.offset - pieces[0].offset) as usize, 0);
        let frame = piece.start.frame();
        // The first search reads the whole snapshot, which would otherwise stay resident.
        let page = match guest.ram.is_original(frame) {
            true => guest.ram.original_page(frame),
            false => guest.ram.page(frame),
        };
        bytes.extend(&page[piece.start.offset()..][..piece.length]);
    }
    bytes
}

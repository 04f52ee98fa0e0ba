//! Who reads the flag page, and who sends parts of it as they are.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use rangemap::RangeSet;
use reprise_pass::{
    Access, Executed, Finding, Guest, NoDetails, PAGE_SIZE, Severity, VirtAddr, finding_kinds,
    offsets,
};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;

use crate::explain::Leak;
use crate::layout::FLAG_PAGE;
use crate::site::{Located, Repeats, Site};

/// As many bytes as a PoV must submit.
pub const PROOF: usize = 4;
/// Each watched read is interpreted, and a poll may draw random numbers from the page without end.
/// So the watch stops after this many, and a verdict that a later read could change is unchecked.
const READS_WATCHED: u64 = 1 << 16;
/// After this many, only the transmits that expose more of the page are listed. The rest are
/// counted.
const EXPOSURES_SHOWN: usize = 256;

finding_kinds!("pov-classify":
    "flag-read" => Located<FlagRead>,
    "flag-transmit" => Located<FlagTransmit>,
    "flag-unwatched" => NoDetails,
);

#[derive(Serialize, JsonSchema)]
struct FlagRead {
    /// The first and the last offset in the flag page of each run of bytes.
    offsets: Vec<[u64; 2]>,
    /// How often the instruction read the page.
    reads: u64,
    /// Whether the page was read too often to be watched to the end.
    cut: bool,
}

#[derive(Serialize, JsonSchema)]
struct FlagTransmit {
    /// The first and the last offset in the flag page of each run of bytes.
    offsets: Vec<[u64; 2]>,
    /// Where those bytes were in the program's memory.
    address: u64,
}

struct Reader {
    first: Site,
    reads: u64,
    offsets: RangeSet<u64>,
}

/// A run of the page's bytes in what a call transmits.
struct Exposure {
    leak: Leak,
    offsets: Range<usize>,
}

/// The flag page, which is the same for all the binaries of a set, and what they did with it.
#[derive(Default)]
pub struct FlagPage {
    contents: Vec<u8>,
    /// Where each run of [`PROOF`] bytes is.
    index: OnceCell<FxHashMap<[u8; PROOF], usize>>,
    /// By address space and instruction.
    readers: BTreeMap<(u64, VirtAddr), Reader>,
    /// The offsets that anyone has read, the kernel included.
    read: RangeSet<u64>,
    reads: u64,
    exposures: Vec<Exposure>,
    /// The offset of each run of [`PROOF`] bytes that those transmits hold.
    exposed: RangeSet<usize>,
    repeats: u64,
}

impl FlagPage {
    pub fn learn(&mut self, contents: &[u8]) {
        self.contents = contents.into();
    }

    pub fn is_watched(&self) -> bool {
        self.reads < READS_WATCHED
    }

    pub fn note_read(&mut self, step: &Executed, access: &Access, guest: &Guest) {
        let offset = access.physical.offset() as u64;
        let offsets = offset..offset + access.data.len() as u64;
        self.reads += 1;
        self.read.insert(offsets.clone());
        let key = (guest.cpu.cr3 / PAGE_SIZE as u64, step.pc());
        if step.user {
            let first = || Site::new(guest.at - step.count, step.pc(), guest);
            let reader = self.readers.entry(key).or_insert_with(|| Reader {
                first: first(),
                reads: 0,
                offsets: RangeSet::new(),
            });
            reader.reads += 1;
            reader.offsets.insert(offsets);
        }
    }

    /// Whether a transmit from this buffer could hold part of the page.
    pub fn may_be_in(&self, buffer: &Range<u64>) -> bool {
        self.reads > 0 || buffer.start < FLAG_PAGE.end && FLAG_PAGE.start < buffer.end
    }

    pub fn note_transmit(&mut self, call: &Site, address: u64, data: &[u8]) {
        let index = self
            .index
            .get_or_init(|| self.contents.array_windows().copied().zip(0..).collect());
        let mut done = 0;
        while let Some(next) = data[done..].first_chunk() {
            done += index.get(next).map_or(1, |&offset| {
                let same = data[done..]
                    .iter()
                    .zip(&self.contents[offset..])
                    .take_while(|(a, b)| a == b);
                let length = same.count().max(PROOF);
                let proofs = offset..offset + length - PROOF + 1;
                if self.exposures.len() < EXPOSURES_SHOWN
                    || self.exposed.gaps(&proofs).next().is_some()
                {
                    let leak = Leak {
                        call: call.clone(),
                        address: address + done as u64,
                    };
                    self.exposures.push(Exposure {
                        leak,
                        offsets: offset..offset + length,
                    });
                    self.exposed.insert(proofs);
                } else {
                    self.repeats += 1;
                }
                length
            });
        }
    }

    pub fn offset_of(&self, submitted: [u8; PROOF]) -> Option<usize> {
        self.contents
            .array_windows()
            .position(|&part| part == submitted)
    }

    /// Whether the set touched any of the proof that is at this offset, or may have since the watch
    /// stopped.
    pub fn has_read(&self, offset: usize) -> bool {
        !self.is_watched() || self.was_seen_to_read(offset)
    }

    /// A finding, if the set was not seen to read that proof and only may have.
    pub fn unproven_read(&self, offset: usize, at: u64) -> Option<Finding> {
        let message = format!(
            "the submitted bytes may be a guess: none of the first {READS_WATCHED} reads of the \
             flag page touched them, and later reads are not watched"
        );
        let is_proven = self.was_seen_to_read(offset) || self.exposure_of(offset).is_some();
        (!is_proven).then(|| Finding::unchecked("flag-unwatched", at, message))
    }

    fn was_seen_to_read(&self, offset: usize) -> bool {
        self.read
            .overlaps(&(offset as u64..(offset + PROOF) as u64))
    }

    /// The first transmit of that proof as it is.
    pub fn exposure_of(&self, offset: usize) -> Option<&Leak> {
        let holds =
            |offsets: &Range<usize>| offsets.start <= offset && offset + PROOF <= offsets.end;
        self.exposures
            .iter()
            .find(|exposure| holds(&exposure.offsets))
            .map(|exposure| &exposure.leak)
    }

    /// Of the instructions that read that proof, the one that read least else.
    pub fn narrowest_reader(&self, offset: usize) -> Option<&Site> {
        let readers = self
            .readers
            .values()
            .filter(|reader| reader.offsets.contains(&(offset as u64)));
        readers
            .min_by_key(|reader| offsets::total(&reader.offsets))
            .map(|reader| &reader.first)
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let reads = self.readers.values().map(
            |Reader {
                 first,
                 reads,
                 offsets,
             }| {
                let message = format!(
                    "{} reads {} of the flag page",
                    first.code,
                    offsets::text(offsets)
                );
                let finding = first.finding("flag-read", Severity::Info, message);
                finding.with_details(FlagRead {
                    offsets: offsets::runs(offsets),
                    reads: *reads,
                    cut: !self.is_watched(),
                })
            },
        );
        let repeats = self
            .exposures
            .last()
            .filter(|_| self.repeats > 0)
            .map(|last| {
                let message = format!(
                    "{} more transmits of the same parts of the flag page are not listed",
                    self.repeats
                );
                let finding = last.leak.call.finding("repeats", Severity::Info, message);
                finding.with_details(Repeats {
                    of: "flag-transmit",
                    count: self.repeats,
                })
            });
        reads.chain(repeats).chain(self.exposures.iter().map(
            |Exposure {
                 leak: Leak { call, address },
                 offsets,
             }| {
                let offsets = iter::once(offsets.start as u64..offsets.end as u64).collect();
                let message = format!(
                    "the program transmits {} of the flag page, from {address:#x}",
                    offsets::text(&offsets)
                );
                let finding = call.finding("flag-transmit", Severity::Warning, message);
                finding.with_details(FlagTransmit {
                    offsets: offsets::runs(&offsets),
                    address: *address,
                })
            },
        ))
    }
}

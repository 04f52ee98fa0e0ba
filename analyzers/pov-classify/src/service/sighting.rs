//! The flags in one reply, whether they are found by their text or by their labels.
//!
//! A reply is what one side of a connection sends until the other says something. Each flag is
//! sighted once in it: as soon as all of it has left, or else when the reply is over.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use reprise_flow::FlagLabel;
use rustc_hash::FxHashSet;

use super::exposure::{Coverage, Exposure, Extent};
use super::flags::{FlagId, Flags};
use super::journey::JourneyId;
use super::send::SendRequest;

/// A send, and how far into it a flag begins.
#[derive(Clone)]
pub struct Sender {
    pub send: Rc<SendRequest>,
    pub offset: u64,
}

/// Some or all of a flag has left.
pub struct Sighting {
    pub flag: FlagId,
    pub extent: Extent,
    pub covered: Coverage,
    /// Whether its text is there as it is.
    pub is_literal: bool,
    pub journey: JourneyId,
    /// The send that completed it, if that is known.
    pub sender: Option<Sender>,
}

/// What one reply holds of one flag.
#[derive(Default)]
struct Tally {
    exposure: Exposure,
    /// In the stream, from the first byte that covered something to the last.
    span: Option<Range<u64>>,
    journey: JourneyId,
    sender: Option<Sender>,
    /// Whether the kernel took it straight from the flag's file.
    is_relayed: bool,
    is_sighted: bool,
}

/// The present reply of one stream.
#[derive(Default)]
pub struct Reply {
    tallies: BTreeMap<FlagId, Tally>,
    /// Those that have covered more since they were last looked at.
    grown: Vec<FlagId>,
    /// The flags of its earlier replies, which its cipher or compressor may still have in its state.
    earlier: FxHashSet<FlagId>,
}

impl Reply {
    /// Takes a byte at this offset of the stream. `sender` finds the send of a span.
    pub fn add(
        &mut self,
        offset: u64,
        label: FlagLabel,
        flags: &Flags,
        sender: impl FnOnce(&Range<u64>) -> Option<Sender>,
    ) {
        let flag = label.flag();
        let is_whole = label.offsets().len() == flags.get(flag).offsets();
        if is_whole && self.earlier.contains(&flag) && !self.tallies.contains_key(&flag) {
            return;
        }
        let tally = self.tallies.entry(flag).or_default();
        let has_grown = tally.exposure.add(label);
        if self.grown.last() != Some(&flag) {
            self.grown.push(flag);
        }
        if has_grown || tally.sender.is_none() {
            let start = tally.span.as_ref().map_or(offset, |span| span.start);
            let span = start..offset + 1;
            tally.sender = sender(&span);
            tally.span = has_grown.then_some(span).or(tally.span.take());
            tally.journey = label.journey();
            let send = tally.sender.as_ref().map(|it| &it.send);
            tally.is_relayed |= send.is_some_and(|send| send.relays_flag_file);
        }
    }

    /// Takes a flag whose text is at this span of the stream.
    pub fn literal(
        &mut self,
        flag: FlagId,
        span: &Range<u64>,
        sender: Option<Sender>,
        flags: &Flags,
    ) -> Option<Sighting> {
        // A greedy pattern may match more or less here than where the bytes were labelled.
        let is_within = |tally: &Tally| {
            let own = tally.span.as_ref();
            own.is_some_and(|own| span.contains(&own.start) && own.end <= span.end)
        };
        let known = match self.tallies.contains_key(&flag) {
            true => None,
            false => self
                .grown
                .iter()
                .rev()
                .find(|it| is_within(&self.tallies[it])),
        };
        // A flag whose case was changed, or whose letters were swapped, may still match the pattern.
        let is_as_long = |known: &FlagId| flags.get(*known).length == flags.get(flag).length;
        let original = known.copied().filter(is_as_long);
        let tally = self.tallies.entry(*known.unwrap_or(&flag)).or_default();
        (!std::mem::replace(&mut tally.is_sighted, true)).then(|| Sighting {
            flag: original.unwrap_or(flag),
            extent: Extent::Whole,
            covered: tally.exposure.covered,
            is_literal: original.is_none(),
            journey: tally.journey,
            sender,
        })
    }

    /// The flags that have newly left whole.
    pub fn take_whole(&mut self, flags: &Flags) -> Vec<Sighting> {
        let grown = std::mem::take(&mut self.grown).into_iter();
        let sight = |flag| {
            self.tallies
                .get_mut(&flag)?
                .sight(flag, flags, Extent::Whole)
        };
        grown.filter_map(sight).collect()
    }

    /// The flags of which most has left, for a reply that seems to be over.
    pub fn take_most(&mut self, flags: &Flags) -> Vec<Sighting> {
        let tallies = self.tallies.iter_mut();
        let sightings = tallies.filter_map(|(&flag, tally)| tally.sight(flag, flags, Extent::Most));
        sightings.collect()
    }

    /// Ends the reply, and returns all that is left of it.
    pub fn end(&mut self, flags: &Flags) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        self.grown.clear();
        for (flag, mut tally) in std::mem::take(&mut self.tallies) {
            let was_sighted = tally.is_sighted;
            let sighting = tally.sight(flag, flags, Extent::Part);
            if was_sighted
                || sighting
                    .as_ref()
                    .is_some_and(|it| it.extent >= Extent::Most)
            {
                self.earlier.insert(flag);
            }
            sightings.extend(sighting);
        }
        sightings
    }

    pub fn is_empty(&self) -> bool {
        self.tallies.is_empty()
    }
}

impl Tally {
    fn sight(&mut self, flag: FlagId, flags: &Flags, least: Extent) -> Option<Sighting> {
        let extent = match self.exposure.extent(flags.get(flag)) {
            Extent::Part if self.is_relayed => Extent::Most,
            extent => extent,
        };
        if extent < least || std::mem::replace(&mut self.is_sighted, true) {
            return None;
        }
        Some(Sighting {
            flag,
            extent,
            covered: self.exposure.covered,
            is_literal: false,
            journey: self.journey,
            sender: self.sender.clone(),
        })
    }
}

//! Deciding that an access has moved a needle.
//!
//! `memcpy` and its kin move bytes in any order and width, so the stream of data that one
//! instruction sees is no guide. What counts is that the needle lies in memory where the access
//! falls.

use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;
use aho_corasick::{Anchored, Input};
use reprise_pass::{Access, Guest, PAGE_SIZE, PhysAddr, VirtAddr, limit};
use rustc_hash::FxHashMap;

use crate::strings::needles::Needle;

limit!(
    static UNFINISHED = "partial-strings",
    1 << 22,
    "strings that are partly read or written",
    "`strings` forgets those partial matches, and may miss some strings",
);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Match {
    pub needle: usize,
    pub write: bool,
    /// Of its first byte. For a device, it is physical.
    pub address: u64,
    /// Whether its bytes took turns at that one address.
    pub bytewise: bool,
}

pub struct Matcher {
    automaton: NFA,
    start: StateID,
    /// Whether any needle has this byte.
    alphabet: [bool; 256],
    /// Which bytes of a needle each thread has touched, since it last touched them all.
    touched: FxHashMap<(u32, Match), Vec<bool>>,
    /// How far the single bytes that an instruction stores in one place have come to spelling a
    /// needle.
    spelled: FxHashMap<(VirtAddr, PhysAddr), StateID>,
    haystack: Vec<u8>,
}

impl Matcher {
    pub fn new(needles: &[Needle]) -> Self {
        let automaton =
            NFA::new(needles.iter().map(|needle| &needle.bytes)).expect("needles are limited");
        let start = automaton
            .start_state(Anchored::No)
            .expect("an NFA has both starts");
        let mut alphabet = [false; 256];
        needles
            .iter()
            .flat_map(|needle| &needle.bytes)
            .for_each(|&byte| alphabet[usize::from(byte)] = true);
        Self {
            automaton,
            start,
            alphabet,
            touched: FxHashMap::default(),
            spelled: FxHashMap::default(),
            haystack: Vec::new(),
        }
    }

    /// A needle is found when a store completes it, or when all of it has been read or written
    /// again.
    pub fn in_place(
        &mut self,
        access: &Access,
        thread: u32,
        guest: &Guest,
        found: &mut Vec<Match>,
    ) {
        if !access
            .data
            .iter()
            .any(|&byte| self.alphabet[usize::from(byte)])
            || !guest.ram.holds(access.physical)
        {
            return;
        }
        let first = surround(
            access,
            self.automaton.max_pattern_len() - 1,
            guest,
            &mut self.haystack,
        );
        let base = access
            .address
            .map_or(access.physical.0, |address| address.0)
            .wrapping_sub(first as u64);
        let matches = self
            .automaton
            .try_find_overlapping_iter(Input::new(&self.haystack));
        for hit in matches.expect("the search is of the standard kind") {
            let from = hit.start().max(first);
            let to = hit.end().min(first + access.data.len());
            if from >= to {
                continue;
            }
            let needle = hit.pattern().as_usize();
            let address = base.wrapping_add(hit.start() as u64);
            let find = Match {
                needle,
                write: access.is_write(),
                address,
                bytewise: false,
            };
            let is_new = |old: &Vec<u8>| old[from - first..to - first] != self.haystack[from..to];
            make_room(&mut self.touched);
            let touched = self
                .touched
                .entry((thread, find))
                .or_insert_with(|| vec![false; hit.len()]);
            touched[from - hit.start()..to - hit.start()].fill(true);
            if access.replaced.as_ref().is_some_and(is_new) || !touched.contains(&false) {
                self.touched.remove(&(thread, find));
                found.push(find);
            }
        }
    }

    /// A program that reads its input a byte at a time may never hold the needle whole.
    pub fn bytewise(&mut self, access: &Access, pc: VirtAddr, found: &mut Vec<Match>) {
        let (&[byte], true, Some(VirtAddr(address))) =
            (&access.data[..], access.is_write(), access.address)
        else {
            return;
        };
        let before = self
            .spelled
            .remove(&(pc, access.physical))
            .unwrap_or(self.start);
        let state = self.automaton.next_state(Anchored::No, before, byte);
        if state != self.start {
            make_room(&mut self.spelled);
            self.spelled.insert((pc, access.physical), state);
        }
        if self.automaton.is_match(state) {
            let needles = (0..self.automaton.match_len(state))
                .map(|index| self.automaton.match_pattern(state, index));
            let long = needles.filter(|&needle| self.automaton.pattern_len(needle) > 1);
            found.extend(long.map(|needle| Match {
                needle: needle.as_usize(),
                write: true,
                address,
                bytewise: true,
            }));
        }
    }
}

fn make_room<K, V>(table: &mut FxHashMap<K, V>) {
    if !UNFINISHED.allows(table.len() + 1) {
        table.clear();
    }
}

/// Fills `haystack` with an access's data and up to `reach` bytes on each side. Says where the data
/// begins.
fn surround(access: &Access, reach: usize, guest: &Guest, haystack: &mut Vec<u8>) -> usize {
    let ram = |address, length| guest.ram.slice(address, length).unwrap_or_default();
    let other_page = |distance: usize, length| {
        let address = access.address.filter(|_| length > 0)? + distance as u64;
        guest
            .physical(address)
            .filter(|&address| guest.ram.holds(address))
            .map(|address| ram(address, length))
    };
    let span = access.span();
    let before = reach.min(span.start.offset());
    let after = reach.min((PAGE_SIZE - span.end.offset()) % PAGE_SIZE);
    haystack.clear();
    haystack.extend(other_page(reach.wrapping_neg(), reach - before).unwrap_or_default());
    haystack.extend(ram(PhysAddr(span.start.0 - before as u64), before));
    let first = haystack.len();
    haystack.extend(&access.data);
    haystack.extend(ram(span.end, after));
    haystack.extend(other_page(access.data.len() + after, reach - after).unwrap_or_default());
    first
}

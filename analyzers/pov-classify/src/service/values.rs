//! Every value that the flag's file has held, and a search whose time does not grow with their
//! number.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use reprise_pass::limit;

limit!(
    static VALUES = "flag-values",
    1 << 20,
    "values of the flag's file",
    "leaks of later values are missed",
);

/// A shorter value would be found by chance.
pub const SHORTEST: usize = 4;
/// A longer value is known by this much of its start, so it is found whatever its length.
pub const PREFIX: usize = 256;
const FILTER_BITS: u32 = 20;

/// The last bytes of a value.
type Ending = [u8; SHORTEST];

/// All that is known of what the flag's file has held.
#[derive(Default)]
pub struct FlagValues {
    pub flags: Values,
    /// Lines of the file that may or may not be flags.
    pub possible: Values,
}

impl FlagValues {
    pub fn set(&mut self, is_certain: bool) -> &mut Values {
        match is_certain {
            true => &mut self.flags,
            false => &mut self.possible,
        }
    }
}

/// A set of byte strings that can all be searched for at once.
#[derive(Default)]
pub struct Values {
    all: HashSet<Box<[u8]>>,
    lengths: HashMap<Ending, Vec<usize>>,
    /// A bit for the hash of each ending. It rules most places out at once.
    filter: Vec<u64>,
}

impl Values {
    /// Says whether it is new. One that is too short is left out.
    pub fn insert(&mut self, value: &[u8]) -> bool {
        let Some(&ending) = value.last_chunk() else {
            return false;
        };
        if self.all.contains(value) || !VALUES.allows(self.all.len() + 1) {
            return false;
        }
        let lengths = self.lengths.entry(ending).or_default();
        if !lengths.contains(&value.len()) {
            lengths.push(value.len());
        }
        let (word, bit) = filter_bit(ending);
        self.filter.resize(1 << FILTER_BITS >> 6, 0);
        self.filter[word] |= bit;
        self.all.insert(value.into())
    }

    /// Says whether it was there.
    pub fn remove(&mut self, value: &[u8]) -> bool {
        self.all.remove(value)
    }

    /// Those that end after the index `from`, by their starts and with the longest first.
    pub fn find(&self, bytes: &[u8], from: usize) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if self.all.is_empty() {
            return found;
        }
        let mut end = (from + 1).max(SHORTEST);
        while let Some(&ending) = bytes.get(..end).and_then(<[u8]>::last_chunk) {
            let (word, bit) = filter_bit(ending);
            if self.filter[word] & bit != 0 {
                let lengths = self.lengths.get(&ending).into_iter().flatten();
                let spans = lengths.filter_map(|&length| Some(end.checked_sub(length)?..end));
                found.extend(spans.filter(|span| self.all.contains(&bytes[span.clone()])));
            }
            end += 1;
        }
        found.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
        found
    }
}

#[inline]
fn filter_bit(ending: Ending) -> (usize, u64) {
    let hash = u32::from_le_bytes(ending).wrapping_mul(0x9e37_79b1) >> (u32::BITS - FILTER_BITS);
    (hash as usize / 64, 1 << (hash % 64))
}

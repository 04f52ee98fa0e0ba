//! Every flag that has been seen, by the number that its labels have.

use std::ops::RangeInclusive;
use std::rc::Rc;

use reprise_flow::FlagLabel;
use reprise_pass::limit;
use rustc_hash::FxHashMap;

limit!(
    static KNOWN = "known-flags",
    1 << 20,
    "different flags",
    "later flags are not tracked, and their leaks are missed",
);

/// A label has room for this many offsets. In a longer flag, several bytes share each.
const OFFSETS: usize = 256;

/// Anything shorter between a flag's braces may leave by chance, or as a hint.
const SHORTEST_CORE: usize = 8;

pub type FlagId = u32;

pub struct KnownFlag {
    pub text: Rc<str>,
    /// In bytes.
    pub length: usize,
    /// Whether a file that `--flag` names has held it.
    pub is_of_file: bool,
}

impl KnownFlag {
    /// How many offsets its labels have.
    pub fn offsets(&self) -> usize {
        self.length.min(OFFSETS)
    }

    /// The offsets between the braces of a flag like `NAME{...}`. Every player knows the rest.
    pub fn core(&self) -> Option<RangeInclusive<u8>> {
        let (name, core) = self.text.strip_suffix('}')?.split_once('{')?;
        let is_exact = self.text.len() == self.length && self.length <= OFFSETS;
        (is_exact && core.len() >= SHORTEST_CORE)
            .then(|| (name.len() + 1) as u8..=(self.length - 2) as u8)
    }
}

#[derive(Default)]
pub struct Flags {
    /// The first has the number 1.
    all: Vec<KnownFlag>,
    ids: FxHashMap<Rc<str>, FlagId>,
}

impl Flags {
    /// The number of a flag, which is added if it is new and there is room.
    pub fn id(&mut self, text: &str, length: usize) -> Option<FlagId> {
        if let Some(&id) = self.ids.get(text) {
            let known = &mut self.all[id as usize - 1];
            known.length = known.length.max(length);
            return Some(id);
        }
        let id = self.all.len() as FlagId + 1;
        if !KNOWN.allows(id as usize) || id > FlagLabel::LAST_FLAG {
            return None;
        }
        let text = Rc::<str>::from(text);
        self.ids.insert(Rc::clone(&text), id);
        self.all.push(KnownFlag {
            text,
            length,
            is_of_file: false,
        });
        Some(id)
    }

    pub fn get(&self, id: FlagId) -> &KnownFlag {
        &self.all[id as usize - 1]
    }

    pub fn note_in_file(&mut self, id: FlagId) {
        self.all[id as usize - 1].is_of_file = true;
    }
}

/// The label of the byte at `index` of a flag's `length`.
pub fn label(flag: FlagId, index: usize, length: usize, journey: u32) -> FlagLabel {
    let offset = index * length.min(OFFSETS) / length;
    FlagLabel::new(flag, offset as u8, journey)
}

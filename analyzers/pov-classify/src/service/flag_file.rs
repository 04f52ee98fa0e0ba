//! What one of the flags' files holds, as that changes.

use std::ops::Range;

use reprise_flow::pieces;
use reprise_pass::structures::{Inode, Target};
use reprise_pass::{Fault, Guest, PAGE_SIZE, limit};

use super::flag_text::{Parts, is_binary, prefix};
use super::flags;
use super::journey::JourneyId;
use super::labels::Labels;
use super::scanner::Search;
use super::values::{FlagValues, SHORTEST};

limit!(
    static TEXT = "flag-file",
    1 << 20,
    "bytes of text in the flag's file",
    "leaks of the flags on later lines are missed",
);

/// How much of the file is read first.
const HEAD: u64 = PAGE_SIZE as u64;

struct Draft {
    value: Vec<u8>,
    is_certain: bool,
}

/// Learns each value that a file holds.
#[derive(Default)]
pub struct FlagFile {
    /// What it held when it was last read, and where the flags are in that.
    contents: Vec<u8>,
    spans: Vec<Range<usize>>,
    /// The values that a write has left without a line's end. If the next write adds to the file,
    /// they were no values.
    drafts: Vec<Draft>,
    pub has_held_any: bool,
    has_held_short: bool,
    pub unreadable: Option<Fault>,
}

impl FlagFile {
    pub fn has_held_short(&self) -> bool {
        self.has_held_short || self.drafts.iter().any(Draft::is_short)
    }

    /// `written` counts what the call that has just used it wrote.
    pub fn read(&mut self, inode: Inode, written: Option<u64>, values: &mut FlagValues) {
        self.learn(
            read(inode.size(), |length| inode.head(length)),
            written,
            values,
        );
    }

    /// The same, for a file that the kernel may not have in RAM.
    pub fn read_target(&mut self, target: Target, values: &mut FlagValues) {
        self.learn(
            read(target.size(), |length| target.head(length)),
            None,
            values,
        );
    }

    /// Labels its flags in the page cache, where every way of reading a file meets. Those in a page
    /// that is not there yet are labelled by their values, as the disk delivers them.
    pub fn label(
        &self,
        inode: Inode,
        journey: JourneyId,
        guest: &Guest,
        labels: &mut Labels,
        search: &mut Search,
    ) -> Result<(), Fault> {
        let cached = pieces::in_file(inode, 0..self.contents.len() as u64)?;
        for span in self.spans.iter().filter(|span| span.len() >= SHORTEST) {
            let text = String::from_utf8_lossy(prefix(&self.contents[span.clone()]));
            let Some(flag) = search.flags.id(&text, span.len()) else {
                continue;
            };
            search.flags.note_in_file(flag);
            for (index, offset) in span.clone().enumerate() {
                let label = flags::label(flag, index, span.len(), journey);
                labels.set(guest, &cached, (offset as u64, label));
            }
        }
        Ok(())
    }

    /// Takes what the file now holds. `written` counts what the call that used it wrote.
    fn learn(
        &mut self,
        contents: Result<Vec<u8>, Fault>,
        written: Option<u64>,
        values: &mut FlagValues,
    ) {
        let contents = match contents {
            Ok(contents) => contents,
            Err(fault) => return self.unreadable = Some(fault),
        };
        let added = contents.strip_prefix(&self.contents[..]);
        let is_continued = written.is_some() && written == added.map(|added| added.len() as u64);
        for draft in std::mem::take(&mut self.drafts) {
            match is_continued {
                true => _ = values.set(draft.is_certain).remove(&draft.value),
                false => self.has_held_short |= draft.is_short(),
            }
        }
        if is_continued || contents != self.contents {
            let is_unfinished = written.is_some() && !contents.ends_with(b"\n");
            let parts = Parts::of(&contents);
            self.add(&parts, is_unfinished, values);
            let span = |flag: &&[u8]| {
                let start = flag.as_ptr().addr() - contents.as_ptr().addr();
                start..start + flag.len()
            };
            self.spans = parts.flags.iter().map(span).collect();
        }
        if contents.iter().any(u8::is_ascii_graphic) {
            // What was not in memory is there once it has been read.
            self.unreadable = self.unreadable.filter(|_| written.is_some());
        }
        self.contents = contents;
    }

    fn add(&mut self, parts: &Parts, is_unfinished: bool, values: &mut FlagValues) {
        self.has_held_any |= !parts.flags.is_empty();
        for (list, is_certain) in [(&parts.flags, true), (&parts.possible, false)] {
            for value in list.iter().copied().map(prefix) {
                let is_new = values.set(is_certain).insert(value);
                let is_short = is_certain && value.len() < SHORTEST;
                if is_unfinished && (is_new || is_short) {
                    let value = value.into();
                    self.drafts.push(Draft { value, is_certain });
                } else {
                    self.has_held_short |= is_short;
                }
            }
        }
        // A greeting that was written first was all that the file held for a while.
        for greeting in parts.greetings.iter().copied().map(prefix) {
            if values.flags.remove(greeting) {
                values.possible.insert(greeting);
            }
        }
    }
}

impl Draft {
    fn is_short(&self) -> bool {
        self.is_certain && self.value.len() < SHORTEST
    }
}

/// Reads all of a text, and the start of any other file. `head` reads up to a length.
fn read(
    size: Result<u64, Fault>,
    head: impl Fn(u64) -> Result<Vec<u8>, Fault>,
) -> Result<Vec<u8>, Fault> {
    let start = head(HEAD)?;
    let size = size?;
    if size <= HEAD || is_binary(&start) {
        return Ok(start);
    }
    head(TEXT.clamp(size))
}

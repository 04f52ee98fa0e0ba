//! Which entry may follow which.

use crate::{Action, Entry, Header, Kind, Moment};

/// Tracks the entries read so far, to refuse one that is out of place.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Order {
    packed: bool,
    first: bool,
    time: u64,
    /// What the last keyframe has yet to bring.
    pages: u64,
    ended: bool,
    sealed: bool,
}

impl Order {
    pub fn new(header: &Header) -> Self {
        Self {
            packed: header.pack.is_some(),
            first: true,
            time: 0,
            pages: 0,
            ended: false,
            sealed: false,
        }
    }

    pub fn is_packed(&self) -> bool {
        self.packed
    }

    /// Whether the file must end here.
    pub fn is_over(&self) -> bool {
        if self.packed { self.sealed } else { self.ended }
    }

    /// Whether this is a pack whose run has ended, and whose seal has yet to come.
    pub fn awaits_seal(&self) -> bool {
        self.packed && self.ended && !self.sealed
    }

    /// Says whether `entry` may come next.
    pub fn admit(&mut self, entry: &Entry) -> bool {
        let first = std::mem::take(&mut self.first);
        match entry {
            Entry::Pages(pages) => self
                .pages
                .checked_sub(pages.numbers.len() as u64)
                .map(|left| self.pages = left)
                .is_some(),
            _ if self.pages > 0 => false,
            Entry::Kernel(_) => self.packed && first,
            Entry::Seal(_) => {
                self.sealed = true;
                self.packed
            }
            _ if self.ended => false,
            Entry::Keyframe(keyframe) => {
                self.pages = keyframe.pages;
                self.reach(keyframe.time)
            }
            Entry::Event(event) => {
                self.ended = matches!(
                    event.kind,
                    Kind::Moment(Moment {
                        action: Action::End(_),
                        ..
                    })
                );
                self.reach(event.time)
            }
        }
    }

    fn reach(&mut self, time: u64) -> bool {
        std::mem::replace(&mut self.time, time) <= time
    }
}

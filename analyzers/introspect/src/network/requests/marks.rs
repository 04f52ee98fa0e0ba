//! Whom the unread bytes of a stream were written for.

use std::collections::VecDeque;
use std::ops::Range;

use super::request::Work;

/// Of one stream. Beyond it, the oldest unread bytes are for unknown work.
const MARKS_CACHED: usize = 64;

/// It covers the bytes up to the next mark.
struct Mark {
    from: u64,
    work: Work,
}

/// Sorted by offset.
#[derive(Default)]
pub struct Marks(VecDeque<Mark>);

impl Marks {
    /// Says that the bytes from this offset on are for `work`.
    pub fn put(&mut self, from: u64, work: Work) {
        while self.0.back().is_some_and(|last| last.from >= from) {
            self.0.pop_back();
        }
        if self.last() == Some(&work) {
            return;
        }
        if self.0.len() >= MARKS_CACHED {
            self.0.remove(1);
            self.0[0].work = Work::Unknown;
        }
        self.0.push_back(Mark { from, work });
    }

    pub fn last(&self) -> Option<&Work> {
        self.0.back().map(|mark| &mark.work)
    }

    pub fn at(&self, offset: u64) -> Option<&Work> {
        let mark = self.0.iter().rfind(|mark| mark.from <= offset)?;
        Some(&mark.work)
    }

    /// Whom the reader of these bytes works for. The marks before them are dropped.
    pub fn read(&mut self, bytes: Range<u64>) -> Work {
        while self.0.get(1).is_some_and(|next| next.from <= bytes.start) {
            self.0.pop_front();
        }
        let is_unmarked = self.0.front().is_none_or(|first| first.from > bytes.start);
        let marked = self.0.iter().take_while(|mark| mark.from < bytes.end);
        is_unmarked
            .then_some(Work::None)
            .into_iter()
            .chain(marked.map(|mark| mark.work.clone()))
            .reduce(combine)
            .unwrap_or_default()
    }
}

/// Of one client's requests the later counts. Any other mixture is ambiguous.
fn combine(earlier: Work, later: Work) -> Work {
    match (&earlier, &later) {
        (Work::Request(one), Work::Request(other)) if one.session == other.session => later,
        _ if earlier == later => later,
        _ if earlier.is_service() || later.is_service() => Work::Unknown,
        _ => Work::None,
    }
}

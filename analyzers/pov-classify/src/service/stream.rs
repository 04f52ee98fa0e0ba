//! Finding flags in what one connection sends, however that is divided among calls.

use std::ops::Range;

use rangemap::RangeSet;

use super::pattern::{Matcher, Progress, Window};
use super::values::{PREFIX, Values};

/// How much of a flag a finding shows. As much of each stream is kept between calls.
const FLAG_SHOWN: usize = 4 * PREFIX;

/// What is searched for.
pub struct Search {
    pub values: Values,
    pub pattern: Option<Matcher>,
}

pub struct Flag {
    /// Where it is in the stream.
    pub span: Range<u64>,
    pub text: String,
}

#[derive(Default)]
pub struct Stream {
    window: Window,
    progress: Progress,
    /// What has been reported, so that a flag which is both a value and a match counts once.
    reported: RangeSet<u64>,
    is_undecided: bool,
}

impl Stream {
    pub fn sent(&self) -> u64 {
        self.window.end()
    }

    /// Whether it ends in a match that the next byte may undo.
    pub fn is_undecided(&self) -> bool {
        self.is_undecided
    }

    pub fn send(&mut self, piece: &[u8], search: &mut Search) -> Vec<Flag> {
        self.trim();
        let from = self.window.bytes.len();
        self.window.bytes.extend(piece);
        let values = search.values.find(&self.window.bytes, from).into_iter();
        let offset = |index: usize| self.window.start + index as u64;
        let mut found = Vec::from_iter(values.map(|span| offset(span.start)..offset(span.end)));
        if let Some(matcher) = &mut search.pattern {
            matcher.scan(&mut self.progress, &self.window, from, &mut found);
        }
        self.flags(found)
    }

    /// A call has sent its last piece.
    pub fn pause(&mut self, search: &mut Search) -> Vec<Flag> {
        let mut found = Vec::new();
        if let Some(matcher) = &mut search.pattern {
            self.is_undecided = matcher.pause(&mut self.progress, &self.window, &mut found);
        }
        let flags = self.flags(found);
        self.trim();
        self.window.bytes.shrink_to(2 * FLAG_SHOWN);
        flags
    }

    /// A datagram has ended, or the peer has answered, or the connection is gone.
    pub fn end_message(&mut self, search: &mut Search) -> Vec<Flag> {
        let mut found = Vec::new();
        if let Some(matcher) = &mut search.pattern {
            matcher.end_message(&mut self.progress, &self.window, &mut found);
        }
        self.is_undecided = false;
        self.flags(found)
    }

    fn trim(&mut self) {
        let passed = self.window.bytes.len().saturating_sub(FLAG_SHOWN);
        self.window.bytes.drain(..passed);
        self.window.start += passed as u64;
        if self.window.start > 0 && !self.reported.is_empty() {
            self.reported.remove(0..self.window.start);
        }
    }

    /// Of spans that overlap, the first counts.
    fn flags(&mut self, spans: Vec<Range<u64>>) -> Vec<Flag> {
        let mut flags = Vec::new();
        for span in spans {
            if !span.is_empty() && !self.reported.overlaps(&span) {
                self.reported.insert(span.clone());
                flags.push(Flag {
                    text: self.text(&span),
                    span,
                });
            }
        }
        flags.sort_by_key(|flag| flag.span.start);
        flags
    }

    fn text(&self, span: &Range<u64>) -> String {
        let bytes = &self.window.bytes[self.window.index(span.start)..self.window.index(span.end)];
        let (before, shown, after) = match bytes.len().checked_sub(FLAG_SHOWN) {
            excess if span.start < self.window.start => ("...", &bytes[excess.unwrap_or(0)..], ""),
            Some(1..) => ("", &bytes[..FLAG_SHOWN], "..."),
            _ => ("", bytes, ""),
        };
        format!("{before}{}{after}", String::from_utf8_lossy(shown))
    }
}

#[cfg(test)]
mod tests {
    use super::super::pattern::Pattern;
    use super::*;

    fn search(pattern: Option<&str>, values: &[&str]) -> Search {
        let pattern = pattern.map(|text| Matcher::new(Pattern::parse(text).unwrap()));
        let mut search = Search {
            values: Values::default(),
            pattern,
        };
        values
            .iter()
            .for_each(|value| _ = search.values.insert(value.as_bytes()));
        search
    }

    /// The flags, each with the number of the write that it was reported in. The close comes after
    /// the last.
    fn found<T: AsRef<[u8]>>(
        search: &mut Search,
        writes: impl IntoIterator<Item = T>,
    ) -> Vec<(usize, String)> {
        let mut stream = Stream::default();
        let mut steps = Vec::new();
        for write in writes {
            let mut flags = stream.send(write.as_ref(), search);
            flags.extend(stream.pause(search));
            steps.push(flags);
        }
        steps.push(stream.end_message(search));
        let numbered = steps.into_iter().enumerate();
        numbered
            .flat_map(|(step, flags)| flags.into_iter().map(move |flag| (step, flag.text)))
            .collect()
    }

    #[track_caller]
    fn check(pattern: &str, writes: &[&str], expected: &[(usize, &str)]) {
        let found = found(&mut search(Some(pattern), &[]), writes);
        assert_eq!(
            Vec::from_iter(found.iter().map(|(step, text)| (*step, &**text))),
            expected,
            "{pattern}"
        );
    }

    #[test]
    fn a_greedy_match_is_reported_once_and_at_once() {
        check(
            r"FLAG\w+",
            &["a FLAGb", "c", "d FLAGe", " "],
            &[(0, "FLAGb"), (2, "FLAGe")],
        );
        check(
            r"FLAG\{.*\}",
            &["FLAG{a}", "FLAG{b} "],
            &[(0, "FLAG{a}"), (1, "FLAG{b}")],
        );
        check(
            r"FLAG(_\d\d)+",
            &["FLAG_12_34_5 FLAG_67_"],
            &[(0, "FLAG_12_34"), (0, "FLAG_67")],
        );
    }

    #[test]
    fn a_write_ends_no_word() {
        check(
            r"\bF\d\d\b",
            &["x", "F12 F34", "5 F67", " F89"],
            &[(3, "F67"), (4, "F89")],
        );
        check(r"^F\d", &["F1", "F2"], &[(0, "F1")]);
    }

    #[test]
    fn every_division_of_a_stream_has_the_same_flags() {
        let flags = Vec::from_iter(
            (0..40).map(|number| format!("FLAG{{{number}{}}}", "x".repeat(number * 6))),
        );
        let text = format!("FLAG{{ {}", flags.join("FLA"));
        let values = Vec::from_iter(flags.iter().map(String::as_str));
        let patterns = [r"FLAG\{\w+\}", r"\w{4}\{\w+\}"].map(Some);
        let searches = [
            (patterns[0], &[][..]),
            (patterns[1], &[]),
            (None, &values),
            (patterns[0], &values),
        ];
        for (pattern, values) in searches {
            for size in [1, 2, 3, 7, 100, 1025, text.len()] {
                let found = found(&mut search(pattern, values), text.as_bytes().chunks(size));
                assert_eq!(
                    Vec::from_iter(found.into_iter().map(|(_, text)| text)),
                    flags,
                    "{pattern:?} {size}"
                );
            }
        }
    }

    #[test]
    fn a_match_may_be_longer_than_what_is_kept() {
        let text = format!("FLAG{{{}}}", "x".repeat(100_000));
        let found = found(
            &mut search(Some(r"FLAG\{\w+\}"), &[]),
            text.as_bytes().chunks(100),
        );
        assert_eq!(
            found,
            [(1000, format!("...{}}}", "x".repeat(FLAG_SHOWN - 1)))]
        );
    }

    #[test]
    fn the_longest_of_many_values_is_found() {
        let values = Vec::from_iter((0..100_000).map(|number| format!("flag{number}")));
        let mut search = search(None, &Vec::from_iter(values.iter().map(String::as_str)));
        assert_eq!(
            found(&mut search, ["flag0 flag flag99999"]),
            [(0, "flag0".into()), (0, "flag99999".into())]
        );
    }
}

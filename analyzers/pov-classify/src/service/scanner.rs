//! Finding flags in one stream, however that is divided among packets.

use std::ops::Range;

use rangemap::RangeSet;

use super::flags::{FlagId, Flags};
use super::pattern::{Matcher, Progress, Window};
use super::percent;
use super::values::{FlagValues, PREFIX, Values};

/// How much of a flag a finding shows. As much of each stream is kept between packets.
const FLAG_SHOWN: usize = 4 * PREFIX;
/// A flag that is sent again is known as the same if it is no further back than this. A socket
/// holds 4 MiB for sending again, unless it is told otherwise.
const REPORTED_CACHED: u64 = 64 << 20;

/// What is searched for.
pub struct Search {
    pub values: FlagValues,
    pub pattern: Option<Matcher>,
    /// What has been found.
    pub flags: Flags,
}

/// A flag in a buffer.
pub struct Match {
    pub flag: FlagId,
    /// Where each of its bytes is. One that is encoded takes several.
    pub places: Vec<Range<usize>>,
}

impl Search {
    /// The flags in these bytes, taken alone. With `decodes`, also those that are encoded for a URL.
    pub fn find_all(&mut self, bytes: &[u8], decodes: bool) -> Vec<Match> {
        let mut found = self.find_plain(bytes, |index| index);
        if let Some(decoded) = decodes.then(|| percent::decode(bytes)).flatten() {
            found.extend(self.find_plain(&decoded.bytes, |index| decoded.starts[index]));
        }
        found
    }

    /// The number of a flag that has been found, unless there is no room for another.
    pub fn id_of(&mut self, flag: &Flag) -> Option<FlagId> {
        let length = flag.span.end - flag.span.start;
        self.flags.id(&flag.text, length as usize)
    }

    /// `start_of` says where the byte of an index is.
    fn find_plain(&mut self, bytes: &[u8], start_of: impl Fn(usize) -> usize) -> Vec<Match> {
        let mut scanner = Scanner::default();
        let mut found = scanner.feed(bytes, self);
        found.extend(scanner.pause(self));
        found.extend(scanner.end_message(self));
        let to_match = |flag: Flag| {
            let span = flag.span.start as usize..flag.span.end as usize;
            Some(Match {
                flag: self.id_of(&flag)?,
                places: span.map(|it| start_of(it)..start_of(it + 1)).collect(),
            })
        };
        let certain = found.into_iter().filter(|flag| flag.is_certain);
        certain.filter_map(to_match).collect()
    }
}

/// A flag that has been found.
pub struct Flag {
    /// Where it is in the stream.
    pub span: Range<u64>,
    pub text: String,
    /// Otherwise it is a line of the flag's file that may not be a flag.
    pub is_certain: bool,
}

/// The state of the search in one stream.
#[derive(Default)]
pub struct Scanner {
    window: Window,
    progress: Progress,
    /// What has been reported, so that a flag which is both a value and a match counts once.
    reported: RangeSet<u64>,
}

impl Scanner {
    /// The offset of the next byte.
    pub fn position(&self) -> u64 {
        self.window.end()
    }

    /// Goes on from another offset, after bytes that were never seen.
    pub fn restart_at(&mut self, offset: u64) {
        self.window = Window {
            bytes: Vec::new(),
            start: offset,
        };
        self.progress = Progress::default();
    }

    /// Takes the next bytes, and returns the flags that they complete.
    pub fn feed(&mut self, piece: &[u8], search: &mut Search) -> Vec<Flag> {
        self.trim();
        let from = self.window.bytes.len();
        self.window.bytes.extend(piece);
        let mut found = self.find(&search.values.flags, from);
        if let Some(matcher) = &mut search.pattern {
            matcher.scan(&mut self.progress, &self.window, from, &mut found);
        }
        let mut flags = self.flags(found);
        let mut possible = self.find(&search.values.possible, from).into_iter();
        let first = possible.find(|span| !self.reported.overlaps(span));
        flags.extend(first.map(|span| Flag {
            text: self.text(&span),
            span,
            is_certain: false,
        }));
        flags
    }

    /// Searches bytes that are out of order by themselves, and returns the flags that are new.
    pub fn search_apart(&mut self, offset: u64, bytes: &[u8], search: &mut Search) -> Vec<Flag> {
        let mut apart = Self {
            reported: std::mem::take(&mut self.reported),
            ..Self::default()
        };
        apart.restart_at(offset);
        let mut flags = apart.feed(bytes, search);
        flags.extend(apart.pause(search));
        self.reported = apart.reported;
        flags
    }

    /// The offsets of the values that end after this index of the window.
    fn find(&self, values: &Values, from: usize) -> Vec<Range<u64>> {
        let offset = |index: usize| self.window.start + index as u64;
        let spans = values.find(&self.window.bytes, from).into_iter();
        spans
            .map(|span| offset(span.start)..offset(span.end))
            .collect()
    }

    /// A write has ended, so no more may come for a while.
    pub fn pause(&mut self, search: &mut Search) -> Vec<Flag> {
        let mut found = Vec::new();
        if let Some(matcher) = &mut search.pattern {
            matcher.pause(&mut self.progress, &self.window, &mut found);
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
        self.flags(found)
    }

    fn trim(&mut self) {
        let passed = self.window.bytes.len().saturating_sub(FLAG_SHOWN);
        self.window.bytes.drain(..passed);
        self.window.start += passed as u64;
        if self.window.start > REPORTED_CACHED && !self.reported.is_empty() {
            self.reported.remove(0..self.window.start - REPORTED_CACHED);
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
                    is_certain: true,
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
            values: FlagValues::default(),
            pattern,
            flags: Flags::default(),
        };
        values
            .iter()
            .for_each(|value| _ = search.values.flags.insert(value.as_bytes()));
        search
    }

    /// The flags, each with the number of the write that it was reported in. The close comes after
    /// the last.
    fn found<T: AsRef<[u8]>>(
        search: &mut Search,
        writes: impl IntoIterator<Item = T>,
    ) -> Vec<(usize, String)> {
        let mut scanner = Scanner::default();
        let mut steps = Vec::new();
        for write in writes {
            let mut flags = scanner.feed(write.as_ref(), search);
            flags.extend(scanner.pause(search));
            steps.push(flags);
        }
        steps.push(scanner.end_message(search));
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
    fn a_format_with_both_anchors_matches_anywhere() {
        check(r"^F\d$", &["a F1 b"], &[(0, "F1")]);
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

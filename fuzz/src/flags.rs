//! Finding flags in what a guest sends: by value or by pattern, and plain, encoded or compressed.

use std::ops::Range;

use reprise_pass::Limit;
use reprise_pov_classify::flag_search::{
    CompressedStreams, FlagParts, Matcher, Pattern, Scanner, Search, flag_prefix,
};

use crate::parts::{self, Part, join, split};
use crate::{Target, packed};

/// A longer one only tries the regex compiler, which is not ours.
const LONGEST_PATTERN: usize = 40;
const FLAG: &[u8] = b"FLAG{0123abcd}";

pub const FLAGS: Target = Target {
    name: "flags",
    run: |input| parts::run(&PARTS, input),
    seeds: || parts::seeds(&PARTS),
};

const PARTS: [Part; 3] = [
    Part {
        run: by_value,
        seeds: || {
            let file = "Well done\nFLAG{0123abcd} x\n0123456789abcdef0\nperhaps\n";
            vec![join([
                file,
                "a FLAG{01",
                "23abcd} perhaps FLAG%7B0123abcd%7d",
            ])]
        },
    },
    Part {
        run: by_pattern,
        seeds: || {
            vec![
                join([r"FLAG\{[0-9a-f]+\}", "a FLAG{01", "23abcd} FLAG%7B0%7d"]),
                join([r"^\b[A-Z0-9]{4,}=?$", "ab CDE", "F012", "= GHIJ"]),
            ]
        },
    },
    Part {
        run: compressed,
        seeds: || {
            let streams = [packed::bzip2(FLAG), packed::xz(FLAG)];
            streams.map(|stream| join(stream.chunks(20))).into()
        },
    },
];

/// Where the flags are in a stream that comes in these pieces.
fn scan(pieces: &[&[u8]], search: &mut Search) -> Vec<Range<u64>> {
    let mut scanner = Scanner::default();
    let mut flags = Vec::new();
    for piece in pieces {
        flags.extend(scanner.feed(piece, search));
        flags.extend(scanner.pause(search));
    }
    flags.extend(scanner.end_message(search));
    flags.retain(|flag| flag.is_certain);
    let mut spans = Vec::from_iter(flags.into_iter().map(|flag| flag.span));
    spans.sort_by_key(|span| span.start);
    assert!(spans.is_sorted_by(|one, next| one.end <= next.start));
    assert!(spans.iter().all(|span| span.end <= scanner.position()));
    spans
}

/// However a stream is divided, a flag in it is found.
fn is_found(pieces: &[&[u8]], search: &mut Search) -> bool {
    let whole = pieces.concat();
    for found in search.find_all(&whole, true) {
        assert!(
            found
                .places
                .into_iter()
                .all(|place| whole.get(place).is_some())
        );
    }
    let is_found = !scan(&[&whole], search).is_empty();
    assert_eq!(!scan(pieces, search).is_empty(), is_found);
    is_found
}

fn searching(pattern: Option<Pattern>) -> Search {
    Search {
        values: Default::default(),
        pattern: pattern.map(Matcher::new),
        flags: Default::default(),
    }
}

/// The first piece is the flag's file, and the rest are the stream.
fn by_value(input: &[u8]) -> bool {
    let pieces = split(input);
    let parts = FlagParts::of(pieces[0]);
    let mut search = searching(None);
    for (values, is_certain) in [(parts.flags, true), (parts.possible, false)] {
        for value in values {
            search.values.set(is_certain).insert(flag_prefix(value));
        }
    }
    is_found(&pieces[1..], &mut search)
}

/// The first piece is the pattern, and the rest are the stream.
fn by_pattern(input: &[u8]) -> bool {
    let pieces = split(input);
    let text = str::from_utf8(pieces[0])
        .ok()
        .filter(|text| text.len() <= LONGEST_PATTERN);
    text.and_then(|text| Pattern::parse(text).ok())
        .is_some_and(|pattern| is_found(&pieces[1..], &mut searching(Some(pattern))))
}

/// Each piece is one write.
fn compressed(input: &[u8]) -> bool {
    // A few bytes of bzip2 reach the usual limit, which takes seconds.
    let limit = Limit::all()
        .into_iter()
        .find(|limit| limit.name == "decompressed-bytes");
    limit.expect("the pass has it").set(1 << 20);
    let mut search = searching(None);
    search.values.flags.insert(FLAG);
    let mut streams = CompressedStreams::default();
    let write = |bytes: &[u8]| streams.write((1, 1), bytes, &mut search).1;
    split(input).into_iter().flat_map(write).count() > 0
}

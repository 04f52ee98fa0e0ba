//! Targets that have several parsers, and inputs that have several pieces.

use std::fs;

use tempfile::TempDir;

/// No text has this. Unlike a length, it stays right when the fuzzer adds or removes bytes.
const SEPARATOR: &[u8] = b"\xf5\xf5";

/// One of a target's parsers. The input's first byte chooses it, and it gets the rest.
pub struct Part {
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// The item that an input's first byte chooses, and the rest of the input.
pub fn choose<'a, T>(items: &'a [T], input: &'a [u8]) -> Option<(&'a T, &'a [u8])> {
    let (&choice, rest) = input.split_first()?;
    Some((&items[usize::from(choice) % items.len()], rest))
}

pub fn run(parts: &[Part], input: &[u8]) -> bool {
    choose(parts, input).is_some_and(|(part, rest)| (part.run)(rest))
}

pub fn seeds(parts: &[Part]) -> Vec<Vec<u8>> {
    numbered(parts.iter().map(|part| (part.seeds)()))
}

/// Puts the number of its list before each seed.
pub fn numbered<S: AsRef<[u8]>>(lists: impl Iterator<Item = Vec<S>>) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for (choice, seeds) in (0..).zip(lists) {
        all.extend(seeds.iter().map(|seed| [&[choice], seed.as_ref()].concat()));
    }
    all
}

pub fn split(mut input: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while let Some(end) = memchr::memmem::find(input, SEPARATOR) {
        pieces.push(&input[..end]);
        input = &input[end + SEPARATOR.len()..];
    }
    pieces.push(input);
    pieces
}

pub fn join(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    Vec::from_iter(pieces.into_iter().map(|piece| piece.as_ref().to_vec())).join(SEPARATOR)
}

/// A folder that has a file of each name, for as many pieces as the input has.
pub fn folder_of(names: &[&str], input: &[u8]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, contents) in names.iter().zip(split(input)) {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    folder
}

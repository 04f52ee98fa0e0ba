//! Patterns for the names that a service makes up, or that its clients do: those of temporary files,
//! of sessions and of uploads.

use std::cmp::Reverse;

use super::{Folder, MANY, Patterns, common_start, extension, group, number_pattern, occasions};
use crate::behavior::model::{HEX, NUMBER, Paths, WORD};

/// `mkstemp` draws this many letters.
const RANDOM_LETTERS: usize = 6;
/// So many first letters in common make a stem, as in `php` and `tmp`.
const STEM: usize = 3;
/// A stem marks a kind of name only if one in so many has it. Others have it by chance.
const STEM_SHARE: usize = 4;

/// On how many occasions names must have been made, to differ by letters and by words.
type Evidence = [usize; 2];
const WITH_STEM: Evidence = [2, 3];
const WITHOUT_STEM: Evidence = [3, MANY];

pub fn patterns<'a>(names: &Folder<'a>) -> Patterns<'a> {
    let mut made = names.clone();
    made.retain(|_, used| used.is_made);
    let mut patterns = Patterns::new();
    // A longer one may be the random part itself.
    let ending = |name| Some(extension(name)).filter(|it| it.len() < RANDOM_LETTERS);
    for mut rest in group(&made, ending).into_values() {
        let stem = |name: &str| String::from_iter(name.chars().take(STEM));
        let mut kinds = Vec::from_iter(group(&rest, stem).into_values());
        kinds.sort_by_key(|kind| Reverse(kind.len()));
        for kind in kinds {
            if kind.len() > 1 && kind.len() * STEM_SHARE >= rest.len() {
                rest.retain(|name, _| !kind.contains_key(name));
                add_kind(&kind, WITH_STEM, &mut patterns);
            }
        }
        add_kind(&rest, WITHOUT_STEM, &mut patterns);
    }
    patterns
}

fn add_kind<'a>(kind: &Folder<'a>, [for_letters, for_words]: Evidence, into: &mut Patterns<'a>) {
    let has_evidence = |family: &Folder, least| {
        let shapes = group(family, number_pattern).len();
        let is_only_numbered = shapes == 1 || shapes == 2 && family.len() > 2;
        !is_only_numbered && occasions(family) >= least
    };
    let by_letters =
        |family: &Folder| letter_pattern(family).filter(|_| has_evidence(family, for_letters));
    let mut families = Vec::from_iter(group(kind, punctuation).into_values());
    // Some alphabets have punctuation in them.
    if families.len() > 1 && by_letters(kind).is_some() {
        families = vec![kind.clone()];
    }
    for family in families {
        let has_words = group(&family, punctuation).len() == 1 && has_evidence(&family, for_words);
        let pattern = match has_words.then(|| word_pattern(&family)) {
            // That would admit nearly any name, so a length is better if they have one.
            Some(words) if words == WORD => by_letters(&family).or(Some(words)),
            words => words.or_else(|| by_letters(&family)),
        };
        if let Some(pattern) = pattern {
            into.extend(family.into_keys().map(|name| (name, pattern.clone())));
        }
    }
}

/// The pattern for names of one length, if they differ as random ones do.
fn letter_pattern(family: &Folder) -> Option<String> {
    let names = Vec::from_iter(family.keys().map(|name| Vec::from_iter(name.chars())));
    let first = names.first()?;
    if names.iter().any(|name| name.len() != first.len()) {
        return None;
    }
    let differs = |&place: &usize| names.iter().any(|name| name[place] != first[place]);
    let places = Vec::from_iter((0..first.len()).filter(differs));
    // Two random names agree in a letter now and then.
    if places.len() < RANDOM_LETTERS - 2 {
        return None;
    }
    let is_letter = |place: &usize| first[*place].is_alphanumeric();
    let last = *places.last()?;
    let end = last + 1 + (last + 1..first.len()).take_while(is_letter).count();
    let word = places[0] - (0..places[0]).rev().take_while(is_letter).count();
    let start = match places[0] - word {
        ..STEM => word,
        _ => places[0].min(end.saturating_sub(RANDOM_LETTERS)).max(word),
    };
    let piece = |place: usize| match (start..end).contains(&place)
        && (is_letter(&place) || differs(&place))
    {
        true => "?".into(),
        false => Paths::escape(&first[place].to_string()),
    };
    // What stays may hold the day's date.
    let head = number_pattern(&String::from_iter(&first[..start]));
    Some(head + &String::from_iter((start..first.len()).map(piece)))
}

/// The pattern for names that have the same punctuation, word by word.
fn word_pattern(family: &Folder) -> String {
    let mut columns = Vec::<Vec<&str>>::new();
    let mut marks = Vec::new();
    for name in family.keys() {
        marks = punctuation(name);
        columns.resize(marks.len(), Vec::new());
        for ((word, _), column) in pieces(name).into_iter().zip(&mut columns) {
            column.push(word);
        }
    }
    let is_all = |words: &[&str], radix| {
        let is_number = |it: &&str| !it.is_empty() && it.chars().all(|it| it.is_digit(radix));
        words.iter().all(is_number)
    };
    let varies = |words: &[&str]| words.iter().any(|it| *it != words[0]);
    // Where one number is hexadecimal, the others are too.
    let is_hex = columns
        .iter()
        .any(|it| varies(it) && is_all(it, 16) && !is_all(it, 10));
    let pattern = |words: &Vec<&str>| {
        if is_hex && is_all(words, 16) {
            return HEX.into();
        } else if is_all(words, 10) {
            return NUMBER.into();
        } else if !varies(words) {
            return number_pattern(words[0]);
        }
        let stem = words
            .iter()
            .copied()
            .reduce(common_start)
            .unwrap_or_default();
        let stem = stem.trim_end_matches(|letter: char| letter.is_ascii_digit());
        match stem.len() >= STEM && !words.contains(&stem) {
            true => number_pattern(stem) + WORD,
            false => WORD.into(),
        }
    };
    let marks = marks.into_iter().map(|(mark, _)| Paths::escape(mark));
    let pieces = columns.iter().map(pattern).zip(marks);
    pieces.map(|(word, mark)| word + &mark).collect()
}

/// Each run of letters and digits, with the mark that follows it. Either may be empty.
fn pieces(name: &str) -> Vec<(&str, &str)> {
    let is_mark = |letter: char| !letter.is_ascii_alphanumeric();
    let marks = name.matches(is_mark).chain([""]);
    name.split(is_mark).zip(marks).collect()
}

/// Each of those marks, and whether a word comes before it.
fn punctuation(name: &str) -> Vec<(&str, bool)> {
    let pieces = pieces(name).into_iter();
    pieces
        .map(|(word, mark)| (mark, !word.is_empty()))
        .collect()
}

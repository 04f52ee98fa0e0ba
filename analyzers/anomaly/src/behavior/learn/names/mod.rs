//! Telling names that keep changing from those that stay, and finding a pattern for the former.
//!
//! A name stays as it is unless there is evidence. Names that the service makes need little, since
//! it chooses them: its own ID in one, two that differ only in their numbers, or a few that look
//! drawn at random. Names that it merely finds need [`MANY`] that were each used only once. By Good
//! and Turing's estimate, those are how often the next will be new.

mod random;

use std::collections::{BTreeMap, BTreeSet};

use super::notes::{Occasion, Use};
use crate::behavior::model::{HEX, NUMBER, Paths};
use crate::behavior::observer::file_name;

const MANY: usize = 8;
/// A number that is padded to this width may be hexadecimal, as those of PostgreSQL's log are.
const PADDED: usize = 8;
/// The ports that the kernel hands out, and a pattern for them.
const FIRST_EPHEMERAL: u16 = 32768;
const EPHEMERAL: &str = "[3-6][0-9][0-9][0-9][0-9]";

/// The names in one folder, and how each was used.
type Folder<'a> = BTreeMap<&'a str, Use>;
/// The pattern for each name that keeps changing.
type Patterns<'a> = BTreeMap<&'a str, String>;

/// Whether the last name of a path has one of these numbers in it.
pub fn has_one_of(path: &str, numbers: &[u32]) -> bool {
    numbers_in(file_name(path)).any(|run| run.parse().is_ok_and(|it| numbers.contains(&it)))
}

/// A pattern for each object, by what the whole service has made.
pub fn made_patterns<'a>(objects: &BTreeMap<&'a str, Use>) -> BTreeMap<&'a str, String> {
    let mut patterns = port_patterns(objects);
    // Folder by folder from the top, so that folders with one pattern pool their evidence.
    let paths = objects.iter().filter(|(it, _)| !patterns.contains_key(*it));
    let paths = Vec::from_iter(paths.map(|(&path, &used)| (path, path, used)));
    let mut folders = BTreeMap::from([(String::new(), paths)]);
    while let Some((folder, paths)) = folders.pop_first() {
        let mut names = Folder::new();
        for &(_, rest, used) in &paths {
            let (name, below) = first_name(rest);
            let own = Use {
                is_made: used.is_made && below.is_none(),
                has_id: used.has_id && below.is_none(),
                ..used
            };
            names.entry(name).or_insert(own).merge(own);
        }
        let mut changing = numbered_names(&folder, &names);
        changing.extend(random::patterns(&names));
        for (path, rest, used) in paths {
            let (name, below) = first_name(rest);
            let pattern = changing.get(name).cloned();
            let pattern = folder.clone() + &pattern.unwrap_or_else(|| Paths::escape(name));
            match below {
                Some(rest) => (folders.entry(pattern + "/").or_default()).push((path, rest, used)),
                None => _ = patterns.insert(path, pattern),
            }
        }
    }
    patterns
}

/// Patterns for the names of one folder that one program has used in one way, where many of a kind
/// were each used only once.
pub fn found_patterns(names: &Folder) -> BTreeSet<String> {
    let mut left = names.clone();
    let mut patterns = BTreeSet::new();
    left.retain(|_, used| {
        !used.is_repeated && (used.is_made || matches!(used.occasion.1, Occasion::Request(_)))
    });
    for (shape, family) in group(&left.clone(), number_pattern) {
        if occasions(&family) >= MANY {
            left.retain(|name, _| !family.contains_key(name));
            patterns.insert(shape);
        }
    }
    for (ending, family) in group(&left, extension) {
        // A bare star would admit a secret that lies beside the pages.
        let is_safe = !ending.is_empty() || family.values().all(|it| it.is_made);
        if is_safe && occasions(&family) >= MANY {
            let stems = family.keys().map(|name| &name[..name.len() - ending.len()]);
            let stem = stems.reduce(common_start).unwrap_or_default();
            let [stem, ending] = [stem, ending].map(Paths::escape);
            patterns.insert(format!("{stem}*{ending}"));
        }
    }
    patterns
}

fn first_name(path: &str) -> (&str, Option<&str>) {
    let split = path.split_once('/');
    split.map_or((path, None), |(name, below)| (name, Some(below)))
}

/// Each port is taken for a name that stays, unless an address has had several that the kernel chose.
fn port_patterns<'a>(objects: &BTreeMap<&'a str, Use>) -> Patterns<'a> {
    let mut patterns = Patterns::new();
    let mut ephemeral = BTreeMap::<_, Vec<_>>::new();
    for &object in objects.keys().filter(|it| !it.starts_with(['/', '@'])) {
        let (address, port) = object.split_at(object.rfind(':').map_or(0, |colon| colon + 1));
        if let Ok(port) = port.parse::<u16>() {
            patterns.insert(object, Paths::escape(object));
            if port >= FIRST_EPHEMERAL {
                ephemeral.entry(address).or_default().push(object);
            }
        }
    }
    for (address, objects) in ephemeral.into_iter().filter(|(_, it)| it.len() > 1) {
        let pattern = Paths::escape(address) + EPHEMERAL;
        patterns.extend(objects.into_iter().map(|it| (it, pattern.clone())));
    }
    patterns
}

/// The names that have a number which is known to change in their folder.
fn numbered_names<'a>(folder: &str, names: &Folder<'a>) -> Patterns<'a> {
    let mut changing = BTreeSet::new();
    let mut patterns = Patterns::new();
    for (shape, family) in group(names, number_pattern) {
        // The kernel names a process so, and a file that was made with O_TMPFILE.
        let is_kernels = match shape.strip_suffix(NUMBER) {
            Some("") => folder.starts_with("/proc/"),
            start => start == Some("#"),
        };
        let is_series = family.len() > 1 && family.values().any(|it| it.is_made);
        if is_kernels || is_series || family.values().any(|it| it.has_id) {
            for &name in family.keys() {
                changing.extend(numbers_in(name).filter(|it| it.len() > 2));
                patterns.insert(name, shape.clone());
            }
        }
    }
    // As a table's file has `16384_fsm` beside `16384`.
    for (&name, _) in names.iter().filter(|(_, used)| used.is_made) {
        if numbers_in(name).any(|number| changing.contains(number)) {
            patterns.insert(name, number_pattern(name));
        }
    }
    patterns
}

fn numbers_in(name: &str) -> impl Iterator<Item = &str> {
    let runs = name.split(|letter: char| !letter.is_ascii_digit());
    runs.filter(|run| !run.is_empty())
}

/// The pattern for a name with any numbers in place of its own.
fn number_pattern(mut name: &str) -> String {
    let mut pattern = String::new();
    while let Some(number) = numbers_in(name).next() {
        let (text, rest) = name.split_once(number).unwrap_or_default();
        let is_padded = number.len() >= PADDED && number.starts_with("00");
        pattern += &Paths::escape(text);
        pattern += if is_padded { HEX } else { NUMBER };
        name = rest;
    }
    pattern + &Paths::escape(name)
}

fn extension(name: &str) -> &str {
    let dot = name.rfind('.').filter(|&dot| dot > 0);
    dot.map_or("", |dot| &name[dot..])
}

fn common_start<'a>(one: &'a str, other: &'a str) -> &'a str {
    let same = one.chars().zip(other.chars()).take_while(|(a, b)| a == b);
    &one[..same.map(|(letter, _)| letter.len_utf8()).sum()]
}

fn group<'a, K: Ord>(names: &Folder<'a>, key: impl Fn(&'a str) -> K) -> BTreeMap<K, Folder<'a>> {
    let mut groups = BTreeMap::<_, Folder>::new();
    for (&name, &used) in names {
        groups.entry(key(name)).or_default().insert(name, used);
    }
    groups
}

/// On how many occasions the names were first used.
fn occasions(names: &Folder) -> usize {
    BTreeSet::from_iter(names.values().map(|used| used.occasion)).len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is used for a request of its own. A `+` marks one as made, a `#` as made with its maker's
    /// ID in it, and a `*` as used again.
    fn uses(objects: &str) -> Folder<'_> {
        let one = |(request, word): (u64, &'_ str)| Use {
            occasion: (0, Occasion::Request(request)),
            is_repeated: word.starts_with('*'),
            is_made: word.starts_with(['+', '#']),
            has_id: word.starts_with('#'),
            is_at_startup: false,
        };
        let words = (0..).zip(objects.split_whitespace());
        Folder::from_iter(words.map(|it| (it.1.trim_start_matches(['+', '#', '*']), one(it))))
    }

    #[test]
    fn a_made_name_is_a_pattern_only_with_evidence() {
        for (objects, expected) in [
            ("/www/1.html /www/2.html", "/www/1.html /www/2.html"),
            ("+/run/php8.2.pid", "/run/php8.2.pid"),
            ("#/run/cgisock.99", "/run/cgisock.{number}"),
            ("/d/a.1.aof +/d/a.2.aof", "/d/a.{number}.aof"),
            ("/proc/97/fd/3", "/proc/{number}/fd/{number}"),
            (
                "/5/1259 +/5/16384 +/5/16384_vm",
                "/5/{number} /5/{number}_vm",
            ),
            ("+/w/00000001 +/w/00000002", "/w/{hex}"),
            ("+/tmp/phpAb3dEf +/tmp/phpAzYx1v", "/tmp/php??????"),
            (
                "+/t/tmp.aBcDeF +/t/tmp.gHiJkL +/t/tmp.aBcDeF/f",
                "/t/tmp.?????? /t/tmp.??????/f",
            ),
            ("+/u/ab-cde +/u/fg-hij +/u/kl-mno", "/u/??-???"),
            (
                "+/l/access.log +/l/errors.log",
                "/l/access.log /l/errors.log",
            ),
            (
                "+/Rack20270104-7-s3bp4f.png +/Rack20270104-9-1kq0zzx.png +/Rack20270104-9-9a.png",
                "/Rack{number}-{number}-{word}.png",
            ),
            (
                "+/#sql-56-a1-9.MAI +/#sql-56-b-f.MAI +/#sql-56-12-1.MAI",
                "/#sql-{hex}-{hex}-{hex}.MAI",
            ),
            (
                "+/a-x.txt +/bb-y.txt +/c-z.txt +/d-x.txt +/e-y.txt +/f-z.txt +/g-x.txt +/h-y.txt",
                "/{word}-{word}.txt",
            ),
            ("+/lock +/state +/queue1", "/lock /queue1 /state"),
            ("+80 +443 1.2.3.4:40000", "1.2.3.4:40000 443 80"),
            ("+80 +40000 +50000", "80 [3-6][0-9][0-9][0-9][0-9]"),
        ] {
            let patterns = made_patterns(&uses(objects));
            for (object, pattern) in &patterns {
                assert!(Paths::parse(pattern).unwrap().has(object), "{pattern}");
            }
            let patterns = Vec::from_iter(BTreeSet::from_iter(patterns.into_values()));
            assert_eq!(patterns.join(" "), expected);
        }
    }

    #[test]
    fn found_names_are_a_pattern_only_while_new_ones_keep_coming() {
        for (names, expected) in [
            ("a.htm b.htm c.htm", ""),
            ("*a.htm *b.htm *c.htm *d.htm e.htm f.htm g.htm h.htm", ""),
            ("a.htm b.htm c.htm d.htm e.htm f.htm g.htm h.htm", "*.htm"),
            ("p1 p2 p3 p4 p5 p6 p7 p8 flag", "p{number}"),
            ("a b c d e f g h", ""),
            ("+n-a +n-b +n-c +n-d +n-e +n-f +n-g +n-hi", "n-*"),
        ] {
            let patterns = Vec::from_iter(found_patterns(&uses(names)));
            assert_eq!(patterns.join(" "), expected);
        }
    }

    #[test]
    fn every_path_matches_its_own_pattern() {
        let pieces = [
            "/", "a", "Z", "1", "00", ".", "*", "[", "{number}", "é", "-",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..40 {
            let mut path = || {
                let pieces = (0..random.usize(4..8)).map(|_| pieces[random.usize(..pieces.len())]);
                format!("+/{} ", String::from_iter(pieces))
            };
            let objects = String::from_iter((0..40).map(|_| path()));
            for (object, pattern) in made_patterns(&uses(&objects)) {
                assert!(Paths::parse(&pattern).unwrap().has(object), "{pattern}");
            }
        }
    }
}

//! Telling which parts of the flag's file are flags.
//!
//! A file may hold several flags, or a greeting beside its flag, and a thief then needs only one
//! line. So each word that looks like a flag is one. Beside such a word, a line of several other
//! words is a greeting. With no such word, the whole text is the flag. Of any other line, nothing
//! can be told.

use super::values::PREFIX;

/// A word looks like a random token only if it is this long,
const SHORTEST_TOKEN: usize = 16;
/// and has this many letters and digits in a row, which a path or a date seldom has.
const SHORTEST_RUN: usize = 12;

#[derive(Default)]
pub struct Parts<'a> {
    pub flags: Vec<&'a [u8]>,
    /// Lines that may or may not be flags.
    pub possible: Vec<&'a [u8]>,
    pub greetings: Vec<&'a [u8]>,
}

impl<'a> Parts<'a> {
    pub fn of(contents: &'a [u8]) -> Self {
        let mut parts = Self::default();
        let text = trimmed(contents);
        if text.is_empty() {
            return parts;
        }
        if is_binary(text) {
            parts.flags.push(text);
            return parts;
        }
        for line in text.split(|&byte| byte == b'\n').map(trimmed) {
            let tokens = tokens(line);
            if tokens.is_empty() && line != text && line.iter().any(u8::is_ascii_alphanumeric) {
                parts.possible.push(line);
            }
            parts.flags.extend(tokens);
        }
        if parts.flags.is_empty() {
            parts.flags.push(text);
        } else {
            let has_words = |line: &mut &[u8]| line.iter().any(u8::is_ascii_whitespace);
            parts.greetings = parts.possible.extract_if(.., has_words).collect();
        }
        parts
    }
}

/// Whether it has zeros that are not padding. Such a file has no lines.
pub fn is_binary(contents: &[u8]) -> bool {
    trimmed(contents).contains(&0)
}

/// Without the white space or zeros that pad it.
fn trimmed(text: &[u8]) -> &[u8] {
    let is_text = |byte: &u8| *byte != 0 && !byte.is_ascii_whitespace();
    let text = &text[text.iter().position(is_text).unwrap_or(text.len())..];
    &text[..text.iter().rposition(is_text).map_or(0, |last| last + 1)]
}

/// What a value is searched for by.
pub fn prefix(value: &[u8]) -> &[u8] {
    trimmed(&value[..value.len().min(PREFIX)])
}

/// The parts of a line that are like `NAME{...}`. If it has none, its long runs that mix letters
/// and digits, as hexadecimal and base64 do.
fn tokens(line: &[u8]) -> Vec<&[u8]> {
    let is_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let braced = line
        .split_inclusive(|&byte| byte == b'}')
        .filter_map(|part| {
            let open = part.iter().position(|&byte| byte == b'{')?;
            let name = part[..open].iter().rev().take_while(is_name).count();
            (name > 0 && part.ends_with(b"}") && open + 2 < part.len())
                .then(|| &part[open - name..])
        });
    let braced = Vec::from_iter(braced);
    if !braced.is_empty() {
        return braced;
    }
    let runs = line.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/_-".contains(byte));
    let is_random = |run: &&[u8]| {
        let longest = run.split(|byte| !byte.is_ascii_alphanumeric());
        longest.map(<[u8]>::len).max() >= Some(SHORTEST_RUN)
            && run.len() >= SHORTEST_TOKEN
            && run.iter().any(u8::is_ascii_digit)
            && run.iter().any(u8::is_ascii_alphabetic)
    };
    runs.filter(is_random).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(text: &str, expected: [&[&str]; 3]) {
        let parts = Parts::of(text.as_bytes());
        let found = [&parts.flags, &parts.possible, &parts.greetings]
            .map(|list| Vec::from_iter(list.iter().map(|it| str::from_utf8(it).unwrap())));
        assert_eq!(found, expected);
    }

    #[test]
    fn flags_are_told_from_greetings_by_their_shape() {
        check(" FLAG{one}\n", [&["FLAG{one}"], &[], &[]]);
        check("open sesame", [&["open sesame"], &[], &[]]);
        check("A{1}\r\nB{2 3}", [&["A{1}", "B{2 3}"], &[], &[]]);
        check("The flag is CTF{x}.", [&["CTF{x}"], &[], &[]]);
        check(
            "Well done!\n----\nBravo!\nkey=0123456789abcdef\n",
            [&["0123456789abcdef"], &["Bravo!"], &["Well done!"]],
        );
        check(
            "See /srv/www/page-1-of-2\nopen sesame",
            [
                &["See /srv/www/page-1-of-2\nopen sesame"],
                &["See /srv/www/page-1-of-2", "open sesame"],
                &[],
            ],
        );
        check("binary\0A{1}\nmore", [&["binary\0A{1}\nmore"], &[], &[]]);
    }
}

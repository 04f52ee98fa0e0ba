//! The patterns by which a model names files, programs and addresses.

use std::fmt::Write;

use glob::Pattern;
use regex_automata::meta::Regex;

pub const NUMBER: &str = "{number}";
pub const HEX: &str = "{hex}";

/// Each wildcard, with its regular expression. One that begins another comes after it.
const WILDCARDS: [(&str, &str); 6] = [
    ("**/", "(?:.*/)?"),
    ("**", ".*"),
    ("*", "[^/]*"),
    ("?", "[^/]"),
    (NUMBER, "[0-9]+"),
    (HEX, "[0-9A-Fa-f]+"),
];

/// A glob, in which [`NUMBER`] and [`HEX`] also stand for runs of digits. Only `**` leaves a folder.
#[derive(Debug)]
pub struct Paths {
    text: String,
    /// Most have no wildcard, and need none.
    regex: Option<Regex>,
}

impl Paths {
    pub fn parse(text: &str) -> Result<Self, String> {
        let wrong = |why| format!("`{text}` is no pattern: {why}");
        Pattern::new(text).map_err(|error| wrong(error.msg))?;
        let regex = text
            .contains(['*', '?', '[', '{'])
            .then(|| Regex::new(&translate(text)).map_err(|_| wrong("it is too long")))
            .transpose()?;
        Ok(Self {
            text: text.into(),
            regex,
        })
    }

    /// The pattern that matches only `text`.
    pub fn escape(text: &str) -> String {
        let mut pattern = Pattern::escape(text).replace('{', "[{]");
        // An event's object is trimmed as it is read.
        if let Some(last) = pattern.chars().next_back().filter(|it| it.is_whitespace()) {
            pattern.pop();
            pattern.extend(['[', last, ']']);
        }
        pattern
    }

    pub fn has(&self, path: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.is_match(path),
            None => self.text == path,
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// The regular expression for a valid pattern.
fn translate(mut rest: &str) -> String {
    let mut regex = String::from(r"(?s)\A");
    while let Some(letter) = rest.chars().next() {
        let wildcard = WILDCARDS.iter().find(|(name, _)| rest.starts_with(name));
        rest = match wildcard {
            Some((name, meaning)) => {
                regex += meaning;
                &rest[name.len()..]
            }
            None if letter == '[' => translate_class(&rest[1..], &mut regex),
            None => {
                _ = write!(regex, r"\x{{{:x}}}", u32::from(letter));
                &rest[letter.len_utf8()..]
            }
        };
    }
    regex + r"\z"
}

/// Takes what follows a `[`, and returns what follows its `]`.
fn translate_class<'a>(text: &'a str, regex: &mut String) -> &'a str {
    let negated = text.strip_prefix('!');
    let text = negated.unwrap_or(text);
    // The first letter may be a `]`.
    let end = text.char_indices().skip(1).find(|(_, it)| *it == ']');
    let (inside, rest) = text.split_at(end.map_or(text.len(), |(end, _)| end));
    let letters = Vec::from_iter(inside.chars());
    let mut letters = &letters[..];
    // The slash keeps the class from being empty, and is taken out again.
    *regex += if negated.is_some() { "[[^/" } else { "[[/" };
    while let [low, '-', high, later @ ..] | [low @ high, later @ ..] = letters {
        if low <= high {
            let [low, high] = [*low, *high].map(u32::from);
            _ = write!(regex, r"\x{{{low:x}}}-\x{{{high:x}}}");
        }
        letters = later;
    }
    *regex += "]--/]";
    rest.get(1..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use glob::MatchOptions;

    use super::*;

    fn draw(random: &mut fastrand::Rng, pieces: &[&str]) -> String {
        let count = random.usize(..7);
        String::from_iter((0..count).map(|_| pieces[random.usize(..pieces.len())]))
    }

    #[test]
    fn a_pattern_without_digits_means_what_a_glob_does() {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let wild = [
            "/", "/", "a", "b", "*", "**", "?", "[", "]", "!", "-", "[a-b]", "[!a]", "é",
        ];
        let plain = ["/", "/", "a", "b", "]", "-", "é", "\n"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut matches = 0;
        for _ in 0..3000 {
            let text = draw(&mut random, &wild);
            let Ok(glob) = Pattern::new(&text) else {
                assert!(Paths::parse(&text).is_err());
                continue;
            };
            let paths = Paths::parse(&text).unwrap();
            // A glob that ends in `**/` matches any path, as no model would mean it to.
            for _ in 0..if text.ends_with("**/") { 0 } else { 50 } {
                let path = draw(&mut random, &plain);
                let expected = glob.matches_with(&path, options);
                assert_eq!(paths.has(&path), expected, "{text:?} {path:?}");
                matches += usize::from(expected);
            }
        }
        assert!(matches > 1000);
    }

    #[test]
    fn a_number_is_only_digits() {
        let paths = Paths::parse("/up/{number}.{hex}").unwrap();
        assert!(paths.has("/up/12.0aF"));
        for other in ["/up/.0a", "/up/1x.0a", "/up/1.php", "/up/1/2.a"] {
            assert!(!paths.has(other), "{other}");
        }
    }

    #[test]
    fn escaped_text_matches_only_itself() {
        let text = "/a/{number}*[b]? ";
        let paths = Paths::parse(Paths::escape(text).trim()).unwrap();
        assert!(paths.has(text));
        assert!(!paths.has("/a/1*[b]? ") && !paths.has(text.trim()));
    }
}

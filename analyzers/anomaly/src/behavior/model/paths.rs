//! The patterns by which a model names files, programs and addresses.

use std::ops::RangeInclusive;

use glob::Pattern;

pub const NUMBER: &str = "{number}";
pub const HEX: &str = "{hex}";
pub const WORD: &str = "{word}";

/// One that begins another comes after it.
const WILDCARDS: [(&str, Token); 7] = [
    ("**/", Token::Folders),
    ("**", Token::Anything),
    ("*", Token::Name),
    ("?", Token::AnyLetter),
    (NUMBER, Token::Digits { radix: 10 }),
    (HEX, Token::Digits { radix: 16 }),
    (WORD, Token::Digits { radix: 36 }),
];

/// A glob, in which `{number}`, `{hex}` and `{word}` also stand for runs of digits and letters. Only
/// `**` leaves a folder.
#[derive(Debug)]
pub struct Paths {
    text: String,
    /// How many bytes come before the first wildcard. Those alone rule out most paths.
    stem: usize,
    rest: Vec<Token>,
}

#[derive(Debug)]
enum Token {
    Letter(char),
    AnyLetter,
    Class {
        ranges: Vec<RangeInclusive<char>>,
        is_negated: bool,
    },
    Digits {
        radix: u32,
    },
    Name,
    Folders,
    Anything,
}

impl Paths {
    pub fn parse(text: &str) -> Result<Self, String> {
        Pattern::new(text)
            .map_err(|error| format!("`{text}` is not a valid pattern: {}", error.msg))?;
        let stem = text.find(['*', '?', '[', '{']).unwrap_or(text.len());
        let mut rest = &text[stem..];
        Ok(Self {
            text: text.into(),
            stem,
            rest: std::iter::from_fn(|| Token::take(&mut rest)).collect(),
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
        let Some(rest) = path.strip_prefix(&self.text[..self.stem]) else {
            return false;
        };
        let letters = Vec::from_iter(rest.chars());
        let mut reached = vec![false; letters.len() + 1];
        reached[0] = true;
        for token in &self.rest {
            token.advance(&letters, &mut reached);
            if !reached.contains(&true) {
                return false;
            }
        }
        reached[letters.len()]
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

impl Token {
    /// Takes the first from a valid pattern.
    fn take(text: &mut &str) -> Option<Self> {
        for (name, token) in WILDCARDS {
            if let Some(rest) = text.strip_prefix(name) {
                *text = rest;
                return Some(token);
            }
        }
        let letter = text.chars().next()?;
        *text = &text[letter.len_utf8()..];
        match letter {
            '[' => Self::take_class(text),
            letter => Some(Self::Letter(letter)),
        }
    }

    /// Takes what follows a `[`.
    fn take_class(text: &mut &str) -> Option<Self> {
        let is_negated = text.starts_with('!');
        let rest = &text[usize::from(is_negated)..];
        // The first letter may be a `]`.
        let (end, _) = rest.char_indices().skip(1).find(|(_, it)| *it == ']')?;
        *text = &rest[end + 1..];
        let letters = Vec::from_iter(rest[..end].chars());
        let mut letters = &letters[..];
        let mut ranges = Vec::new();
        while let [low, '-', high, later @ ..] | [low @ high, later @ ..] = letters {
            ranges.push(*low..=*high);
            letters = later;
        }
        Some(Self::Class { ranges, is_negated })
    }

    fn admits(&self, letter: char) -> bool {
        match self {
            Self::Letter(own) => *own == letter,
            Self::AnyLetter | Self::Name => letter != '/',
            Self::Class { ranges, is_negated } => {
                letter != '/' && ranges.iter().any(|it| it.contains(&letter)) != *is_negated
            }
            Self::Digits { radix } => letter.is_digit(*radix),
            Self::Folders | Self::Anything => true,
        }
    }

    /// `reached` says for each number of the letters whether the pattern so far matches that many.
    /// Keeping them all, rather than backtracking, keeps a hostile path from taking long.
    fn advance(&self, letters: &[char], reached: &mut [bool]) {
        let may_be_empty = matches!(self, Self::Name | Self::Folders | Self::Anything);
        let repeats = may_be_empty || matches!(self, Self::Digits { .. });
        let mut may_begin = reached[0];
        let mut is_inside = false;
        reached[0] &= may_be_empty;
        for (&letter, reached) in letters.iter().zip(&mut reached[1..]) {
            is_inside = (may_begin || is_inside && repeats) && self.admits(letter);
            may_begin = *reached;
            let may_end = letter == '/' || !matches!(self, Self::Folders);
            *reached = is_inside && may_end || *reached && may_be_empty;
        }
    }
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

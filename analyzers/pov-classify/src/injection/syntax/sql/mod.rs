//! The text of an SQL statement.

use std::ops::Range;

/// These stand for a value or an order, and choose nothing else.
const HARMLESS_WORDS: [&str; 5] = ["asc", "desc", "false", "null", "true"];

/// Each differs in its quotes and comments. The server is taken to have its default settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    Mysql,
}

/// What input has become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// It has closed a literal, and gone on with tokens.
    ClosedLiteral,
    Tokens,
    /// One name or keyword.
    Word,
}

impl Syntax {
    pub fn description(self) -> &'static str {
        match self {
            Self::ClosedLiteral => "the end of a literal followed by more SQL",
            Self::Tokens => "SQL outside any literal",
            Self::Word => "a name or a keyword",
        }
    }
}

/// What the input in a statement has become, unless it is all data.
pub fn judge(text: &[u8], is_input: &[bool], dialect: Dialect) -> Option<Syntax> {
    let mut has_closed_literal = false;
    let mut previous: &[u8] = b"";
    let mut found = None;
    for (kind, span) in tokens(text, dialect) {
        let token = &text[span.clone()];
        let is = |word: &str| token.eq_ignore_ascii_case(word.as_bytes());
        let counts = match kind {
            Kind::Space => continue,
            Kind::Number => false,
            Kind::Literal => {
                has_closed_literal |= is_input[span.end - 1];
                false
            }
            // A column to sort by does not choose what is returned.
            Kind::Word if previous.eq_ignore_ascii_case(b"by") => false,
            Kind::Word => is_input[span].contains(&true) && !HARMLESS_WORDS.into_iter().any(is),
            // Numbers may have signs, and come in lists.
            Kind::Symbol => is_input[span.start] && !b"+-,".contains(&token[0]),
            Kind::Comment => is_input[span.start],
        };
        if counts {
            found = Some(match (found, kind) {
                _ if has_closed_literal => Syntax::ClosedLiteral,
                (None, Kind::Word) => Syntax::Word,
                _ => Syntax::Tokens,
            });
        }
        previous = token;
    }
    found
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Space,
    Comment,
    /// A string, or a name in quotes.
    Literal,
    Number,
    Word,
    Symbol,
}

fn tokens(text: &[u8], dialect: Dialect) -> impl Iterator<Item = (Kind, Range<usize>)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let (kind, length) = first_token(rest, dialect);
        let span = start..start + length;
        start = span.end;
        Some((kind, span))
    })
}

/// Its kind and its length, which is at least 1. One that is never closed takes all the rest.
fn first_token(text: &[u8], dialect: Dialect) -> (Kind, usize) {
    use Dialect::{Mysql, Postgres, Sqlite};
    let line = || (Kind::Comment, through(text, 1, b"\n"));
    match (text, dialect) {
        ([byte, ..], _) if byte.is_ascii_whitespace() => (Kind::Space, 1),
        ([b'-', b'-', ..], Sqlite | Postgres) | ([b'#', ..], Mysql) => line(),
        ([b'-', b'-'] | [b'-', b'-', ..=b' ', ..], Mysql) => line(),
        // MySQL runs what is in such a comment.
        ([b'/', b'*', b'!', ..], Mysql) => (Kind::Symbol, 3),
        ([b'/', b'*', ..], _) => (Kind::Comment, through(text, 2, b"*/")),
        ([b'\'' | b'"', ..], _) => (Kind::Literal, quoted(text, dialect == Mysql)),
        ([b'e' | b'E', b'\'', ..], Postgres) => (Kind::Literal, 1 + quoted(&text[1..], true)),
        ([b'`', ..], Sqlite | Mysql) => (Kind::Literal, quoted(text, false)),
        ([b'[', ..], Sqlite) => (Kind::Literal, through(text, 1, b"]")),
        ([b'$', rest @ ..], Postgres) if let Some(tag) = dollar_tag(rest) => {
            (Kind::Literal, through(text, tag + 2, &text[..tag + 2]))
        }
        ([b'0', b'x' | b'X', rest @ ..], _) => {
            (Kind::Number, 2 + span(rest, u8::is_ascii_hexdigit))
        }
        ([b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..], _) => {
            let is_part = |byte: &u8| byte.is_ascii_digit() || b".eE".contains(byte);
            (Kind::Number, span(text, is_part))
        }
        ([byte, ..], _) if is_letter(byte) => {
            let is_part = |byte: &u8| is_letter(byte) || *byte == b'$';
            (Kind::Word, span(text, is_part))
        }
        _ => (Kind::Symbol, 1),
    }
}

fn is_letter(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

fn span(text: &[u8], is_part: impl Fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| is_part(byte)).count()
}

/// The length up to the end of the first `end` that begins at `from` or later.
fn through(text: &[u8], from: usize, end: &[u8]) -> usize {
    memchr::memmem::find(&text[from..], end).map_or(text.len(), |at| from + at + end.len())
}

/// The length of the tag in `$tag$`, given what follows the first `$`. In `$1` there is none.
fn dollar_tag(text: &[u8]) -> Option<usize> {
    let length = span(text, is_letter);
    (text.get(length) == Some(&b'$') && !text[0].is_ascii_digit()).then_some(length)
}

/// The length of a literal that begins with its quotation mark, in which two of those stand for one.
fn quoted(text: &[u8], has_escapes: bool) -> usize {
    let mark = text[0];
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        let is_doubled = byte == mark && text.get(at + 1) == Some(&mark);
        if is_doubled || has_escapes && byte == b'\\' {
            at += 2;
        } else if byte == mark {
            return at + 1;
        } else {
            at += 1;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests;

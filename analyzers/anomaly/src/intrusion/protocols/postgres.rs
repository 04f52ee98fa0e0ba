//! PostgreSQL's protocol: the verbs, tables and functions of SQL, and the codes of errors. No
//! literal, parameter or login is noted.

use super::note_text;
use crate::intrusion::traits::{Trait, Traits};

/// Whether it is a startup message of version 3, or a request for encryption or to cancel.
pub fn begins(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0, 0, _, _, 0, 3, 0, _, ..] | [0, 0, 0, 8 | 16, 4, 0xd2, 0x16, _, ..]
    )
}

/// Each message's type and body. The last body may be cut short.
fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        // Only a startup message has no type.
        let kind = *bytes.first()?;
        let (length, rest) = bytes[usize::from(kind != 0)..].split_first_chunk()?;
        let length = u32::from_be_bytes(*length).checked_sub(4)? as usize;
        let (body, rest) = rest.split_at(length.min(rest.len()));
        bytes = rest;
        Some((kind, body))
    })
}

pub fn read_request(bytes: &[u8], traits: &mut Traits) {
    for (kind, body) in messages(bytes) {
        let mut strings = body.split(|&byte| byte == 0);
        let sql = match kind {
            b'Q' => strings.next(),
            b'P' => strings.nth(1),
            _ => None,
        };
        if let Some(sql) = sql.map(String::from_utf8_lossy) {
            read_sql(&sql, traits);
            note_text(&sql, traits);
        }
    }
}

fn read_sql(mut sql: &str, traits: &mut Traits) {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    let mut previous = ";";
    let mut is_query = false;
    while let Some(token) = take_token(&mut sql, is_letter) {
        let is_any = |word: &str, all: &[&str]| all.iter().any(|it| it.eq_ignore_ascii_case(word));
        if previous == ";" {
            is_query = is_any(
                token,
                &["SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "COPY"],
            );
        }
        // In other statements, such as REVOKE, a user may stand where a table does.
        let is_table = is_query && is_any(previous, &["FROM", "JOIN", "INTO", "UPDATE", "COPY"]);
        let is_function = is_query && sql.starts_with('(');
        let is_word = token.starts_with(|it: char| it.is_ascii_alphabetic());
        if is_word && (previous == ";" || is_table || is_function) {
            traits.note(Trait::Term, token);
        }
        previous = token;
    }
}

/// Takes a word, a quoted text, a comment or a mark. It gives up where it is not sure of the end of
/// a literal, so that none is read as words.
fn take_token<'a>(sql: &mut &'a str, is_letter: fn(char) -> bool) -> Option<&'a str> {
    let rest = sql.trim_start();
    let first = rest.chars().next()?;
    let after = &rest[first.len_utf8()..];
    let length = match first {
        '\'' | '"' => {
            let length = after.find(first)?;
            (!after[..length].ends_with('\\')).then_some(length + 2)?
        }
        '$' if !after.starts_with(|it: char| it.is_ascii_digit()) => return None,
        '-' if after.starts_with('-') => rest.find('\n')?,
        '/' if after.starts_with('*') => after[1..].find("*/")? + 4,
        _ if is_letter(first) => rest.find(|it| !is_letter(it)).unwrap_or(rest.len()),
        _ => first.len_utf8(),
    };
    let (token, rest) = rest.split_at(length);
    *sql = rest;
    Some(token)
}

pub fn read_reply(bytes: &[u8], traits: &mut Traits) {
    for (_, body) in messages(bytes).filter(|(kind, _)| *kind == b'E') {
        let code = body
            .split(|&byte| byte == 0)
            .find_map(|field| field.strip_prefix(b"C"));
        if let Some(code) = code.filter(|it| it.len() == 5) {
            traits.note(Trait::Failure, &String::from_utf8_lossy(code));
        }
    }
}

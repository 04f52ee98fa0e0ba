//! The statements in what a client sends to PostgreSQL, MySQL or MariaDB.
//!
//! A protocol is known by its framing, whatever the port. A write must begin with a message.

use std::ops::Range;

use super::sql::Dialect;

/// The types of the messages that a client of PostgreSQL sends once it has logged in.
const POSTGRES_TYPES: &[u8] = b"BCDEFHPQSXcdf";
const COM_QUERY: u8 = 0x03;
const COM_STMT_PREPARE: u8 = 0x16;
/// MySQL 8 puts this before a query that has no attributes.
const NO_ATTRIBUTES: [u8; 2] = [0, 1];
/// A write of this size may be the first part of a longer message.
const SHORTEST_PART: usize = 4096;

/// Where the text of each statement is in these bytes.
pub fn statements(sent: &[u8]) -> Option<(Dialect, Vec<Range<usize>>)> {
    let postgres = postgres(sent).map(|texts| (Dialect::Postgres, texts));
    let found = postgres.or_else(|| Some((Dialect::Mysql, mysql(sent)?)));
    found.filter(|(_, texts)| !texts.is_empty())
}

/// The body of this length at `start`, or the part of it that a long write holds.
fn body(sent: &[u8], start: usize, length: usize) -> Option<Range<usize>> {
    let end = start + length;
    (end <= sent.len() || sent.len() >= SHORTEST_PART).then(|| start..end.min(sent.len()))
}

fn postgres(sent: &[u8]) -> Option<Vec<Range<usize>>> {
    let mut texts = Vec::new();
    let mut at = 0;
    while let Some(&[kind, 0, a, b, c]) = sent[at..].first_chunk() {
        let length = u32::from_be_bytes([0, a, b, c]).checked_sub(4)?;
        let body = body(sent, at + 5, length as usize)?;
        let string = |start: usize| {
            let rest = sent.get(start..body.end)?;
            Some(start..start + memchr::memchr(0, rest).unwrap_or(rest.len()))
        };
        match kind {
            b'Q' => texts.push(string(body.start)?),
            // The statement's name comes first.
            b'P' => texts.push(string(string(body.start)?.end + 1)?),
            _ if POSTGRES_TYPES.contains(&kind) => {}
            _ => return None,
        }
        at = body.end;
    }
    (at == sent.len()).then_some(texts)
}

fn mysql(sent: &[u8]) -> Option<Vec<Range<usize>>> {
    let mut texts = Vec::new();
    let mut at = 0;
    // The first packet of each command has the sequence number 0.
    while let Some(&[a, b, c, 0, command]) = sent[at..].first_chunk() {
        let length = u32::from_le_bytes([a, b, c, 0]).checked_sub(1)?;
        let mut body = body(sent, at + 5, length as usize)?;
        at = body.end;
        if command == COM_QUERY && sent[body.clone()].starts_with(&NO_ATTRIBUTES) {
            body.start += NO_ATTRIBUTES.len();
        }
        if command == COM_QUERY || command == COM_STMT_PREPARE {
            texts.push(body);
        }
    }
    (at == sent.len()).then_some(texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(sent: &[u8]) -> Option<(Dialect, Vec<&[u8]>)> {
        let (dialect, texts) = statements(sent)?;
        Some((dialect, texts.into_iter().map(|text| &sent[text]).collect()))
    }

    #[test]
    fn each_protocol_is_known_by_its_framing() {
        let cases: [(&[u8], _); 5] = [
            (b"Q\0\0\0\x0dSELECT 1\0", Dialect::Postgres),
            (
                b"P\0\0\0\x11s\0SELECT 1\0\0\0S\0\0\0\x04",
                Dialect::Postgres,
            ),
            (b"\x09\0\0\0\x03SELECT 1", Dialect::Mysql),
            (b"\x0b\0\0\0\x03\0\x01SELECT 1", Dialect::Mysql),
            (b"\x09\0\0\0\x16SELECT 1", Dialect::Mysql),
        ];
        for (sent, dialect) in cases {
            assert_eq!(found(sent), Some((dialect, vec![&b"SELECT 1"[..]])));
        }
    }

    #[test]
    fn other_bytes_hold_no_statement() {
        let cases: [&[u8]; 5] = [
            b"POST / HTTP/1.1\r\n\r\n",
            b"B\0\0\0\x0dSELECT 1\0",
            b"Q\0\0\0\x0eSELECT 1\0",
            b"\x09\0\0\x01\x03SELECT 1",
            b"",
        ];
        for sent in cases {
            assert_eq!(found(sent), None);
        }
    }
}

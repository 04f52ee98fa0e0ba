//! What findings show of a request, in the same way whichever pass makes them.

use crate::network::Request;

/// In bytes: of a request in a finding's fields, and in its message.
const TEXT_SHOWN: usize = 4096;
const SUMMARY_SHOWN: usize = 100;
/// A first line that is shorter only frames what follows, as Redis's `*3` does.
const TELLING_LINE: usize = 8;

/// What the client sent, or what a proxy passed on if that cannot be read.
pub fn readable(request: &Request) -> Option<Vec<u8>> {
    match request.is_encrypted() {
        true => request.forwarded(),
        false => Some(request.text()),
    }
}

/// The start of that, for a finding's fields.
pub fn shown_text(request: &Request) -> Option<String> {
    let text = readable(request)?;
    Some(String::from_utf8_lossy(&text[..text.len().min(TEXT_SHOWN)]).into())
}

/// Its first line in quotation marks, for a message.
pub fn summary_of(request: &Request) -> String {
    readable(request).map_or("an encrypted request".into(), |text| quote_request(&text))
}

/// The same, given a request's text.
pub fn quote_request(text: &[u8]) -> String {
    let lines = text.split(|byte| !(b' '..=b'~').contains(byte));
    let mut lines = Vec::from_iter(lines.filter(|it| !it.is_empty()).take(SUMMARY_SHOWN));
    if lines.first().is_some_and(|it| it.len() >= TELLING_LINE) {
        lines.truncate(1);
    }
    let line = lines.join(&b' ');
    let shown = String::from_utf8_lossy(&line[..line.len().min(SUMMARY_SHOWN)]);
    let mark = if shown.len() < line.len() { "..." } else { "" };
    format!("\"{shown}\"{mark}")
}

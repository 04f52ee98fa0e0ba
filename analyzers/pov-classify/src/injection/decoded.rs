//! A request, as a service's decoders may have read it.

use std::ops::Range;

/// A text, with the place in the request of each of its bytes.
#[derive(Clone, Default)]
pub struct Decoded {
    pub bytes: Vec<u8>,
    pub sources: Vec<Source>,
}

#[derive(Clone)]
pub struct Source {
    pub offsets: Range<usize>,
    /// Whether the request has an escape there, and not the byte itself.
    pub is_escape: bool,
}

/// The byte that an escape at the start of a text stands for, and the escape's length.
type Escape = fn(&[u8]) -> Option<(u8, usize)>;

impl Decoded {
    /// The request as it is, and without the escapes of a URL, of a URL twice, and of JSON.
    pub fn all(request: &[u8]) -> Vec<Self> {
        let raw = Self::raw(request);
        let url = raw.without(url_escape);
        let url_twice = url.as_ref().and_then(|url| url.without(url_escape));
        let json = raw.without(json_escape);
        let all = [Some(raw), url, url_twice, json];
        all.into_iter().flatten().collect()
    }

    fn raw(request: &[u8]) -> Self {
        let source = |offset| Source {
            offsets: offset..offset + 1,
            is_escape: false,
        };
        Self {
            bytes: request.into(),
            sources: (0..request.len()).map(source).collect(),
        }
    }

    /// The indexes of the bytes that were made from any of these offsets.
    pub fn made_from(&self, offsets: &Range<usize>) -> Range<usize> {
        let sources = &self.sources;
        let start = sources.partition_point(|it| it.offsets.end <= offsets.start);
        start..sources.partition_point(|it| it.offsets.start < offsets.end)
    }

    /// There is none if the text has no such escape.
    fn without(&self, escape: Escape) -> Option<Self> {
        let mut decoded = Self::default();
        let mut at = 0;
        while at < self.bytes.len() {
            let escaped = escape(&self.bytes[at..]);
            let (byte, length) = escaped.unwrap_or((self.bytes[at], 1));
            let first = &self.sources[at];
            at += length;
            decoded.bytes.push(byte);
            decoded.sources.push(Source {
                offsets: first.offsets.start..self.sources[at - 1].offsets.end,
                is_escape: first.is_escape || escaped.is_some(),
            });
        }
        (decoded.bytes != self.bytes).then_some(decoded)
    }
}

fn hex(high: u8, low: u8) -> Option<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    Some((digit(high)? << 4 | digit(low)?) as u8)
}

fn url_escape(text: &[u8]) -> Option<(u8, usize)> {
    match *text {
        [b'+', ..] => Some((b' ', 1)),
        [b'%', high, low, ..] => Some((hex(high, low)?, 3)),
        _ => None,
    }
}

fn json_escape(text: &[u8]) -> Option<(u8, usize)> {
    match *text {
        [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => Some((byte, 2)),
        [b'\\', b'n', ..] => Some((b'\n', 2)),
        [b'\\', b'r', ..] => Some((b'\r', 2)),
        [b'\\', b't', ..] => Some((b'\t', 2)),
        [b'\\', b'u', b'0', b'0', high, low, ..] => Some((hex(high, low)?, 6)),
        _ => None,
    }
}

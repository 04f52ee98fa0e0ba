//! Undoing the encoding of URLs and forms, in which a checker may bring its flag.

/// Text in which each `%XX` has become one byte.
pub struct Decoded {
    pub bytes: Vec<u8>,
    /// Where each of those began in the encoded text, and last the length of that.
    pub starts: Vec<usize>,
}

/// Returns nothing if there is nothing to decode.
pub fn decode(text: &[u8]) -> Option<Decoded> {
    memchr::memchr(b'%', text)?;
    let mut bytes = Vec::new();
    let mut starts = Vec::new();
    let mut index = 0;
    while let Some(&byte) = text.get(index) {
        let digit = |offset: usize| char::from(*text.get(index + offset)?).to_digit(16);
        let escaped = || Some((16 * digit(1)? + digit(2)?) as u8);
        let escaped = (byte == b'%').then(escaped).flatten();
        bytes.push(escaped.unwrap_or(byte));
        starts.push(index);
        index += if escaped.is_some() { 3 } else { 1 };
    }
    starts.push(text.len());
    (bytes.len() < text.len()).then_some(Decoded { bytes, starts })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_library_and_knows_where_each_byte_was() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text = Vec::from_iter((0..rng.usize(..12)).map(|_| b"%%7bDx"[rng.usize(..6)]));
            let expected = Vec::from_iter(percent_encoding::percent_decode(&text));
            let Some(Decoded { bytes, starts }) = decode(&text) else {
                assert_eq!(text, expected);
                continue;
            };
            assert_eq!(bytes, expected);
            for (index, &start) in starts.iter().enumerate() {
                let rest = percent_encoding::percent_decode(&text[start..]);
                assert_eq!(Vec::from_iter(rest), bytes[index..]);
            }
        }
    }
}

//! The two formats in which a poll writes bytes: `hex` and `asciic`.

pub fn hex(text: &str) -> Result<Vec<u8>, String> {
    let digits = text.replace([' ', '\t', '\r', '\n'], "");
    match digits.chars().find(|letter| !letter.is_ascii_hexdigit()) {
        Some(letter) => Err(format!("has {letter:?}, which is not a hex digit")),
        None => hex::decode(digits).map_err(|_| "has an odd number of hex digits".into()),
    }
}

/// Decodes ASCII text with C's escapes.
pub fn asciic(text: &str) -> Result<Vec<u8>, String> {
    if let Some(letter) = text.chars().find(|letter| !letter.is_ascii()) {
        return Err(format!(
            "has {letter:?}, which is not ASCII; write each byte as \\xHH"
        ));
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let (byte, length) = match escape.as_bytes() {
            [b'n', ..] => (Some(b'\n'), 1),
            [b'r', ..] => (Some(b'\r'), 1),
            [b't', ..] => (Some(b'\t'), 1),
            [b'\\', ..] => (Some(b'\\'), 1),
            [b'x', digits @ ..] => (hex_byte(digits), 3),
            _ => (None, 1),
        };
        let (escape, after) = escape.split_at(length.min(escape.len()));
        bytes.push(
            byte.ok_or_else(|| format!(r"has \{escape}; the escapes are \n, \r, \t, \\ and \xHH"))?,
        );
        rest = after;
    }
    bytes.extend(rest.as_bytes());
    Ok(bytes)
}

/// The byte that the first two of `digits` stand for.
pub fn hex_byte(digits: &[u8]) -> Option<u8> {
    let mut byte = [0];
    hex::decode_to_slice(digits.get(..2)?, &mut byte)
        .ok()
        .map(|()| byte[0])
}

//! Formatting text for people. Text from a guest or a trace must never reach a terminal with its
//! control characters, so these functions escape them.

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::Path;

pub(crate) use reprise_base::with_commas as count;

use crate::error::Error;

fn escape(text: &str, keep: impl Fn(char) -> bool) -> String {
    // With no early way out, this looks at many bytes at once.
    if text
        .bytes()
        .fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
    {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (letter.is_control() || reorders) && !keep(letter) {
            write!(escaped, "{}", letter.escape_default()).expect("a string takes any text");
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// Escapes all control characters, line breaks included.
pub fn line(text: &str) -> String {
    escape(text, |_| false)
}

/// Escapes control characters, but for line breaks and tabs.
pub fn lines(bytes: &[u8]) -> String {
    escape(
        &String::from_utf8_lossy(bytes).replace("\r\n", "\n"),
        |letter| matches!(letter, '\n' | '\t'),
    )
}

/// A path, escaped as by [`line()`].
pub fn path(path: &Path) -> String {
    line(&reprise_base::fs::path_text(path))
}

/// A writer that escapes what passes through it, as [`lines`] does.
pub struct Escaping<W: Write> {
    out: W,
    /// The start of a letter or of a line's end, whose rest may come in the next write.
    held: Vec<u8>,
}

impl<W: Write> Escaping<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            held: Vec::new(),
        }
    }
}

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut text = std::mem::take(&mut self.held);
        text.extend(bytes);
        let unfinished = text
            .utf8_chunks()
            .last()
            .map_or(0, |last| last.invalid().len());
        self.held = text.split_off(text.len() - unfinished.max(text.ends_with(b"\r").into()));
        self.out.write_all(lines(&text).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<W: Write> Drop for Escaping<W> {
    fn drop(&mut self) {
        if !self.held.is_empty() {
            let _ = self
                .out
                .write_all(lines(&self.held).as_bytes())
                .and_then(|()| self.out.flush());
        }
    }
}

/// An error of several lines, whose line breaks [`explain`] keeps. The caller has escaped each name
/// in it.
#[derive(Debug)]
pub(crate) struct Lines(pub String);

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Lines {}

/// An error and its causes, escaped. A cause that an earlier message quotes is not repeated.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        let message = match (cause.downcast_ref(), cause.downcast_ref()) {
            (Some(Lines(message)), _) | (_, Some(Error::Boot(message))) => message.clone(),
            _ => line(&cause.to_string()),
        };
        if text.is_empty() {
            text = message;
        } else if !text.contains(&message) {
            text = format!("{text}: {message}");
        }
    }
    text
}

/// One line of JSON, with all control characters escaped.
///
/// JSON leaves DEL and the C1 controls as they are, and some terminals obey those.
pub(crate) fn json(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("results are plain data");
    let escape = |letter: char| format!("\\u{:04x}", u32::from(letter));
    match json.contains(char::is_control) {
        true => json
            .chars()
            .map(|letter| {
                if letter.is_control() {
                    escape(letter)
                } else {
                    letter.into()
                }
            })
            .collect(),
        false => json,
    }
}

pub(crate) fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// A number of bytes, to three digits.
pub(crate) fn size(bytes: u64) -> String {
    if bytes == 1 {
        return "1 byte".into();
    }
    let power = bytes.max(1).ilog10() / 3;
    let value = bytes as f64 / 1000f64.powi(power as i32);
    let decimals = if power == 0 {
        0
    } else {
        2 - value.log10() as usize
    };
    format!(
        "{value:.decimals$} {}",
        ["bytes", "kB", "MB", "GB", "TB", "PB", "EB"][power as usize]
    )
}

/// A command as it would be typed into a shell.
pub(crate) fn command(words: &[String]) -> String {
    let quote =
        |word: &String| shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into);
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_text_cannot_drive_a_terminal() {
        assert_eq!(
            lines("a\x1b[2J\u{9b}é\tb\r\nc\r".as_bytes()),
            "a\\u{1b}[2J\\u{9b}é\tb\nc\\r"
        );
        assert_eq!(line("a\nb\u{202e}"), "a\\nb\\u{202e}");
        assert_eq!(json(&"\x1b\u{9b}"), r#""\u001b\u009b""#);
    }

    #[test]
    fn it_makes_no_difference_where_writes_end() {
        let text = b"caf\xc3\xa9 \xe2\x82\xac\r\n\xc2\x9b\x1b[2J\xff\rend\xe2";
        for length in 1..=text.len() {
            let mut shown = Vec::new();
            let mut escaping = Escaping::new(&mut shown);
            text.chunks(length)
                .for_each(|chunk| escaping.write_all(chunk).unwrap());
            drop(escaping);
            assert_eq!(
                str::from_utf8(&shown).unwrap(),
                "café €\n\\u{9b}\\u{1b}[2J\u{fffd}\\rend\u{fffd}"
            );
        }
    }

    #[test]
    fn counts_have_commas() {
        assert_eq!([count(999), count(1_002_030)], ["999", "1,002,030"]);
    }
}

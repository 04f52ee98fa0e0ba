//! Printing. Text from a guest or a trace never reaches a terminal with its control characters.

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write};
use std::path::Path;

pub use reprise_base::with_commas as count;
use reprise_recorder::Sink;

use crate::Status;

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

/// Makes text harmless, and keeps it to one line.
pub fn line(text: &str) -> String {
    escape(text, |_| false)
}

/// Makes bytes harmless, and keeps their lines and tabs.
pub fn lines(bytes: &[u8]) -> String {
    escape(
        &String::from_utf8_lossy(bytes).replace("\r\n", "\n"),
        |letter| matches!(letter, '\n' | '\t'),
    )
}

/// A path that is harmless, and on one line.
pub fn path(path: &Path) -> String {
    line(&reprise_base::fs::path_text(path))
}

/// Passes on what is written to it as [`lines`] does.
pub struct Harmless<W: Write> {
    out: W,
    /// The start of a letter or of a line's end, whose rest may come in the next write.
    held: Vec<u8>,
}

impl<W: Write> Harmless<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            held: Vec::new(),
        }
    }
}

impl<W: Write> Write for Harmless<W> {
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

impl<W: Write> Drop for Harmless<W> {
    fn drop(&mut self) {
        if !self.held.is_empty() {
            let _ = self
                .out
                .write_all(lines(&self.held).as_bytes())
                .and_then(|()| self.out.flush());
        }
    }
}

/// One of our streams, for a guest's output. A terminal gets it [`Harmless`], unless the guest may
/// drive it.
pub fn guarded(stream: impl Write + IsTerminal + Send + 'static, may_drive: bool) -> Sink {
    if stream.is_terminal() && !may_drive {
        Box::new(Harmless::new(stream))
    } else {
        Box::new(stream)
    }
}

/// Writes a diagnostic, on one line whatever names it quotes.
pub fn note(message: &str) {
    note_lines(&line(message));
}

/// For one of several lines. Each name in it must have gone through [`line`]. If nobody reads
/// diagnostics, that is no reason to stop.
pub fn note_lines(message: &str) {
    let _ = writeln!(io::stderr(), "reprise: {}", lines(message.as_bytes()));
}

/// An error whose line breaks are its own, as for [`note_lines`].
#[derive(Debug)]
pub struct Lines(pub String);

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Lines {}

/// An error with its context, for [`note_lines`]. Our errors quote their causes themselves, so none
/// is said twice.
pub fn explain(error: &anyhow::Error) -> String {
    let causes = error
        .chain()
        .map(|cause| match cause.downcast_ref::<Lines>() {
            Some(Lines(text)) => text.clone(),
            None => line(&cause.to_string()),
        });
    causes.fold(String::new(), |said, cause| match said {
        _ if said.is_empty() => cause,
        _ if said.contains(&cause) => said,
        _ => format!("{said}: {cause}"),
    })
}

/// Writes an error as a diagnostic.
pub fn complain(error: &anyhow::Error) {
    note_lines(&explain(error));
}

/// Ends the program if its results cannot be written: quietly, if their reader has only had enough.
pub fn written(result: io::Result<()>) {
    let status = match result {
        Ok(()) => return,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Status::OUTPUT_CLOSED,
        Err(error) => {
            note(&format!("cannot write to standard output: {error}"));
            Status::BAD_INPUT
        }
    };
    std::process::exit(status.0.into());
}

pub fn print(text: &str) {
    written(writeln!(io::stdout(), "{text}"));
}

/// JSON leaves DEL and the C1 controls as they are, and some terminals obey those.
pub fn json(value: &impl serde::Serialize) -> String {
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

/// Prints labelled values in two columns.
pub fn print_table(rows: &[(&str, String)]) {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    rows.iter()
        .for_each(|(label, value)| print(&format!("{label:width$}  {}", line(value))));
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// A number of bytes, to three digits.
pub fn size(bytes: u64) -> String {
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
pub fn command(words: &[String]) -> String {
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
            let mut harmless = Harmless::new(&mut shown);
            text.chunks(length)
                .for_each(|chunk| harmless.write_all(chunk).unwrap());
            drop(harmless);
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

//! Writing to standard output and error. Results go to the first, and diagnostics to the second.

use std::io::{self, IsTerminal, Write};

use reprise_recorder::Sink;
use serde::Serialize;

use crate::status::Status;
use crate::text::{self, Escaping};

/// Prints a result and a line break. The caller has escaped any text of a guest's in it.
pub fn line(text: &str) {
    exit_on_error(writeln!(io::stdout(), "{text}"));
}

pub fn json(value: &impl Serialize) {
    line(&json_line(value));
}

/// A result as one line of JSON, with its keys sorted.
pub fn json_line(value: &impl Serialize) -> String {
    text::json(&serde_json::to_value(value).expect("results are plain data"))
}

/// Prints labelled values in two columns.
pub fn table(rows: &[(&str, String)]) {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    for (label, value) in rows {
        line(&format!("{label:width$}  {}", text::line(value)));
    }
}

/// Writes a diagnostic, on one line whatever names it quotes.
pub fn note(message: &str) {
    note_lines(&text::line(message));
}

/// Writes a diagnostic of several lines. Each name in it must have gone through [`text::line`].
pub fn note_lines(message: &str) {
    // If nobody reads diagnostics, that is no reason to stop.
    let _ = writeln!(io::stderr(), "reprise: {}", text::lines(message.as_bytes()));
}

/// Writes an error and its causes as a diagnostic.
pub fn error(error: &anyhow::Error) {
    note_lines(&text::explain(error.as_ref()));
}

/// Ends the program if its results cannot be written. It says nothing if their reader has closed
/// the pipe.
pub fn exit_on_error(result: io::Result<()>) {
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

/// Wraps one of our streams for a guest's output. A terminal gets it escaped, unless it is `raw`.
pub fn guest_sink(stream: impl Write + IsTerminal + Send + 'static, raw: bool) -> Sink {
    if stream.is_terminal() && !raw {
        Box::new(Escaping::new(stream))
    } else {
        Box::new(stream)
    }
}

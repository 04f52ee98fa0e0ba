//! The log that `-v` turns on.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, time};
use tracing_subscriber::prelude::*;

use crate::text;

/// Logs to standard error, in more detail for each `-v`. It starts no thread.
pub fn start(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Other crates' events are left out, since the queue's client could log its credentials.
    let ours = Targets::new().with_target("reprise", level);
    let lines = fmt::layer()
        .with_timer(time::uptime())
        .with_writer(|| EventWriter(io::stderr()));
    // A program with passes of its own may have set up a log already.
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(ours)
        .try_init();
}

/// Gets one whole event in each write, and keeps it to one escaped line, whatever it quotes.
struct EventWriter<W>(W);

impl<W: Write> Write for EventWriter<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = text::line(String::from_utf8_lossy(event).trim_end()) + "\n";
        // As with any diagnostic, it is no reason to stop if nobody reads it.
        let _ = self.0.write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_cannot_drive_the_terminal_or_forge_a_line() {
        let mut writer = EventWriter(Vec::new());
        let event = "comm=a\x1b[2J\u{9b}\nINFO forged\n";
        writer.write_all(event.as_bytes()).unwrap();
        assert_eq!(writer.0, b"comm=a\\u{1b}[2J\\u{9b}\\nINFO forged\n");
    }
}

//! A line of live status, which shares a terminal with the guest's output.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, mpsc};

use reprise_event::lock;
use reprise_recorder::{Extent, Progress, Sink, is_in_foreground};

use crate::text;

/// The nanoseconds before the status first shows. A shorter run ends before anyone could read it.
const DELAY: u64 = 2_000_000_000;
const ERASE: &str = "\r\x1b[K";

/// What is on the terminal's last line.
#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    Empty,
    Status,
    /// The guest has begun it, perhaps with a prompt.
    Taken,
}

#[derive(Clone, Default)]
pub struct StatusLine(Arc<Mutex<Line>>);

/// One of this process's streams, which erases the status before it writes.
struct SharedStream<W>(W, StatusLine);

impl Line {
    fn erase(&mut self) {
        if *self == Self::Status {
            let _ = write!(io::stderr(), "{ERASE}");
            *self = Self::Empty;
        }
    }

    fn draw(&mut self, status: &str) {
        // In the background, the line is the shell's.
        if *self != Self::Taken && is_in_foreground(io::stderr()) == Some(true) {
            // Wrapping is off meanwhile, since a second line could not be erased.
            let _ = write!(io::stderr(), "{ERASE}\x1b[?7l{status}\x1b[?7h");
            *self = Self::Status;
        }
    }
}

impl StatusLine {
    /// Like [`guest_sink`](crate::cli::print::guest_sink), and erases the status before each write.
    pub fn share(&self, stream: impl Write + IsTerminal + Send + 'static, raw: bool) -> Sink {
        match (stream.is_terminal(), raw) {
            (false, _) => Box::new(stream),
            (true, true) => Box::new(SharedStream(stream, self.clone())),
            (true, false) => Box::new(text::Escaping::new(SharedStream(stream, self.clone()))),
        }
    }

    /// Returns a function that redraws the status. Another thread does the drawing, so that a
    /// stalled terminal does not hold up the guest.
    pub fn watcher(&self) -> impl FnMut(&Progress) + use<> {
        let (sender, statuses) = mpsc::sync_channel::<String>(1);
        let line = Arc::clone(&self.0);
        std::thread::spawn(move || statuses.iter().for_each(|status| lock(&line).draw(&status)));
        let mut last = Extent::default();
        move |progress| {
            let now = progress.extent;
            let before = std::mem::replace(&mut last, now);
            if now.time >= DELAY {
                let busy = 100 * (now.awake - before.awake) / (now.time - before.time).max(1);
                let _ = sender.try_send(describe(progress, busy));
            }
        }
    }

    /// Erases the status for good.
    pub fn finish(&self) {
        let mut line = lock(&self.0);
        line.erase();
        *line = Line::Taken;
    }
}

fn describe(
    Progress {
        extent,
        tally,
        part,
    }: &Progress,
    busy: u64,
) -> String {
    let seconds = extent.time / 1_000_000_000;
    let part = if *part > 0 {
        format!(", part {part}")
    } else {
        String::new()
    };
    format!(
        "recording {}:{:02}:{:02}  guest {busy}% busy  {} packets in  trace {}{part}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        text::count(tally.packets),
        text::size(extent.size),
    )
}

impl<W: Write> Write for SharedStream<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut line = lock(&self.1.0);
        line.erase();
        let written = self.0.write(bytes)?;
        if let Some(&last) = bytes[..written].last() {
            *line = if last == b'\n' {
                Line::Empty
            } else {
                Line::Taken
            };
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

//! A line of live status, which shares a terminal with the guest's output.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::rc::Rc;

use reprise_recorder::{Extent, Progress, is_in_foreground};

use crate::text;

/// A shorter run is over before anyone could read it.
const DELAY: u64 = 2_000_000_000;
const ERASE: &str = "\r\x1b[K";

#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    Empty,
    Status,
    /// The guest has begun it, perhaps with a prompt.
    Taken,
}

#[derive(Clone, Default)]
pub struct StatusLine(Rc<Cell<Line>>);

/// One of this process's streams, which erases the status before it writes.
struct Sharing<W>(W, StatusLine);

impl StatusLine {
    pub fn share(&self, stream: impl Write + IsTerminal + 'static) -> Box<dyn Write> {
        if stream.is_terminal() { Box::new(Sharing(stream, self.clone())) } else { Box::new(stream) }
    }

    /// Draws the status each time that it is called.
    pub fn watcher(&self) -> impl FnMut(&Progress) + use<> {
        let (line, mut last) = (Rc::clone(&self.0), Extent::default());
        move |progress| {
            let (now, before) = (progress.extent, std::mem::replace(&mut last, progress.extent));
            // In the background, the line is the shell's.
            if now.time >= DELAY && line.get() != Line::Taken && is_in_foreground(io::stderr()) == Some(true)
            {
                let busy = 100 * (now.awake - before.awake) / (now.time - before.time).max(1);
                // Wrapping is off meanwhile, since a second line could not be erased.
                let _ = write!(io::stderr(), "{ERASE}\x1b[?7l{}\x1b[?7h", describe(progress, busy));
                line.set(Line::Status);
            }
        }
    }

    pub fn erase(&self) {
        if self.0.get() == Line::Status {
            let _ = write!(io::stderr(), "{ERASE}");
            self.0.set(Line::Empty);
        }
    }
}

fn describe(Progress { extent, tally, part }: &Progress, busy: u64) -> String {
    let seconds = extent.time / 1_000_000_000;
    let part = if *part > 0 { format!(", part {part}") } else { String::new() };
    format!(
        "recording {}:{:02}:{:02}  guest {busy}% busy  {} packets in  trace {}{part}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        text::count(tally.packets),
        text::size(extent.size),
    )
}

impl<W: Write> Write for Sharing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.erase();
        let written = self.0.write(bytes)?;
        if let Some(&last) = bytes[..written].last() {
            self.1.0.set(if last == b'\n' { Line::Empty } else { Line::Taken });
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

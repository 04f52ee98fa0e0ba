//! Handing this process's terminal to the guest.

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use reprise_guest::Terminal;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{self, OptionalActions, Termios};

/// Rows and columns.
pub(crate) fn size() -> Option<(u16, u16)> {
    termios::tcgetwinsize(io::stdout())
        .ok()
        .map(|size| (size.ws_row, size.ws_col))
}

/// Whether this process is in the foreground of `stream`, if that is its terminal.
pub fn is_in_foreground(stream: impl AsFd) -> Option<bool> {
    Some(termios::tcgetpgrp(stream).ok()? == rustix::process::getpgrp())
}

/// Standard input, for reading ahead of a guest that may never want it. What is typed while we are
/// in the background is left alone, since reading it would stop the whole process.
pub struct Stdin;

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], None)?;
            if is_in_foreground(io::stdin()) == Some(false) {
                thread::sleep(Duration::from_millis(100));
            } else {
                return Ok(rustix::io::read(io::stdin(), buffer)?);
            }
        }
    }
}

/// While this lives, keys go to the guest as they are typed, Ctrl-C included.
#[derive(Clone)]
pub struct RawMode(Termios);

impl RawMode {
    /// The terminal that the command should have: ours, if it is both our input and our output and
    /// we are in its foreground.
    pub fn terminal() -> Option<Terminal> {
        let (rows, columns) = size()?;
        let foreground = is_in_foreground(io::stdin())?;
        foreground.then(|| Terminal {
            rows,
            columns,
            stderr: io::stderr().is_terminal(),
        })
    }

    /// Puts the terminal on standard input into raw mode.
    pub fn enter() -> io::Result<Self> {
        let saved = termios::tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // If the terminal is gone, there is nothing to restore.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

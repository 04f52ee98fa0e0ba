//! Handing this process's terminal to the guest.

use std::io::{self, IsTerminal};

use reprise_guest::Terminal;
use rustix::termios::{self, OptionalActions, Termios};

/// Rows and columns.
pub(crate) fn size() -> Option<(u16, u16)> {
    termios::tcgetwinsize(io::stdout()).ok().map(|size| (size.ws_row, size.ws_col))
}

/// While this lives, keys go to the guest as they are typed, Ctrl-C included.
#[derive(Clone)]
pub struct RawMode(Termios);

impl RawMode {
    /// The terminal that the command should have: ours, if it is both our input and our output and
    /// we are in its foreground.
    pub fn terminal() -> Option<Terminal> {
        let (rows, columns) = size()?;
        let foreground = termios::tcgetpgrp(io::stdin()).ok()? == rustix::process::getpgrp();
        foreground.then(|| Terminal { rows, columns, stderr: io::stderr().is_terminal() })
    }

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

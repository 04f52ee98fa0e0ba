//! A step that failed.

use crate::poll::Stop;

/// The most bytes that a note shows.
const SHOWN: usize = 200;

/// Why a step failed, with notes that show the particulars.
pub struct Failure {
    pub text: String,
    pub notes: Vec<String>,
    /// Whether even a `cfepov` stops here.
    pub fatal: bool,
}

impl Failure {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            notes: Vec::new(),
            fatal: false,
        }
    }

    pub fn fatal(text: impl Into<String>) -> Self {
        Self {
            fatal: true,
            ..Self::new(text)
        }
    }

    /// The failure of an action, named by `doing`, whose connection has stopped.
    pub fn stop(stop: Stop, doing: &str) -> Self {
        match stop {
            Stop::Closed => {
                Self::new(format!("{doing} failed")).with_note("the connection is closed".into())
            }
            Stop::TimedOut => Self::fatal("pov timed out"),
            Stop::OverLimit(limit) => Self::fatal(format!(
                "{doing} failed: a connection may carry {} MiB each way",
                limit >> 20
            )),
        }
    }

    pub fn with_note(mut self, note: String) -> Self {
        self.notes.push(note);
        self
    }

    /// Adds a note that shows the start of `bytes`.
    pub fn with_bytes(self, label: &str, bytes: &[u8]) -> Self {
        self.with_note(match bytes.split_at_checked(SHOWN) {
            Some((shown, [_, ..])) => {
                format!(
                    "{label}: '{}'... ({} bytes)",
                    shown.escape_ascii(),
                    bytes.len()
                )
            }
            _ => format!("{label}: '{}'", bytes.escape_ascii()),
        })
    }

    /// Adds notes that show both. If they first differ beyond what a note shows, the notes begin a
    /// little before that.
    pub fn with_comparison(self, expected: &[u8], result: &[u8]) -> Self {
        match expected
            .iter()
            .zip(result)
            .take_while(|(ours, theirs)| ours == theirs)
            .count()
        {
            ..SHOWN => self
                .with_bytes("expected", expected)
                .with_bytes("result", result),
            same => {
                let from = same - SHOWN / 4;
                self.with_note(format!("from byte {from}:"))
                    .with_comparison(&expected[from..], &result[from..])
            }
        }
    }
}

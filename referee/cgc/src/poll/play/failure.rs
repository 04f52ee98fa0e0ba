//! A step that failed.

use crate::poll::Stop;

/// A note shows this many bytes.
const SHOWN: usize = 200;

pub struct Failure {
    pub text: String,
    pub notes: Vec<String>,
    /// Not even a `cfepov` goes on.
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

    pub fn stop(stop: Stop, doing: &str) -> Self {
        match stop {
            Stop::Closed => {
                Self::new(format!("{doing} failed")).noting("the connection is closed".into())
            }
            Stop::TimedOut => Self::fatal("pov timed out"),
            Stop::Spent(limit) => Self::fatal(format!(
                "{doing} failed: a connection may carry {} MiB each way",
                limit >> 20
            )),
        }
    }

    pub fn noting(mut self, note: String) -> Self {
        self.notes.push(note);
        self
    }

    pub fn showing(self, label: &str, bytes: &[u8]) -> Self {
        self.noting(match bytes.split_at_checked(SHOWN) {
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

    /// Shows both, from a little before where they part if that would be out of sight.
    pub fn comparing(self, expected: &[u8], result: &[u8]) -> Self {
        match expected
            .iter()
            .zip(result)
            .take_while(|(ours, theirs)| ours == theirs)
            .count()
        {
            ..SHOWN => self.showing("expected", expected).showing("result", result),
            same => {
                let from = same - SHOWN / 4;
                self.noting(format!("from byte {from}:"))
                    .comparing(&expected[from..], &result[from..])
            }
        }
    }
}
